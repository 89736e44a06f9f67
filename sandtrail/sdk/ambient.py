"""Finds the span that the caller is in, without importing any tracing library."""

import os
import sys
import warnings
from contextvars import ContextVar
from typing import Any, Final, NamedTuple

from sandtrail.model.errors import SandtrailError
from sandtrail.model.tracecontext import FORM, TraceContext

# OpenInference keeps LangChain's spans out of OpenTelemetry's context, and has its own way to them.
_FOR_LANGCHAIN: Final = "openinference.instrumentation.langchain"


class OwnSpan(NamedTuple):
    """A span of `tool_call` or `agent_run`."""

    context: TraceContext
    started_ns: int
    is_a_tool_call: bool


own_span: Final = ContextVar[OwnSpan | None]("sandtrail_span", default=None)


def traceparent_for(given: str | None) -> str | None:
    if given is not None:
        if not TraceContext.parse(given):
            raise SandtrailError(f"the traceparent {given!r} is not of the form {FORM}")
        return given
    # The user's tracing does not know our tool call, so its newer spans would lead out of it.
    own = own_span.get()
    if not (own and own.is_a_tool_call) and (span := users_span()):
        return context_of(span).traceparent()
    if own:
        return own.context.traceparent()
    inherited = os.environ.get("TRACEPARENT")
    if inherited and not TraceContext.parse(inherited):
        warnings.warn(f"ignoring $TRACEPARENT, which is not of the form {FORM}", stacklevel=5)
        return None
    return inherited or None


def users_span() -> Any:
    """The innermost span of the user's own tracing, unless one of ours lies inside it."""
    sources = ["opentelemetry.trace", *[_FOR_LANGCHAIN] * is_langchain_traced()]
    spans = [sys.modules[name].get_current_span() for name in sources if name in sys.modules]
    valid = [span for span in spans if span and span.get_span_context().is_valid]
    span, own = max(valid, key=_start_of, default=None), own_span.get()
    return None if own and _start_of(span) <= own.started_ns else span


def is_langchain_traced() -> bool:
    module = sys.modules.get(_FOR_LANGCHAIN) if "langchain_core" in sys.modules else None
    return bool(module and module.LangChainInstrumentor().is_instrumented_by_opentelemetry)


def context_of(span: Any) -> TraceContext:
    context = span.get_span_context()
    return TraceContext(f"{context.trace_id:032x}", f"{context.span_id:016x}", context.trace_flags)


def _start_of(span: Any) -> int:
    return getattr(span, "start_time", 0) or 0
