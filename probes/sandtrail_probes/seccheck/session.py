"""The trace session that Sandtrail asks gVisor for."""

from collections.abc import Iterable
from typing import Any, Final

from sandtrail_probes.seccheck.strace_log import INTRODUCTION
from sandtrail_probes.seccheck.unread_syscalls import numbers_to_watch
from sandtrail_probes.state.syscall_table import BY_NUMBER, ID_COUNTS, ON_ARM, OPENS

_TYPED: Final = [
    "connect", "bind", "accept", "accept4", "socket", "socketpair", "pipe2", "fcntl", "dup", "dup3",
    *([] if ON_ARM else ["pipe", "dup2"]),
]  # fmt: skip


def logged_names(*, is_a_pod: bool = False) -> list[str]:
    return [spec.name for spec in BY_NUMBER.values() if spec.logged] + [INTRODUCTION] * is_a_pod


def trace_session(
    endpoint: str,
    *,
    with_log: bool = True,
    with_connect_entries: bool = False,
    is_a_pod: bool = False,
    implemented: Iterable[int] = (),
) -> dict[str, Any]:
    """The content of `--pod-init-config`.

    gVisor silently discards a message whose text is not UTF-8. So no point asks for the working
    directory or process name, and each open has a raw twin, which has no text and always arrives.
    Without the log, the working directory has to be asked for all the same. That is also
    how others' sandboxes are traced, and those may hold several containers.
    """

    def point(name: str, *context: str, optional: str = "") -> dict[str, Any]:
        fields = ["thread_id", *["container_id"] * (is_a_pod or not with_log), *context]
        return {"name": name, "context_fields": fields, "optional_fields": optional.split()}

    place = [] if with_log else ["time", "cwd", "credentials"]
    points = [
        point("container/start", *place, optional="" if with_log else "env"),
        point("sentry/clone", "time"),
        point("sentry/execve", *place),
        point("sentry/task_exit", "time"),
        point("sentry/exit_notify_parent", "time", "group_id"),
        point("syscall/close/enter"),
        *(point(f"syscall/{name}/exit", "time") for name in _TYPED),
        *[point("syscall/connect/enter")] * with_connect_entries,
    ]
    for number, spec in BY_NUMBER.items():
        if spec.name in OPENS:
            folder = "fd_path" if spec.name == "openat" else ""
            points.append(point(f"syscall/sysno/{number}/enter"))
            points.append(point(f"syscall/{spec.name}/exit", *place or ["time"], optional=folder))
        elif spec.kinds == ("process.exec",) and not with_log:
            points.append(point(f"syscall/sysno/{number}/enter"))
            # It has the same text as the report of a load, so it shows if that can be sent.
            points.append(point(f"syscall/{spec.name}/enter", optional="envv"))
            folder = "fd_path" if spec.name == "execveat" else ""
            points.append(point(f"syscall/{spec.name}/exit", *place, optional=folder))
        elif with_log or not (spec.logged or spec.kinds == ("net.send",)):
            # A raw exit takes its context fields from the enter point.
            context = ["time", "credentials"] if spec.name in ID_COUNTS else ["time"]
            points += [point(f"syscall/sysno/{number}/{at}", *context) for at in ("enter", "exit")]
    for number in numbers_to_watch(implemented):
        points += [point(f"syscall/sysno/{number}/{at}", "time") for at in ("enter", "exit")]
    # So many retries that a full socket blocks the sandbox and drops nothing.
    sink = {"endpoint": endpoint, "retries": 2_000_000_000, "backoff": "25us", "backoff_max": "1ms"}
    return {
        "trace_session": {
            "name": "Default",
            "points": points,
            "sinks": [{"name": "remote", "config": sink}],
        }
    }
