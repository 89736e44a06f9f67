import re
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services

from sandtrail.model.events import rfc3339
from tests.support import W, matching, new_trace, otlp_json, span_id, tool_span, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Receiver(services.TraceServiceServicer):
    def __init__(self, protocol):
        self.protocol, self.port = protocol, free_port()
        self.spans, self.logs, self.stop = [], [], lambda: None
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1500",
        }

    def Export(self, request, context):
        self.spans += [
            s for r in request.resource_spans for scope in r.scope_spans for s in scope.spans
        ]
        return messages.ExportTraceServiceResponse()

    def start(self):
        if self.protocol == "grpc":
            server = grpc.server(ThreadPoolExecutor(1))
            services.add_TraceServiceServicer_to_server(self, server)
            server.add_insecure_port(f"127.0.0.1:{self.port}")
            server.start()
            self.stop = lambda: server.stop(0).wait()
            return
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if self.path == "/v1/logs":
                    groups = ExportLogsServiceRequest.FromString(body).resource_logs
                    receiver.logs += [
                        r for g in groups for s in g.scope_logs for r in s.log_records
                    ]
                else:
                    receiver.Export(messages.ExportTraceServiceRequest.FromString(body), None)
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

        server = HTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.stop = lambda: (server.shutdown(), server.server_close())

    def named(self, name):
        return wait_for(lambda: [span for span in self.spans if span.name == name])[0]


@pytest.fixture
def receiver(request):
    receiver = Receiver(getattr(request, "param", "http/protobuf"))
    yield receiver
    receiver.stop()


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


both_protocols = pytest.mark.parametrize("receiver", ["http/protobuf", "grpc"], indirect=True)


@both_protocols
def test_effects_are_a_bounded_number_of_children_of_the_tool_span(alone, receiver):
    receiver.start()
    (alone.workspace / "old").touch()
    trace_id, parent = new_trace()
    script = """
        rm old; touch /usr/x; mkdir many; for n in $(seq 100); do touch many/$n; done
        python3 -c 'import socket as s; l = s.create_server(("127.0.0.1", 4800)); s.create_connection(l.getsockname())'
    """
    run = alone.with_env(**receiver.env).shell(script, "--traceparent", parent(7))
    names = [
        "exec sh",
        "deleted old",
        "created 100 files under many/",
        "connect 127.0.0.1:4800",
        "refused: write /usr/x",
    ]
    shell, deleted, created, connection, refusal = children = [
        receiver.named(name) for name in names
    ]
    assert {(s.trace_id.hex(), s.parent_span_id.hex()) for s in children} == {
        (trace_id, span_id(7))
    }
    assert receiver.named("exec rm").parent_span_id == shell.span_id
    assert len(receiver.spans) < 30
    (event,) = matching(run.events(), kind="file.delete")
    assert rfc3339(deleted.start_time_unix_nano) == event["time"]
    assert (
        shell.start_time_unix_nano
        < created.start_time_unix_nano
        < created.end_time_unix_nano
        < shell.end_time_unix_nano
    )
    assert attributes(deleted)["file.path"] == f"{W}/old"
    assert attributes(shell)["process.exit.code"] == 0
    assert attributes(shell)["sandtrail.url"].endswith(
        f"/?ref={trace_id}&call={event['call']}.{span_id(7)}"
    )
    assert (attributes(connection)["server.port"], attributes(connection)["network.transport"]) == (
        4800,
        "tcp",
    )
    assert (refusal.status.code, attributes(refusal)["error.type"]) == (2, "EROFS")


@both_protocols
def test_every_span_arrives_once_after_an_outage_and_restarts(alone, receiver):
    exporting = alone.with_env(**receiver.env)
    for n in range(3):
        exporting.shell(f"touch {n}")
    wait_for(lambda: "export is failing" in exporting("doctor").stdout)
    exporting("down")
    exporting("ls")
    receiver.start()
    assert [receiver.named(f"created {n}") for n in range(3)]
    exporting("down")
    exporting.shell("touch last")
    receiver.named("created last")
    # Each run: a root for its own trace, two commands and a file.
    assert len(receiver.spans) == len({span.span_id for span in receiver.spans}) == 4 * 4
    ids = {span.span_id for span in receiver.spans}
    assert all(span.parent_span_id in {b"", *ids} for span in receiver.spans)


