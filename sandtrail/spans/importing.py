"""Turns the JSON values in a saved file into OTLP requests of a size that the daemon takes."""

import json
from collections.abc import Iterator
from typing import Any, Final, NamedTuple

from sandtrail.model.errors import SandtrailError
from sandtrail.model.records import CUT_MARK, MAX_SHOWN_BYTES
from sandtrail.spans.downloads import Group, groups_in, why_unread
from sandtrail.spans.loose_json import as_dict, dicts_in
from sandtrail.spans.session import SERVICE
from sandtrail.spans.transcripts import is_transcript, spans_of_transcript

MAX_SPAN_BYTES: Final = 56 * 2**20  # with a batch and its resource, that is below 64 MiB
_MAX_RESOURCE_BYTES: Final = 2**20
_BATCH_BYTES: Final = 4 * 2**20
_BATCH_SPANS: Final = 1000
# More than the daemon keeps, so that it still finds a secret that lies across its own cut.
_KEPT_CHARS: Final = MAX_SHOWN_BYTES + 2**16
_OF_TRANSCRIPTS: Final = {
    "attributes": [{"key": "service.name", "value": {"stringValue": SERVICE}}]
}


class Request(NamedTuple):
    body: bytes
    trace_ids: list[str]  # one for each span


def requests_of(documents: list[Any], name: str) -> list[Request]:
    if is_transcript(documents):
        groups = [Group(_OF_TRANSCRIPTS, spans_of_transcript(documents))]
        problem = "is a transcript without a dated prompt, reply or tool call; give one with some"
    else:
        groups = [group for document in documents for group in groups_in(document)]
        problem = why_unread(documents) or (
            "holds no spans; give OTLP JSON, with `resourceSpans`, a download from Tempo or "
            "Jaeger, or a transcript of Claude Code or Codex"
        )
    try:
        requests = [request for group in groups for request in _batches(group, name)]
    except RecursionError as error:
        raise SandtrailError(f"{name} has a span that is nested too deeply; remove it") from error
    if not requests:
        raise SandtrailError(f"{name} {problem}")
    return requests


def _batches(group: Group, name: str) -> Iterator[Request]:
    resource = _encoded(group.resource)
    if len(resource) > _MAX_RESOURCE_BYTES:
        raise SandtrailError(f"{name} has a resource with over 1 MiB of attributes; remove some")
    spans, trace_ids, size = list[bytes](), list[str](), 0
    for number, span in enumerate(group.spans, 1):
        spans.append(_bounded(span, name))
        trace_ids.append(str(span.get("traceId", "")))
        size += len(spans[-1])
        if size >= _BATCH_BYTES or len(spans) == _BATCH_SPANS or number == len(group.spans):
            body = b'{"resourceSpans":[{"resource":%b,"scopeSpans":[{"spans":[%b]}]}]}'
            yield Request(body % (resource, b",".join(spans)), trace_ids)
            spans, trace_ids, size = [], [], 0


def _bounded(span: dict[str, Any], name: str) -> bytes:
    # The daemon keeps neither of these.
    span = {key: value for key, value in span.items() if key not in ("events", "links")}
    if len(encoded := _encoded(span)) <= MAX_SPAN_BYTES:
        return encoded
    for value in (as_dict(pair.get("value")) for pair in dicts_in(span.get("attributes"))):
        if isinstance(text := value.get("stringValue"), str) and len(text) > _KEPT_CHARS:
            value["stringValue"] = f"{text[:_KEPT_CHARS]}\n{CUT_MARK}{len(text):,} characters …]"
    if len(encoded := _encoded(span)) > MAX_SPAN_BYTES:
        raise SandtrailError(
            f"{name} has a span of over {MAX_SPAN_BYTES >> 20} MiB even with each text cut to "
            f"{MAX_SHOWN_BYTES >> 20} MiB; remove some attributes of {span.get('spanId')!s:.16}"
        )
    return encoded


def _encoded(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode(errors="replace")
