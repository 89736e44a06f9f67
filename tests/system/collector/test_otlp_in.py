import gzip
import http.client
import json
import re
import shutil

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export

from sandtrail.home.layout import connect_to
from tests.support import W, assert_one_clear_line, new_trace, otlp_json, otlp_span, tool_span


def post(sandtrail, body, **headers):
    sandtrail("ls")
    connection = http.client.HTTPConnection("sandtrail")
    connection.sock = connect_to(sandtrail.home / "daemon.sock")
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("POST", "/v1/traces", body, {"content-type": "application/json"} | named)
    answer = connection.getresponse()
    return answer.status, answer.getheader("content-type"), answer.read()


def test_the_real_exporter_over_tcp_with_gzip(alone):
    with alone.with_env(SANDTRAIL_TOKEN="made-up").start("serve", "--port", "0") as serve:
        try:
            url = re.search(r"http://127\S+", serve.stderr.readline().decode())[0]
            headers = {"Authorization": "Bearer made-up"}
            exporter = OTLPSpanExporter(
                f"{url}/v1/traces", headers=headers, compression=Compression.Gzip
            )
            provider = TracerProvider()
            provider.add_span_processor(export.SimpleSpanProcessor(exporter))
            attributes = {"openinference.span.kind": "TOOL", "tool.name": "grep", "n": [1, 2]}
            span = provider.get_tracer("t").start_span("x", attributes=attributes)
            span.end()
        finally:
            serve.terminate()
    trace_id = f"{span.get_span_context().trace_id:032x}"
    assert [step["name"] for step in alone.show(trace_id)["steps"]] == ["grep"]
    assert alone("touched", trace_id, "anything").returncode == 3
    alone("down")
    shutil.rmtree(alone.home / "database")
    assert len(alone.show(trace_id)["steps"]) == 1


@pytest.mark.parametrize(
    ("body", "headers", "status"),
    [
        (b"", {"content_type": "application/x-protobuf"}, 200),
        (b"{}", {}, 200),
        (gzip.compress(b"{") + gzip.compress(b"}"), {"content_encoding": "gzip"}, 200),
        (b"\xff\xff", {"content_type": "application/x-protobuf"}, 400),
        (b"[" * 100_000, {}, 400),
        (gzip.compress(b"{}")[:-3], {"content_encoding": "gzip"}, 400),
        (gzip.compress(b" " * (2**26 + 1), 1), {"content_encoding": "gzip"}, 413),
        (b"{}", {"content_type": "text/plain"}, 415),
    ],
    ids=lambda value: str(value)[:12],
)
def test_statuses(sandtrail, body, headers, status):
    is_protobuf = "protobuf" in headers.get("content_type", "")
    expected_type = "application/x-protobuf" if is_protobuf else "application/json"
    assert post(sandtrail, body, **headers)[:2] == (status, expected_type)


def test_partial_success_and_duplicates(sandtrail):
    trace_id, _ = new_trace()
    bad = [otlp_span("0" * 32, 2), otlp_span("abc", 3), otlp_span(trace_id, 0)]
    status, _, body = post(sandtrail, otlp_json(tool_span(trace_id, 1, "first", unheardOf=1), *bad))
    assert (status, json.loads(body)["partialSuccess"]["rejectedSpans"]) == (200, "3")
    assert post(sandtrail, otlp_json(tool_span(trace_id, 1, "second")))[2] == b"{}"
    query = f"SELECT input FROM spans WHERE trace_id = '{trace_id}'"
    assert sandtrail.json_lines("sql", query) == [{"input": "first"}]


def test_a_store_that_cannot_be_written_asks_for_a_retry(alone):
    alone("ls")
    body = otlp_json(tool_span(new_trace()[0], 1, "x"))
    connection = http.client.HTTPConnection("sandtrail")
    connection.sock = connect_to(alone.home / "daemon.sock")
    (alone.home / "spans").rmdir()
    connection.request("POST", "/v1/traces", body, {"content-type": "application/json"})
    answer = connection.getresponse()
    assert (answer.status, answer.getheader("retry-after")) == (503, "1")
    assert post(alone, body)[0] == 200


def test_a_trace_across_sandboxes_with_spans_before_and_after(sandtrail, tmp_path):
    trace_id, parent = new_trace()
    post(sandtrail, otlp_json(tool_span(trace_id, 1, "make a")))
    runs = [sandtrail.shell(f"touch {n}", "--traceparent", parent(n)) for n in (1, 3, 4)]

    def steps():
        account = sandtrail.show(trace_id)
        parts = [(s["input"] or s["kind"], s["effects"]["created"]) for s in account["steps"]]
        return parts, account["unattributed"]["created"]

    assert steps() == ([("make a", [f"{W}/1"]), ("span", [f"{W}/3"]), ("span", [f"{W}/4"])], [])
    late = [
        tool_span(trace_id, 2, "make b"),
        otlp_span(trace_id, 3, parent=2),
        otlp_span(trace_id, 4),
    ]
    saved = b"\xef\xbb\xbf" + b"\r\n\r\n".join(otlp_json(span) for span in late)
    (tmp_path / "spans.jsonl.gz").write_bytes(gzip.compress(saved))
    assert "imported 3 spans" in sandtrail("import", tmp_path / "spans.jsonl.gz").stderr
    assert steps() == ([("make a", [f"{W}/1"]), ("make b", [f"{W}/3"])], [f"{W}/4"])
    shown = sandtrail("show", trace_id).stdout
    assert re.search(rf"shell make b\n.*\n.*\n +created +3\n +in +{runs[1].name}\n", shown), shown


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "no spans"), (b'{"a": 1}', "resourceSpans"), (b"{", "JSON"), (b"\x1f\x8b", "gzip")],
)
def test_importing_what_is_no_otlp(sandtrail, content, words):
    assert_one_clear_line(sandtrail("import", "-", stdin=content), 2, words)
