"""What clients and a recorder say to each other.

A client opens one connection for each request. The first frame is the request and the last is its
reply or an error. Between them, a call's connection carries its input, output and signals.
"""

import enum
import signal
from typing import Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.model.reports import NewReport, ReportBatch
from sandtrail.model.rules import RuleSet
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.protocol.contexts import ContextRequest
from sandtrail.protocol.frames import Frame

VERSION: Final = 2
STOP_REASONS: Final = ("stopped", "its parent ended")
SOCKET_NAME: Final = "control.sock"
CONTAINERD_BUNDLES: Final = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
STDIN, STDOUT, STDERR, RESULTS = range(4)
MAX_CELL_BYTES: Final = 2**20
MAX_INPUT_BYTES: Final = 256 * 1024  # in one frame or request
MAX_TAG_CHARS: Final = 256


class Message(enum.IntEnum):
    REQUEST = 1  # subject: the oldest VERSION that understands it
    REPLY = 2
    ERROR = 3
    DATA = 4  # subject: the stream. Input waits for ACK before its next chunk.
    ACK = 5
    CLOSE = 6  # subject: the stream
    SIGNAL = 7  # subject: its number
    RESIZE = 8  # subject: see `window_size`
    SKIPPED = 9  # how many bytes of a process's output are no longer kept, in decimal


class Start(msgspec.Struct, tag=True):
    """Sent once, to a new recorder. Unless detached, the sandbox ends with this connection."""

    options: SandboxOptions
    detached: bool = False
    idle_timeout: float | None = None
    is_for_one_call: bool = False


class Container(msgspec.Struct):
    """A running container as its engine describes it. If none knows it, only what was given."""

    id: str
    place: str = ""  # such as `docker://` or `containerd://k8s.io/`
    name: str = ""
    image: str = ""
    labels: dict[str, str] = {}
    runtime: str = ""
    cgroup: str = ""  # its OCI `cgroupsPath`, if the engine tells
    failures: list[str] = []  # the engines that did not answer


class Attach(msgspec.Struct, tag=True):
    """Sent to a new recorder: record a cgroup, given by its folder, a pid or a container."""

    options: SandboxOptions  # its name, labels, patterns and probes
    cgroup: str | None = None
    pid: int | None = None
    container: Container | None = None


class Adopt(msgspec.Struct, tag=True):
    """Sent to a new recorder: record the gVisor sandbox on the connection that it has inherited."""

    fd: int
    labels: dict[str, str]
    bundles: str = CONTAINERD_BUNDLES  # the folder whose OCI bundles name a pod's containers


class Receive(msgspec.Struct, tag=True):
    """Sent to a new recorder: keep what a program reports on itself, in `ReportBatch`es."""

    report: NewReport
    rules: RuleSet


class Exec(msgspec.Struct, tag=True, kw_only=True):
    argv: list[bytes]
    timeout: float | None = None
    traceparent: str | None = None
    terminal: int | None = None  # its window size, if the command gets a terminal
    env: dict[bytes, bytes] = {}
    cwd: bytes = b""
    redirected: dict[str, bytes] = {}  # stream -> the host's file that the client has as that
    cell: bytes | None = None  # code for the sandbox's kernel, in place of `argv`
    parents_secrets: list[tuple[bytes, str]] = []  # values to redact, and their types
    # A recorder of version 1 would ignore all that follows.
    user: str | None = None  # a name or a number
    operation: list[bytes] | None = None  # what the call is recorded as, in place of `argv`
    kept_bytes: int | None = None  # of its stdout for the record, if less than usual
    is_open_ended: bool = False  # it is no failure if it ends with its client or its sandbox
    language: str | None = None  # of a cell
    context: str | None = None
    browser: bool = False  # start Chromium; see sandtrail/protocol/browser.py


class StartProcess(msgspec.Struct, tag=True):
    """Start a call that outlasts this connection. The reply is its `ProcessInfo`."""

    command: Exec
    has_input: bool = False
    tag: str | None = None


class ListProcesses(msgspec.Struct, tag=True):
    """The reply is `Processes`, with those that still run."""


class FindProcess(msgspec.Struct, tag=True):
    """The reply is `Processes`, with one or none. It may have ended."""

    id_or_pid: str | int


class ReadProcess(msgspec.Struct, tag=True):
    """Answered by SKIPPED, DATA and at last a `CallResult`, or by CLOSE after `seconds`."""

    id: str
    offset: int = 0  # in its output, both streams counted together
    seconds: float | None = None


class DriveProcess(msgspec.Struct, tag=True):
    """The reply is `Driven`, once the process has been given the input."""

    id: str
    input: bytes = b""
    closes_input: bool = False
    signal: int = 0
    window: int | None = None


class ConnectPort(msgspec.Struct, tag=True):
    """Answered by an empty ACK with an errno as its subject. After 0, both sides send raw bytes."""

    port: int
    traceparent: str | None = None


class Lifetime(msgspec.Struct, tag=True):
    """The reply is a `Deadline`."""

    is_changed: bool = False
    seconds: float | None = None


