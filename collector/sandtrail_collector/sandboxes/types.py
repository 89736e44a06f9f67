"""Requests and answers of the routes that run things."""

from typing import TYPE_CHECKING, Annotated, Any, Final

import msgspec

from sandtrail import Effects, Finding
from sandtrail.options.checks import DEFAULT_IDLE_SECONDS
from sandtrail.options.declaration import OPTIONS
from sandtrail.sdk.result import CodeResult, Result

DEFAULT_SECONDS: Final = 30.0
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


def answer_of(result: Result, sandbox_id: str) -> RunAnswer:
    """A result as the API gives it, with the call's effects from the journal."""
    kind = CodeAnswer if isinstance(result, CodeResult) else RunAnswer
    fields = {name: getattr(result, name, sandbox_id) for name in kind.__struct_fields__}
    return msgspec.convert(fields, kind, from_attributes=True)
