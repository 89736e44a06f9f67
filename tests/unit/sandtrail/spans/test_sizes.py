import gzip
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sandtrail.record.redaction import Redactor
from sandtrail.spans import otlp
from sandtrail.spans.privacy import Privacy
from sandtrail.spans.sizes import TooManyError, check_protobuf, has_more_values
from tests.support import otlp_json, tool_span


def read(body, kind, encoding=""):
    return otlp.read_request(body, kind, encoding, 2**26, Privacy(Redactor(b"key"), True, False))


def request_of(spans, attributes=0):
    request = ExportTraceServiceRequest()
    scope = request.resource_spans.add().scope_spans.add()
    for _ in range(spans):
        span = scope.spans.add(
            trace_id=b"t" * 16, span_id=b"s" * 8, start_time_unix_nano=1, flags=1, kind=1
        )
        for _ in range(attributes):
            span.attributes.add(key="k").value.string_value = "\x12\x00" * 50
    return request.SerializeToString()


@given(st.text('",[{\\a', min_size=20))
def test_what_is_in_a_string_is_no_value(text):
    assert not has_more_values(json.dumps([text, text]).encode(), 2)
    assert has_more_values(json.dumps([text, {}, [], text]).encode(), 2)


@pytest.mark.parametrize(("kind", "count"), [("Span", 3), ("messages", 17), ("fields", 44)])
def test_protobuf_is_counted_exactly(kind, count):
    body, room = request_of(3, 2), {"fields": 99, "messages": 99}
    check_protobuf(body, ExportTraceServiceRequest.DESCRIPTOR, room | {kind: count})
    with pytest.raises(TooManyError):
        check_protobuf(body, ExportTraceServiceRequest.DESCRIPTOR, room | {kind: count - 1})


def test_too_many_spans_are_refused_before_they_are_built(monkeypatch):
    many = otlp.MAX_SPANS + 1
    bodies = {otlp.PROTOBUF: request_of(many), otlp.JSON: otlp_json(*[{}] * many)}
    monkeypatch.setattr(otlp.json_format, "ParseDict", None)
    monkeypatch.setattr(ExportTraceServiceRequest, "ParseFromString", None, raising=False)
    for kind, body in bodies.items():
        with pytest.raises(otlp.OtlpError, match="100,000 spans"):
            read(body, kind)


def test_a_large_request_within_the_limits_is_read_whole():
    assert len(read(request_of(1000, 3), otlp.PROTOBUF).spans) == 1000


def test_gzip_members_of_any_size_are_joined():
    body = otlp_json(tool_span("ab" * 16, 1, said := os.urandom(100_000).hex(" ")[:250_000]))
    packed = b"".join(map(gzip.compress, (body[:9], b"", body[9:-9], body[-9:])))
    assert read(packed, otlp.JSON, "gzip").spans[0].input == said
