"""Finds the span that the caller is in, without importing any tracing library."""

import os
import sys
import warnings
from typing import Any

from sandtrail.model.errors import SandtrailError
from sandtrail.model.tracecontext import FORM, TraceContext

# OpenInference keeps LangChain's spans out of OpenTelemetry's context, and has its own way to them.
_SPAN_SOURCES = ("opentelemetry.trace", "openinference.instrumentation.langchain")


def traceparent_for(given: str | None) -> str | None:
    if given is not None:
        if not TraceContext.parse(given):
            raise SandtrailError(f"the traceparent {given!r} is not of the form {FORM}")
        return given
    if span := _innermost_span():
        context = span.get_span_context()
        return f"00-{context.trace_id:032x}-{context.span_id:016x}-{context.trace_flags:02x}"
    inherited = os.environ.get("TRACEPARENT")
    if inherited and not TraceContext.parse(inherited):
        warnings.warn(f"ignoring $TRACEPARENT, which is not of the form {FORM}", stacklevel=5)
        return None
    return inherited or None


def _innermost_span() -> Any:
    sources = _SPAN_SOURCES if "langchain_core" in sys.modules else _SPAN_SOURCES[:1]
    spans = [sys.modules[name].get_current_span() for name in sources if name in sys.modules]
    valid = [span for span in spans if span and span.get_span_context().is_valid]
    return max(valid, key=lambda span: getattr(span, "start_time", 0) or 0, default=None)
