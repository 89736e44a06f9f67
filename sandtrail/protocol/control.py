"""What clients and a recorder say to each other.

A client opens one connection for each request. The first frame is the request and the last is its
reply or an error. Between them, a call's connection carries its input, output and signals.
"""

import enum
from typing import Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.protocol.frames import Frame

VERSION: Final = 1
STOP_REASONS: Final = ("stopped", "its parent ended")
SOCKET_NAME: Final = "control.sock"
CONTAINERD_BUNDLES: Final = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
STDIN, STDOUT, STDERR, RESULTS = range(4)


class Message(enum.IntEnum):
    REQUEST = 1  # subject: VERSION
    REPLY = 2
    ERROR = 3
    DATA = 4  # subject: the stream. Input waits for ACK before its next chunk.
    ACK = 5
    CLOSE = 6  # subject: the stream
    SIGNAL = 7  # subject: its number
    RESIZE = 8  # subject: see `window_size`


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


class Stop(msgspec.Struct, tag=True):
    reason: str = "stopped"


class Pause(msgspec.Struct, tag=True):
    pass


class Resume(msgspec.Struct, tag=True):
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


Opening = Start | Attach | Adopt
Switch = Stop | Pause | Resume | Measure | ListApprovals | Decide
Request = Opening | Switch | Exec | Sync | Save | Describe | Claim | Report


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


def window_size(rows: int, columns: int) -> int:
    return (rows & 0xFFFF) << 16 | (columns & 0xFFFF)


def request_frame(request: Request) -> Frame:
    return Frame(Message.REQUEST, VERSION, msgspec.msgpack.encode(request))


def parse_request(frame: Frame) -> Request:
    if frame.type != Message.REQUEST or frame.subject != VERSION:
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
