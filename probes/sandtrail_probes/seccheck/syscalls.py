"""The system calls watched through raw points, and the trace session that asks for them."""

import platform
from typing import Any, Final, NamedTuple

from sandtrail.events import FILE_KINDS, NET_KINDS


class Syscall(NamedTuple):
    name: str
    kinds: tuple[str, ...]  # what a lost report of it may hide
    # How the strace log prints its arguments, if it is logged: d a descriptor and its path,
    # p a path, v a list of strings, s a structure, x a number, - other text of gVisor's own.
    logged: str = ""


_OPEN, _PRIVILEGE, _SEND = ("file.open",), ("process.privilege",), ("net.send",)
# Its number on x86-64 and on arm64, and the call.
_TABLE: Final = [
    (2, None, Syscall("open", _OPEN)),
    (85, None, Syscall("creat", _OPEN)),
    (257, 56, Syscall("openat", _OPEN)),
    (133, None, Syscall("mknod", _OPEN, "p--")),
    (259, 33, Syscall("mknodat", _OPEN, "dp--")),
    (87, None, Syscall("unlink", ("file.delete",), "p")),
    (84, None, Syscall("rmdir", ("file.delete",), "p")),
    (263, 35, Syscall("unlinkat", ("file.delete",), "dp-")),
    (82, None, Syscall("rename", ("file.rename",), "pp")),
    (264, 38, Syscall("renameat", ("file.rename",), "dpxp")),
    (316, 276, Syscall("renameat2", ("file.rename",), "dpxp-")),
    (83, None, Syscall("mkdir", ("file.mkdir",), "p-")),
    (258, 34, Syscall("mkdirat", ("file.mkdir",), "dp-")),
    (86, None, Syscall("link", ("file.link",), "pp")),
    (265, 37, Syscall("linkat", ("file.link",), "dpxp-")),
    (88, None, Syscall("symlink", ("file.symlink",), "pp")),
    (266, 36, Syscall("symlinkat", ("file.symlink",), "pdp")),
    (90, None, Syscall("chmod", ("file.chmod",), "p-")),
    (91, 52, Syscall("fchmod", ("file.chmod",), "d-")),
    (268, 53, Syscall("fchmodat", ("file.chmod",), "dp-")),
    (92, None, Syscall("chown", ("file.chown",), "p--")),
    (94, None, Syscall("lchown", ("file.chown",), "p--")),
    (93, 55, Syscall("fchown", ("file.chown",), "d--")),
    (260, 54, Syscall("fchownat", ("file.chown",), "dp---")),
    (76, 45, Syscall("truncate", ("file.truncate",), "p-")),
    (77, 46, Syscall("ftruncate", ("file.truncate",), "d-")),
    (80, 49, Syscall("chdir", (), "p")),
    (81, 50, Syscall("fchdir", (), "d")),
    (319, 279, Syscall("memfd_create", ())),
    (436, 436, Syscall("close_range", ())),
    (59, 221, Syscall("execve", ("process.exec",), "pvv")),
    (322, 281, Syscall("execveat", ("process.exec",), "dpvv-")),
    (56, 220, Syscall("clone", ())),
    (57, None, Syscall("fork", ())),
    (58, None, Syscall("vfork", ())),
    (435, 435, Syscall("clone3", ())),
    (44, 206, Syscall("sendto", _SEND, "dxxxs-")),
    (46, 211, Syscall("sendmsg", _SEND, "ds-")),
    (307, 269, Syscall("sendmmsg", _SEND)),
    (105, 146, Syscall("setuid", _PRIVILEGE)),
    (106, 144, Syscall("setgid", _PRIVILEGE)),
    (113, 145, Syscall("setreuid", _PRIVILEGE)),
    (114, 143, Syscall("setregid", _PRIVILEGE)),
    (117, 147, Syscall("setresuid", _PRIVILEGE)),
    (119, 149, Syscall("setresgid", _PRIVILEGE)),
    (116, 159, Syscall("setgroups", _PRIVILEGE)),
    (272, 97, Syscall("unshare", _PRIVILEGE)),
    (308, 268, Syscall("setns", _PRIVILEGE)),
    (165, 40, Syscall("mount", _PRIVILEGE)),
    (166, 39, Syscall("umount2", _PRIVILEGE)),
    (155, 41, Syscall("pivot_root", _PRIVILEGE)),
    (161, 51, Syscall("chroot", _PRIVILEGE)),
    (101, 117, Syscall("ptrace", _PRIVILEGE)),
    (310, 270, Syscall("process_vm_readv", _PRIVILEGE)),
    (311, 271, Syscall("process_vm_writev", _PRIVILEGE)),
    # The tested versions refuse these. If a later one does not, the record must say so.
    (437, 437, Syscall("openat2", _OPEN)),
    (425, 425, Syscall("io_uring_setup", FILE_KINDS + NET_KINDS)),
]
_ON_ARM: Final = platform.machine() == "aarch64"
BY_NUMBER: Final = {
    number: call for x86, arm, call in _TABLE if (number := arm if _ON_ARM else x86) is not None
}
OPENS: Final = frozenset({"open", "creat", "openat"})
ID_COUNTS: Final = {
    "setuid": 1, "setgid": 1, "setreuid": 2, "setregid": 2, "setresuid": 3, "setresgid": 3,
}  # fmt: skip
_TYPED: Final = [
    "connect", "bind", "accept", "accept4", "socket", "socketpair", "pipe2", "fcntl", "dup", "dup3",
    *([] if _ON_ARM else ["pipe", "dup2"]),
]  # fmt: skip


def logged_names() -> list[str]:
    return [call.name for call in BY_NUMBER.values() if call.logged]


def trace_session(endpoint: str) -> dict[str, Any]:
    """The content of `--pod-init-config`.

    gVisor silently discards a message whose text is not UTF-8. So no point asks for the working
    directory or process name, and each open has a raw twin, which has no text and always arrives.
    """

    def point(name: str, *context: str, optional: str = "") -> dict[str, Any]:
        fields = ["thread_id", *context]
        return {"name": name, "context_fields": fields, "optional_fields": optional.split()}

    points = [
        point("container/start"),
        point("sentry/clone", "time"),
        point("sentry/execve"),
        point("sentry/task_exit", "time"),
        point("sentry/exit_notify_parent", "time", "group_id"),
        point("syscall/close/enter"),
        *(point(f"syscall/{name}/exit", "time") for name in _TYPED),
    ]
    for number, call in BY_NUMBER.items():
        if call.name in OPENS:
            folder = "fd_path" if call.name == "openat" else ""
            points.append(point(f"syscall/sysno/{number}/enter"))
            points.append(point(f"syscall/{call.name}/exit", "time", optional=folder))
        else:
            # A raw exit takes its context fields from the enter point.
            context = ["time", "credentials"] if call.name in ID_COUNTS else ["time"]
            points += [point(f"syscall/sysno/{number}/{at}", *context) for at in ("enter", "exit")]
    # So many retries that a full socket blocks the sandbox and drops nothing.
    sink = {"endpoint": endpoint, "retries": 2_000_000_000, "backoff": "25us", "backoff_max": "1ms"}
    return {
        "trace_session": {
            "name": "Default",
            "points": points,
            "sinks": [{"name": "remote", "config": sink}],
        }
    }
