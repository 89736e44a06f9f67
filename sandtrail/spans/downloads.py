"""Finds the spans in a saved trace: OTLP's JSON, and the downloads of Tempo and Jaeger."""

import base64
import re
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from sandtrail.spans.loose_json import as_dict, as_text, dicts_in

_Fields = dict[str, Any]
_GROUPS: Final = ("resourceSpans", "resource_spans", "batches")
_SCOPES: Final = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_IDS: Final = {
    "traceId": ("trace_id", 16),
    "spanId": ("span_id", 8),
    "parentSpanId": ("parent_span_id", 8),
}
_SEND_OTLP: Final = (
    "send the agent's spans to Sandtrail over OTLP, or save them with the OpenTelemetry "
    "Collector's file exporter"
)
_CLAUDES: Final = "give the session's transcript, in ~/.claude/projects"
_CODEXS: Final = "give the session's rollout, in ~/.codex/sessions"
# Files that are not read: the keys that tell each, its name, and the cure.
_UNREAD: Final = [
    ("traceId id localEndpoint", "a Zipkin trace", _SEND_OTLP),
    ("traceId id binaryAnnotations", "a Zipkin trace", _SEND_OTLP),
    ("observations", "a Langfuse export", _SEND_OTLP),
    ("traceId parentObservationId", "a Langfuse export", _SEND_OTLP),
    ("context.span_id", "a Phoenix export", _SEND_OTLP),
    ("context span_kind", "a Phoenix export", _SEND_OTLP),
    ("context parent_id resource", "the output of OpenTelemetry's console exporter", _SEND_OTLP),
    ("run_type", "a LangSmith export", _SEND_OTLP),
    ("resourceLogs", "OTLP logs", "give a file of traces"),
    ("resourceMetrics", "OTLP metrics", "give a file of traces"),
    ("traces metrics", "a list of Tempo's search results", "download one of its traces"),
    ("type data id parentId", "a Copilot CLI session", _SEND_OTLP),
    ("sessionId projectHash", "a Gemini CLI session", _SEND_OTLP),
    ("type session_id", "the printed output of Claude Code or a similar agent", _CLAUDES),
    ("display project", "Claude Code's prompt history", _CLAUDES),
    ("leafUuid", "a Claude Code transcript with only summaries", "give one with messages"),
    ("sessionId type", "a session with no message in Claude Code's format", _CLAUDES),
    ("type thread_id", "the printed output of `codex exec`", _CODEXS),
    ("session_id ts text", "Codex's prompt history", _CODEXS),
    ("timestamp type payload", "a Codex rollout with no session id", "give it with its first line"),
]


class Group(NamedTuple):
    resource: _Fields
    spans: list[_Fields]


def groups_in(document: object) -> Iterator[Group]:
    fields = as_dict(document)
    # The APIs of Tempo and Jaeger wrap OTLP.
    fields = as_dict(fields.get("trace") or fields.get("result")) or fields
    for group in _listed(fields, _GROUPS):
        spans = [span for scope in _listed(group, _SCOPES) for span in dicts_in(scope.get("spans"))]
        yield Group(as_dict(group.get("resource")), list(map(_with_hex_ids, spans)))
    for trace in dicts_in(fields.get("data")) or [fields]:
        if "processes" in trace:
            yield from _from_jaeger(trace)


def why_unread(documents: list[Any]) -> str | None:
    """What a file without spans is, and what to do instead."""
    for document in documents[:50]:
        fields = as_dict(document)
        inner = dicts_in(document) or dicts_in(fields.get("data") or fields.get("spans"))
        present = {*fields, *(inner[0] if inner else ())}
        for keys, name, cure in _UNREAD:
            if present.issuperset(keys.split()):
                return f"is {name}, which Sandtrail does not read; {cure}"
    return None


def _listed(fields: _Fields, names: tuple[str, ...]) -> list[_Fields]:
    return [item for name in names for item in dicts_in(fields.get(name))]


def _with_hex_ids(span: _Fields) -> _Fields:
    span = dict(span)
    for name, (other_name, size) in _IDS.items():
        if given := span.pop(other_name, None) or span.get(name):
            span[name] = _hex(str(given), size)
    return span


def _hex(given: str, size: int) -> str:
    """Tempo's API writes ids in base64, and Jaeger leaves out leading zeros."""
    if re.fullmatch(r"[0-9a-fA-F]+", given):
        return given.lower().zfill(2 * size)
    if re.fullmatch(r"[A-Za-z0-9+/]{11}=|[A-Za-z0-9+/]{22}==", given):
        return base64.b64decode(given).hex()
    return given


def _from_jaeger(trace: _Fields) -> Iterator[Group]:
    by_process: dict[str, list[_Fields]] = {}
    for span in dicts_in(trace.get("spans")):
        by_process.setdefault(str(span.get("processID")), []).append(_jaeger_span(span))
    for name, spans in by_process.items():
        process = as_dict(as_dict(trace["processes"]).get(name))
        tags = _tags(process) | {"service.name": process.get("serviceName")}
        yield Group({"attributes": _attributes(tags)}, spans)


def _jaeger_span(span: _Fields) -> _Fields:
    tags = _tags(span)
    started_us, took_us = (
        int(number) if isinstance(number, int | float) and 0 < number < 2**52 else 0
        for number in (span.get("startTime"), span.get("duration"))
    )
    parents = [
        reference.get("spanID")
        for reference in dicts_in(span.get("references"))
        if reference.get("traceID") == span.get("traceID")
    ]
    has_failed = tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR"
    status = {"code": 2, "message": as_text(tags.get("otel.status_description"))}
    return _with_hex_ids(
        {
            "traceId": span.get("traceID"),
            "spanId": span.get("spanID"),
            "parentSpanId": parents[0] if parents else span.get("parentSpanID"),
            "name": as_text(span.get("operationName")),
            "startTimeUnixNano": started_us * 1000,
            "endTimeUnixNano": (started_us + took_us) * 1000,
            "status": status if has_failed else {},
            "attributes": _attributes(tags),
        }
    )


def _tags(owner: _Fields) -> _Fields:
    return {str(tag.get("key")): tag.get("value") for tag in dicts_in(owner.get("tags"))}


def _attributes(tags: _Fields) -> list[_Fields]:
    return [{"key": key, "value": _value(value)} for key, value in tags.items()]


def _value(value: object) -> _Fields:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int) and abs(value) < 2**63:
        return {"intValue": value}
    return {"stringValue": as_text(value) or ""}
