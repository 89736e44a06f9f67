"""Records an agent's runs and tool calls with their sandbox, for programs that have no tracing."""

import asyncio
import contextlib
import hashlib
import json
import re
import time
import warnings
from collections.abc import Iterator
from typing import Final, Self

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import CUT_MARK, FROM_THE_SDK, SpanRecord
from sandtrail.model.text import well_formed
from sandtrail.model.tracecontext import TraceContext
from sandtrail.protocol import control
from sandtrail.sdk import ambient
from sandtrail.sdk.base import BaseSandbox
from sandtrail.spans.conventions import recognise

# Together they fit in one frame, at four bytes to a character.
_MAX_INPUT_CHARS: Final = 250_000
_MAX_RESULT_CHARS: Final = 750_000
_MAX_ERROR_CHARS: Final = 10_000
_MAX_NAME_CHARS: Final = 1000
_LONGEST_SECRET: Final = 4096


class Span:
    """A tool call or a run. Use it with `with` or `async with`, and set `result` or `error`."""

    def __init__(
        self,
        box: BaseSandbox,
        record: SpanRecord,
        *,
        parent: TraceContext | None = None,
        is_the_users: bool = False,
    ) -> None:
        if not isinstance(box, BaseSandbox):
            raise TypeError(f"give a Sandbox or an AsyncSandbox first, not {type(box).__name__}")
        self.input: object = None  # for a caller that learns it only after the start
        self.result: object = None  # what the model is shown
        self.error: str | None = None  # an empty one overrules its commands' exit codes
        self._box, self._record, self._is_the_users = box, record, is_the_users
        if parent:
            record.trace_id, record.parent_id = parent[:2]
        self._entered = contextlib.ExitStack()

    @property
    def trace_id(self) -> str:
        """Outside any trace, all of a sandbox's tool calls share one."""
        return self._record.trace_id or hashlib.sha256(self._box.id.encode()).hexdigest()[:32]

    @property
    def span_id(self) -> str:
        return self._record.span_id

    @property
    def context(self) -> TraceContext:
        return TraceContext(self.trace_id, self.span_id)

    def begin(self, at: int | None = None) -> None:
        """With `current` and `end`, for a framework that tells of a call through callbacks.

        `at` is when it happened, by `time.monotonic_ns`, if that was earlier.
        """
        self._report(at, has_ended=False)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        own = ambient.OwnSpan(self.context, time.time_ns(), self._record.role == "tool")
        token = ambient.own_span.set(own)
        try:
            yield
        finally:
            ambient.own_span.reset(token)

    def end(self, failure: BaseException | None = None, at: int | None = None) -> None:
        if failure and not self.error:
            self.error = f"{type(failure).__name__}: {failure}".removesuffix(": ")
        try:
            self._report(at, has_ended=True)
        except SandtrailError as error:  # which must not hide the call's own outcome
            message = f"{self._record.name} stays unfinished in the record: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def __enter__(self) -> Self:
        self.begin()
        self._entered.enter_context(self.current())
        return self

    def __exit__(self, _: object, failure: BaseException | None, __: object) -> None:
        self._entered.close()
        self.end(failure)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self.begin)
        self._entered.enter_context(self.current())
        return self

    async def __aexit__(self, _: object, failure: BaseException | None, __: object) -> None:
        self._entered.close()
        await asyncio.to_thread(self.end, failure)

    def _report(self, at: int | None, *, has_ended: bool) -> None:
        handle = self._box._handle  # noqa: SLF001 (the SDK's own)
        handle.start()
        record = msgspec.structs.replace(
            self._record,
            trace_id=self.trace_id,
            input=self._record.input or _text(self.input, _MAX_INPUT_CHARS),
            output=_text(self.result, _MAX_RESULT_CHARS),
            error=_text(self.error, _MAX_ERROR_CHARS),
        )
        ago_ns = time.monotonic_ns() - at if at else 0
        handle.request(control.Report(record, has_ended, self._is_the_users, ago_ns))


def tool_call(
    box: BaseSandbox,
    name: str,
    arguments: object = None,
    call_id: str | None = None,
    *,
    parent: Span | None = None,
) -> Span:
    """Inside it, every SDK call belongs to this tool call. `arguments` are text, or become JSON.

    If the current span of the user's own tracing is a tool's, that stands for the call.
    """
    record = _new_record("tool", f"execute_tool {name}", arguments)
    record.tool, record.tool_call_id = _text(name, _MAX_NAME_CHARS), _text(call_id, _MAX_NAME_CHARS)
    if users := ambient.users_span():
        theirs = _new_record("other", getattr(users, "name", ""), None)
        recognise(theirs, dict(getattr(users, "attributes", None) or {}))
        if theirs.role == "tool":
            # Their spans may never be sent to Sandtrail, so a copy is kept all the same.
            record.trace_id, record.span_id, _ = ambient.context_of(users)
            if theirs.tool != record.tool:
                record.name, record.tool = theirs.name, _text(theirs.tool, _MAX_NAME_CHARS)
                record.input = _text(theirs.input, _MAX_INPUT_CHARS)
                record.tool_call_id = _text(theirs.tool_call_id, _MAX_NAME_CHARS)
            return Span(box, record, is_the_users=True)
    return Span(box, record, parent=parent.context if parent and not users else _ambient())


def agent_run(box: BaseSandbox, prompt: object = None, *, name: str = "agent") -> Span:
    """The tool calls inside it make one trace: the current one, or else a new one."""
    record = _new_record("agent", f"invoke_agent {name}", prompt)
    record.trace_id = TraceContext.new().trace_id
    return Span(box, record, parent=_ambient())


def _ambient() -> TraceContext | None:
    return TraceContext.parse(ambient.traceparent_for(None) or "")


def _new_record(role: str, name: str, given: object) -> SpanRecord:
    """The recorder gives the times, so that they are on the same clock as its events."""
    return SpanRecord(
        trace_id="",
        span_id=TraceContext.new().span_id,
        parent_id=None,
        name=_text(name, _MAX_NAME_CHARS) or "",
        started_ns=0,
        ended_ns=None,
        source=FROM_THE_SDK,
        role=role,
        input=_text(given, _MAX_INPUT_CHARS),
    )


def _text(value: object, limit: int) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str):
        try:
            value = json.dumps(value, ensure_ascii=False, default=str)
        except (TypeError, ValueError):  # an odd key, or a loop
            value = str(value)
    if len(value) <= limit:
        return well_formed(str.__str__(value))  # a subclass of str cannot be sent
    # The last word goes too, because half of a secret would not be recognised.
    last_word = re.split(r"\s", value[limit - min(limit, _LONGEST_SECRET) : limit])[-1]
    return f"{well_formed(value[: limit - len(last_word)])}\n{CUT_MARK}{len(value):,} characters …]"
