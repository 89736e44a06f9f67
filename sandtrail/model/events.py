"""The one event model that every back end yields and every reader consumes."""

import time
from typing import Annotated, Any, Final, Literal

import msgspec

PROCESS_KINDS: Final = ("process.fork", "process.exec", "process.exit", "process.privilege")
FILE_KINDS: Final = (
    "file.open", "file.delete", "file.rename", "file.mkdir", "file.link", "file.symlink",
    "file.chmod", "file.chown", "file.truncate",
)  # fmt: skip
NET_KINDS: Final = ("net.connect", "net.bind", "net.accept", "net.send")
EFFECT_KINDS: Final = (*PROCESS_KINDS, *FILE_KINDS, *NET_KINDS)
GATEWAY_KINDS: Final = ("net.close", "net.dns", "net.http", "net.sql")
ALL_KINDS: Final = (
    *EFFECT_KINDS, *GATEWAY_KINDS, "content.change", "sandbox.limit", "probe", "gap",
)  # fmt: skip

MAX_ARGV_BYTES: Final = 128 * 1024
MAX_TIME_NS: Final = 2**32 * 10**9  # the database holds none beyond it
WORKSPACE: Final = "/workspace"
HOME_IN_SANDBOX: Final = "/home/agent"
E2B_HOME: Final = "/home/user"  # through E2B's API: the home, and the workspace's second name
# A mount point, which the sandbox cannot rename to put programs of its own there.
TOOLS_IN_SANDBOX: Final = "/.sandtrail"
COMMAND_IN_SANDBOX: Final = f"{TOOLS_IN_SANDBOX}/sandtrail"
PACKAGES_IN_SANDBOX: Final = "/.sandtrail-packages"  # where pip and `npm -g` install
KERNEL_SOCKET: Final = "@sandtrail-kernel"
INTAKE_PORT: Final = 4318  # as in probes/init/intake.h
PROXY_PORT: Final = 4319
# The operation of a connect or send whose outcome only the gateway knows.
VIA_GATEWAY: Final = "via gateway"
TO_A_MODEL: Final = "model"  # the operation of a request to a model's API
UNREAD: Final = "unread"  # the operation of a connection whose content the gateway did not read
UNKNOWN_INTERPRETER: Final = "unknown"  # the program could not be read, so it may be a script

# Where a gap's events were lost. The metrics count gaps by it.
GapCode = Literal[
    "gvisor_drop", "gvisor_report", "ebpf_ring", "ebpf_skip", "user_probe", "gateway",
    "sandbox_death", "recorder_death", "journal", "database", "unexplained_change", "blind_spot",
    "self_report",
]  # fmt: skip

# The recorder redacts and bounds every text field of an event, unless it is `Plain`.
Plain = Annotated[str, "Sandtrail's own word or id, which no workload can choose"]
Name = Annotated[str, "a path or address, in which `token=1` is no secret"]
Json = Annotated[str, "a document, which has to stay valid"]


def recorded_path(path: str, host_path: str | None) -> str:
    """The workspace is also at `host_path` in the sandbox. Records have one name for both."""
    if host_path and path.startswith(host_path) and path[len(host_path) :][:1] in ("", "/"):
        return WORKSPACE + path[len(host_path) :]
    return path


class Event(msgspec.Struct, omit_defaults=True, gc=False):
    """One thing that happened in a sandbox. docs/reference/events.md describes each field."""

    kind: Plain
    time_ns: int
    # The process. Recorders pass these by position, so their order matters.
    process: Plain | None = None
    pid: int | None = None
    ppid: int | None = None
    uid: int | None = None
    exe: Name | None = None
    call: Plain | None = None
    trace_id: Plain | None = None
    span_id: Plain | None = None
    attribution: Plain = "none"

    seq: int = 0
    parent: Plain | None = None
    argv: list[str] | None = None
    requested: str | None = None  # the command inside an agent's wrapper
    interpreter: Name | None = None  # of a script, where `exe` is the script itself
    routine: bool | None = None  # an agent's own housekeeping, by its preset
    lent: bool | None = None  # the path is in a lent toolchain or cache
    cwd: Name | None = None
    path: Name | None = None
    via: Name | None = None
    target: Name | None = None
    access: Plain | None = None
    created: bool | None = None
    directory: bool | None = None
    mode: int | None = None
    operation: Plain | None = None
    address: Name | None = None
    port: int | None = None
    protocol: Plain | None = None
    domain: Name | None = None
    connection: int | None = None
    verdict: Plain | None = None
    allow: str | None = None
    answers: tuple[str, ...] = ()
    bytes_sent: int | None = None
    bytes_received: int | None = None
    duration_ns: int | None = None
    method: str | None = None
    url: Name | None = None
    status: int | None = None
    secrets: tuple[Plain, ...] = ()
    leaks: tuple[Plain, ...] = ()  # the forms in which secrets left, other than in their header
    dialect: Plain | None = None  # postgresql, mysql, redis or sqlite
    database: Name | None = None
    statement: str | None = None
    stake: Plain | None = None  # what was read or lost, by its content: secret, data or nothing
    detail: str | None = None  # what a `content.change` did, in words
    error: Plain | None = None
    exit_code: int | None = None
    signal: Plain | None = None
    limit: Plain | None = None
    data: Json | None = None  # what a user's probe submitted
    flags: tuple[Plain, ...] = ()
    reason: str | None = None
    code: Plain | None = None  # a gap's `GapCode`
    lost: int | None = None
    kinds: tuple[Plain, ...] = ()

    # The same for a whole journal, so they are filled in when it is loaded.
    sandbox: Plain | None = None
    sandbox_id: Plain | None = None
    host: Plain | None = None

    def flag(self, name: str) -> None:
        if name not in self.flags:
            self.flags = (*self.flags, name)

    def to_dict(self) -> dict[str, Any]:
        """The event as `sandtrail events --json` prints it."""
        fields: dict[str, Any] = msgspec.to_builtins(self)
        if self.data:
            fields["data"] = msgspec.json.decode(self.data)
        return {
            "time": rfc3339(fields.pop("time_ns")),
            "seq": self.seq,
            **fields,
            "attribution": self.attribution,
            "flags": list(self.flags),
        }


def gap(
    code: GapCode, reason: str, kinds: tuple[str, ...], lost: int | None = None, time_ns: int = 0
) -> Event:
    """An event that stands for lost ones of these `kinds`. Its time is now, unless it is given."""
    return Event("gap", time_ns or time.time_ns(), code=code, reason=reason, kinds=kinds, lost=lost)


def rfc3339(time_ns: int) -> str:
    seconds, nanoseconds = divmod(time_ns, 1_000_000_000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{nanoseconds:09d}Z"


def plain_time(time_ns: int) -> str:
    """To the second, in UTC."""
    return rfc3339(time_ns)[:19].replace("T", " ")


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