def test_background_effects_hooks_and_raw_events_are_exported_too(alone, receiver):
    receiver.start()
    alone.home.mkdir()
    settings = f"export_events = true\n[otlp]\nendpoint = 'http://127.0.0.1:{receiver.port}'"
    (alone.home / "config.toml").write_text(settings)
    _, parent = new_trace()
    hook = '{"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": "touch hooked"}}'
    script = f"mkfifo /tmp/go; (read go < /tmp/go; touch late) & echo '{hook}' | sandtrail hook; sh -c 'touch hooked'"
    with alone.created() as name:
        alone("exec", name, "--traceparent", parent(1), "--", "sh", "-c", script)
        receiver.named("created hooked")
        alone("exec", name, "--", "sh", "-c", "echo > /tmp/go; until [ -e late ]; do :; done")
    assert receiver.named("created late").parent_span_id.hex() == span_id(1)
    tool = receiver.named("execute_tool Bash")
    assert (receiver.named("created hooked").parent_span_id, tool.parent_span_id.hex()) == (
        tool.span_id,
        span_id(1),
    )
    events = alone.json_lines("events", name)
    wait_for(lambda: len(receiver.logs) == len(events))
    assert [log.trace_id.hex() for log in receiver.logs] == [event["trace_id"] for event in events]


@pytest.mark.parametrize("relays", [False, True])
def test_received_spans_are_relayed_only_on_request(alone, receiver, relays):
    receiver.start()
    alone.home.mkdir()
    (alone.home / "config.toml").write_text(f"relay_spans = {str(relays).lower()}")
    exporting = alone.with_env(**receiver.env)
    exporting("import", "-", stdin=otlp_json(tool_span(new_trace()[0], 1, "ls", name="theirs")))
    exporting.shell("touch f")
    receiver.named("created f")
    relayed = [
        attributes(span)["gen_ai.tool.call.arguments"]
        for span in receiver.spans
        if span.name == "theirs"
    ]
    assert relayed == ["ls"] * relays


def test_export_to_itself_does_not_loop(alone):
    alone.home.mkdir()
    (alone.home / "config.toml").write_text("relay_spans = true")
    port = free_port()
    looped = alone.with_env(
        SANDTRAIL_TOKEN="made-up",
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}",
        OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20made-up",
    )
    with looped.start("serve", "--port", str(port)) as serve:
        try:
            serve.stderr.readline()
            looped("import", "-", stdin=otlp_json(tool_span(new_trace()[0], 1, "ls")))
            looped.shell("touch f")
            positions = sqlite3.connect(alone.home / "export.sqlite")
            wait_for(lambda: positions.execute("SELECT 1 FROM sqlite_master").fetchone())
            done = "SELECT count(*) FROM positions WHERE kind IN ('sandbox', 'spans')"
            wait_for(lambda: positions.execute(done).fetchone() == (2,))
            assert looped.json_lines("sql", "SELECT count() AS n FROM spans") == [{"n": 1}]
        finally:
            serve.terminate()


def test_a_command_says_when_the_daemon_has_other_settings(alone, receiver):
    alone("ls")
    assert re.search(
        "keeps them; `sandtrail down`", alone.with_env(**receiver.env).shell("true").stderr
    )
    assert "keeps them" not in alone.shell("true").stderr


def test_a_role_that_was_changed_in_the_file_is_such_a_setting(alone):
    alone.home.mkdir()
    (alone.home / "config.toml").write_text("[roles]\nada = 'administrator'")
    alone("ls")
    assert "keeps them" not in alone.shell("true").stderr
    (alone.home / "config.toml").write_text("[roles]\nada = 'viewer'")
    assert "keeps them" in alone.shell("true").stderr
