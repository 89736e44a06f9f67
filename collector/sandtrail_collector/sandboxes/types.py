"""Requests and answers of the routes that run things."""

import base64
from typing import TYPE_CHECKING, Annotated, Any, Final, Literal, TypeVar

import msgspec

from sandtrail import Effects, Finding
from sandtrail.model.text import storable
from sandtrail.options.checks import DEFAULT_IDLE_SECONDS
from sandtrail.options.declaration import OPTIONS
from sandtrail.protocol.contexts import Language
from sandtrail.sdk.result import CodeResult, Result

T = TypeVar("T", bound=msgspec.Struct)
DEFAULT_SECONDS: Final = 30.0
MAX_PATH_CHARS: Final = 4096
Encoding = Literal["utf-8", "base64"]
_Path = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_PATH_CHARS)]
_Cells = Annotated[int, msgspec.Meta(ge=1, le=65535)]
Seconds = Annotated[float, msgspec.Meta(gt=0, le=86400)]
OutputBytes = Annotated[int, msgspec.Meta(ge=0, le=64 * 2**20)]


class _Lifetime(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    idle_timeout: Seconds = DEFAULT_IDLE_SECONDS
    snapshot: str | None = None  # with it, give only name, labels, idle_timeout or an @NAME


if TYPE_CHECKING:
    Create = Any
else:
    # A field that is left out stays None or empty, so that the template can fill it in.
    Create = msgspec.defstruct(
        "Create",
        [
            (name, option.type, None if isinstance(option.default, str) else option.default)
            for name, option in OPTIONS.items()
            if option.api
        ],
        bases=(_Lifetime,),
        kw_only=True,
    )


class Save(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None


class RunCode(msgspec.Struct, forbid_unknown_fields=True):
    code: str
    timeout: Seconds = DEFAULT_SECONDS
    max_output: OutputBytes = 8 * 2**20
    language: Language | None = None  # by default the context's, or else Python
    context: str | None = None
    env: dict[str, str] = {}
    cwd: str | None = None


class Execute(RunCode, forbid_unknown_fields=True):
    template: str | None = None
    workspace: str | None = None
    labels: dict[str, str] = {}


class Run(msgspec.Struct, forbid_unknown_fields=True):
    command: str | list[str]
    timeout: Seconds = DEFAULT_SECONDS
    max_output: OutputBytes = 8 * 2**20
    stdin: str | None = None
    env: dict[str, str] = {}
    cwd: str | None = None
    user: str | int | None = None
    encoding: Encoding = "utf-8"  # of stdin, and of the answer's stdout and stderr


class NewContext(msgspec.Struct, forbid_unknown_fields=True):
    name: str | None = None
    language: Language = "python"
    cwd: str | None = None


class Size(msgspec.Struct, forbid_unknown_fields=True):
    rows: _Cells
    columns: _Cells


class Start(msgspec.Struct, forbid_unknown_fields=True):
    command: str | list[str]
    stdin: bool = False  # whether input will follow. A terminal always takes it
    pty: Size | None = None
    env: dict[str, str] = {}
    cwd: str | None = None
    user: str | int | None = None
    timeout: Seconds | None = None
    tag: str | None = None


class ProcessState(msgspec.Struct):
    id: str  # of its call
    pid: int
    argv: list[str]
    cwd: str
    tag: str | None
    has_pty: bool
    started_ns: int
    exit_code: int | None = None


class Signal(msgspec.Struct, forbid_unknown_fields=True):
    number: Annotated[int, msgspec.Meta(ge=1, le=64)]


class Wait(msgspec.Struct, forbid_unknown_fields=True):
    timeout: Seconds = DEFAULT_SECONDS
    encoding: Encoding = "utf-8"


class NewLifetime(msgspec.Struct, forbid_unknown_fields=True):
    seconds: Seconds | None  # from now; null for no end


class Deadline(msgspec.Struct):
    deadline_ns: int | None


class Entry(msgspec.Struct):
    name: str
    path: str
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    uid: int
    gid: int
    modified_ns: int
    target: str | None


class Move(msgspec.Struct, forbid_unknown_fields=True):
    old: _Path
    new: _Path


class Made(msgspec.Struct):
    is_new: bool


class Change(msgspec.Struct):
    kind: str
    path: str


class RunAnswer(msgspec.Struct, kw_only=True):
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool
    ended_by: str | None
    sandbox_id: str
    trace_id: str
    span_id: str
    call: str
    effects: Effects
    findings: list[Finding]


class CellError(msgspec.Struct):
    name: str
    value: str
    traceback: str


class CodeAnswer(RunAnswer, kw_only=True):
    output: str
    results: list[dict[str, Any]]
    error: CellError | None


class Piece(msgspec.Struct, omit_defaults=True):
    """A line of a streamed answer. The last has `result`, or else `detail`."""

    stdout: str | None = None
    stderr: str | None = None
    result: RunAnswer | None = None
    detail: str | None = None


def as_plain(kind: type[T], source: object) -> T:
    """JSON cannot hold a name that is not UTF-8, so that is escaped as it is in a record."""

    def plain(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(plain, value))
        return storable(value) if isinstance(value, str) else value

    return kind(**{name: plain(getattr(source, name, None)) for name in kind.__struct_fields__})


def answer_of(result: Result, sandbox_id: str, encoding: Encoding = "utf-8") -> RunAnswer:
    """A result as the API gives it, with the call's effects from the journal."""
    kind = CodeAnswer if isinstance(result, CodeResult) else RunAnswer
    fields = {name: getattr(result, name, sandbox_id) for name in kind.__struct_fields__}
    if encoding == "base64":
        for name, data in (("stdout", result.stdout_bytes), ("stderr", result.stderr_bytes)):
            fields[name] = base64.b64encode(data).decode()
    return msgspec.convert(fields, kind, from_attributes=True)
