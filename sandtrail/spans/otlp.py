"""OTLP/HTTP trace requests and their answers, by the specification."""

import base64
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Final, NamedTuple

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from sandtrail.model.records import CUT_MARK, SpanRecord
from sandtrail.model.text import well_formed
from sandtrail.spans import session
from sandtrail.spans.conventions import recognise
from sandtrail.spans.hooks import trace_of_session
from sandtrail.spans.loose_json import as_text
from sandtrail.spans.privacy import MAX_NAME_CHARS, Privacy
from sandtrail.spans.sizes import TooManyError, check_protobuf, has_more_values

PROTOBUF: Final = "application/x-protobuf"
JSON: Final = "application/json"
MAX_SPANS: Final = 100_000  # in one request
MAX_VALUES: Final = 3_000_000  # in one request: members in JSON, messages in protobuf
_LIMITS: Final = {"Span": MAX_SPANS, "messages": MAX_VALUES, "fields": 3 * MAX_VALUES}
_INFLATE_BYTES: Final = 2**16
EXPORTED_BY: Final = "sandtrail.exported_by"  # on the resource of all that Sandtrail exports
_STATUS_ERROR: Final = 2
_ID_FIELD: Final = re.compile(r"(?:trace|span|parent_?span)_?id", re.IGNORECASE)
_ENDS_CUT: Final = re.compile(rf"{re.escape(CUT_MARK)}[\d,]{{1,20}} characters …\]$")
_INVALID_ARGUMENT, _UNAVAILABLE = 3, 14


class OtlpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Answer(NamedTuple):
    status: int
    content_type: str
    body: bytes


@dataclass
class Received:
    spans: list[SpanRecord]
    rejected: int


def too_large(limit: int) -> OtlpError:
    return OtlpError(413, f"a request holds up to {limit >> 20} MiB; send smaller batches")


def _too_many(kind: str) -> OtlpError:
    most = f"{MAX_SPANS:,} spans" if kind == "Span" else f"{MAX_VALUES:,} values"
    return OtlpError(413, f"a request holds up to {most}; send smaller batches")


def read_request(
    body: bytes, content_type: str, encoding: str, limit: int, privacy: Privacy
) -> Received:
    spans, rejected = open_request(body, content_type, encoding, limit, privacy)
    return Received(list(spans), rejected)


def open_request(
    body: bytes, content_type: str, encoding: str, limit: int, privacy: Privacy
) -> tuple[Iterator[SpanRecord], int]:
    """Its spans, each made when it is asked for, and how many are rejected."""
    kind = _media_type(content_type)
    if kind not in (PROTOBUF, JSON):
        raise OtlpError(415, f"send {PROTOBUF} or {JSON}")
    request = _parse(_decompressed(body, encoding.strip().lower(), limit), kind)
    scopes = [scope for group in request.resource_spans for scope in group.scope_spans]
    if sum(len(scope.spans) for scope in scopes) > MAX_SPANS:
        raise _too_many("Span")
    rejected = sum(not _has_ids(span) for scope in scopes for span in scope.spans)
    return _valid_spans(request, privacy), rejected


def accepted(rejected: int, content_type: str) -> Answer:
    response = ExportTraceServiceResponse()
    if rejected:
        response.partial_success.rejected_spans = rejected
        response.partial_success.error_message = "a span needs a trace id and a span id, not zero"
    return _answer(200, response, content_type)


def refused(error: OtlpError, content_type: str) -> Answer:
    code = _UNAVAILABLE if error.status in (429, 503) else _INVALID_ARGUMENT
    return _answer(error.status, Status(code=code, message=str(error)), content_type)


def _answer(status: int, message: Message, content_type: str) -> Answer:
    if _media_type(content_type) == PROTOBUF:
        return Answer(status, PROTOBUF, message.SerializeToString())
    return Answer(status, JSON, json_format.MessageToJson(message, indent=None).encode())