class Order(msgspec.Struct, tag=True, kw_only=True):
    is_by_hand: bool = False  # the recorder then journals it, as no daemon does


class Stop(Order):
    reason: str = "stopped"


class Pause(Order):
    pass


class Resume(Order):
    is_with_its_parent: bool = False  # which does not release one that a finding has paused


class Sync(msgspec.Struct, tag=True):
    pass


class Save(msgspec.Struct, tag=True):
    """Take a snapshot."""

    name: str


class Describe(msgspec.Struct, tag=True):
    pass


class Claim(msgspec.Struct, tag=True):
    """Hands a sandbox that was kept ready to its one user."""

    labels: dict[str, str]
    detached: bool
    idle_timeout: float | None


class Report(msgspec.Struct, tag=True):
    """A run or a tool call of the client's agent has begun or ended."""

    span: SpanRecord
    has_ended: bool
    is_a_copy: bool = False  # of a span that the client's own tracing exports
    ago_ns: int = 0  # since that happened


class Measure(msgspec.Struct, tag=True):
    pass


class ListApprovals(msgspec.Struct, tag=True):
    """The reply is a `Waiting`."""


class Decide(msgspec.Struct, tag=True, kw_only=True):
    """The reply is the `Approval`. Only the switch takes this, as it believes `user`."""

    approval: str
    is_approved: bool
    is_lasting: bool = False  # for the rest of the sandbox
    user: str
    role: str


Opening = Start | Attach | Adopt | Receive
Switch = Stop | Pause | Resume | Measure | ListApprovals | Decide
AboutProcesses = StartProcess | ListProcesses | FindProcess | ReadProcess | DriveProcess
Request = (
    Opening
    | Switch
    | Exec
    | Sync
    | Save
    | Describe
    | Claim
    | Report
    | AboutProcesses
    | ConnectPort
    | Lifetime
    | ContextRequest
    | ReportBatch
)

_OF_VERSION_1 = Opening | Switch | Exec | Sync | Save | Describe | Claim
_LATER_FIELDS: Final = Exec.__struct_fields__[Exec.__struct_fields__.index("user") :]
_PLAIN: Final = Exec(argv=[])
_CELL_BYTES_OF_VERSION_1: Final = 127 * 1024


class ProcessInfo(msgspec.Struct, kw_only=True):
    id: str  # its call's
    pid: int
    argv: list[str]  # redacted, and cut at 16 KiB
    cwd: str
    tag: str | None
    has_pty: bool
    started_ns: int
    exit_code: int | None = None
    output_bytes: int = 0  # so far


class Processes(msgspec.Struct):
    processes: list[ProcessInfo]


class Driven(msgspec.Struct):
    took_the_input: bool = True


class Deadline(msgspec.Struct):
    time_ns: int | None


class Usage(msgspec.Struct):
    cores: float | None = None  # since the measurement before
    memory: int | None = None
    times_behind: int = 0  # when it read a whole batch of events, and more were waiting


class CallResult(msgspec.Struct):
    call: CallRecord
    sandbox: SandboxRecord
    # Where the call begins in the journal, so that its account needs no database.
    journal_offset: int
    journal_link: bytes
    notes: list[str] = []  # those of the sandbox's that came during the call

    @property
    def exit_code(self) -> int:
        """A background call that ended with its sandbox has none on record."""
        return 128 + signal.SIGKILL if self.call.exit_code is None else self.call.exit_code


def window_size(rows: int, columns: int) -> int:
    return (rows & 0xFFFF) << 16 | (columns & 0xFFFF)


def request_frame(request: Request) -> Frame:
    """A recorder outlasts an upgrade. It must serve what it knows, and refuse all else."""
    is_new = not isinstance(request, _OF_VERSION_1) or (
        isinstance(request, Exec)
        and any(getattr(request, name) != getattr(_PLAIN, name) for name in _LATER_FIELDS)
    )
    if isinstance(request, Exec) and request.cell is not None:
        is_new |= bool(request.env or request.cwd not in (b"", b"."))
        is_new |= len(request.cell) > _CELL_BYTES_OF_VERSION_1
    return Frame(Message.REQUEST, VERSION if is_new else 1, msgspec.msgpack.encode(request))


def parse_request(frame: Frame) -> Request:
    if frame.type != Message.REQUEST or not 1 <= frame.subject <= VERSION:
        raise SandtrailError("another version of Sandtrail started this sandbox; use that one")
    try:
        request: Request = msgspec.msgpack.decode(frame.payload, type=Request)
    except msgspec.DecodeError as error:
        raise SandtrailError(f"the sandbox's recorder cannot do that: {error}") from error
    return request


def reply_frame(reply: msgspec.Struct) -> Frame:
    return Frame(Message.REPLY, 0, msgspec.msgpack.encode(reply))


def error_frame(message: str) -> Frame:
    return Frame(Message.ERROR, 0, message.encode("utf-8", "backslashreplace"))