def _media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _decompressed(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise OtlpError(415, "send it plain or with gzip")
    whole, at = bytearray(), 0
    for _ in range(1000):  # a gzip file may have several members
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        while at < len(body) and not inflater.eof:
            piece = body[at : at + _INFLATE_BYTES]  # or each member would copy all the rest
            try:
                whole += inflater.decompress(piece, limit + 1 - len(whole))
            except zlib.error:
                break
            if len(whole) > limit:
                raise too_large(limit)
            at += len(piece) - len(inflater.unused_data)
        if not inflater.eof:
            break
        if at == len(body):
            return bytes(whole)
    raise OtlpError(400, "the body is not whole, valid gzip")


def _parse(body: bytes, kind: str) -> ExportTraceServiceRequest:
    request = ExportTraceServiceRequest()
    try:
        if kind == PROTOBUF:
            if len(body) > 2 * MAX_SPANS:  # each takes two bytes at least
                check_protobuf(body, request.DESCRIPTOR, _LIMITS)
            request.ParseFromString(body)
        elif has_more_values(body, MAX_VALUES):
            raise _too_many("messages")
        elif body.strip():
            # JavaScript cuts strings between the halves of a character, and protobuf refuses those.
            document = json.loads(body, object_hook=_for_protobuf)
            if not isinstance(document, dict):
                raise ValueError("it is no object")
            if _spans_in(document) > MAX_SPANS:
                raise _too_many("Span")
            json_format.ParseDict(document, request, ignore_unknown_fields=True)
    except TooManyError as error:
        raise _too_many(error.kind) from None
    except (DecodeError, json_format.Error, ValueError, TypeError, RecursionError) as error:
        # The parser's own words could quote a secret.
        place = f" (line {error.lineno})" if isinstance(error, json.JSONDecodeError) else ""
        raise OtlpError(400, f"the body is not an OTLP trace request in {kind}{place}") from error
    return request


def _spans_in(document: dict[str, Any]) -> int:
    level = [document]
    for names in (("resourceSpans", "resource_spans"), ("scopeSpans", "scope_spans"), ("spans",)):
        lists = (item.get(name) for item in level if isinstance(item, dict) for name in names)
        level = [member for each in lists if isinstance(each, list) for member in each]
    return len(level)


def _for_protobuf(fields: dict[str, Any]) -> dict[str, Any]:
    """Turn OTLP's hex ids into the base64 that protobuf expects, and repair cut characters."""
    for key, value in fields.items():
        if not isinstance(value, str):
            continue
        if _ID_FIELD.fullmatch(key):
            is_hex = re.fullmatch(r"(?:[0-9a-fA-F]{2})*", value)
            fields[key] = base64.b64encode(bytes.fromhex(value) if is_hex else b"?").decode()
        else:
            fields[key] = well_formed(value)
    return fields


def _has_ids(span: Span) -> bool:
    lengths = (len(span.trace_id), len(span.span_id), len(span.parent_span_id) or 8)
    return lengths == (16, 8, 8) and any(span.trace_id) and any(span.span_id)


def _valid_spans(request: ExportTraceServiceRequest, privacy: Privacy) -> Iterator[SpanRecord]:
    for group in request.resource_spans:
        resource = _attributes(group.resource.attributes)
        if EXPORTED_BY in resource:  # Sandtrail's own export, come back
            continue
        # Once, since a long one would be read again for each span.
        service = privacy.redactor.head(str(resource.get("service.name", "")), MAX_NAME_CHARS)
        for span in (span for scope in group.scope_spans for span in scope.spans):
            if not _has_ids(span):
                continue
            started = min(span.start_time_unix_nano, 2**62)
            has_failed = span.status.code == _STATUS_ERROR
            record = SpanRecord(
                trace_id=span.trace_id.hex(),
                span_id=span.span_id.hex(),
                parent_id=span.parent_span_id.hex() if any(span.parent_span_id) else None,
                name=span.name,
                service=service,
                started_ns=started,
                ended_ns=max(started, min(span.end_time_unix_nano, 2**62)),
                error=(span.status.message or "error") if has_failed else None,
            )
            attributes = _attributes(span.attributes)
            recognise(record, attributes)
            if record.service == session.SERVICE:
                _read_as_transcripts(record, attributes, has_ended=bool(span.end_time_unix_nano))
            asked, said = record.input, record.output
            record = privacy.cleaned(record, attributes)
            record.input = _with_first_mark(record.input, asked)
            record.output = _with_first_mark(record.output, said)
            yield record


def _read_as_transcripts(span: SpanRecord, attributes: dict[str, Any], *, has_ended: bool) -> None:
    """A transcript's span replaces an earlier copy, so it must have ids that no other span has."""
    own_id = session.span_id_of(span.conversation, attributes.get(session.KEY))
    if (span.trace_id, span.span_id) != (trace_of_session(span.conversation), own_id):
        span.service = ""
        return
    span.ended_ns = span.ended_ns if has_ended else None
    span.subagent = "agent" if attributes.get(session.SUBAGENT) else None
    if span.name == session.NOTICE:
        span.input = as_text(attributes.get("input.value"))


def _with_first_mark(kept: str | None, sent: str | None) -> str | None:
    """If `import` had to cut a text too, only its mark has the true length."""
    if kept and sent and (mark := _ENDS_CUT.search(sent[-100:])):
        return kept[:-100] + _ENDS_CUT.sub(mark[0], kept[-100:])
    return kept


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    match value.WhichOneof("value"):
        case "array_value":
            return [_value(member) for member in value.array_value.values]
        case "kvlist_value":
            return _attributes(value.kvlist_value.values)
        case None | "bytes_value":
            return None
        case scalar:
            return getattr(value, scalar)
