import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as services

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail_collector.sinks.otlp.effect_spans import OutgoingSpan
from sandtrail_collector.sinks.otlp.transport import Transport
from sandtrail_collector.sinks.runner import LastingError, Round, Sender

GRPC = {400: grpc.StatusCode.INVALID_ARGUMENT, 401: grpc.StatusCode.UNAUTHENTICATED}
SPANS = [
    OutgoingSpan("a" * 32, f"{n + 1:016x}", None, name, 1, 2, {})
    for n, name in enumerate(["a", "bad", "c"])
]


class Picky(services.TraceServiceServicer):
    def __init__(self):
        self.names, self.status_of = [], None

    def take(self, request):
        names = [
            s.name for r in request.resource_spans for scope in r.scope_spans for s in scope.spans
        ]
        if (status := self.status_of(names)) == 200:
            self.names += names
        return status

    def Export(self, request, context):
        if (status := self.take(request)) != 200:
            context.abort(GRPC[status], "no")
        return messages.ExportTraceServiceResponse()


@pytest.fixture(params=["http/protobuf", "grpc"])
def ends(request):
    (environment := mock.patch.dict(os.environ)).start()
    request.addfinalizer(environment.stop)
    picky = Picky()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(picky.take(messages.ExportTraceServiceRequest.FromString(body)))
            self.end_headers()

    if request.param == "grpc":
        server = grpc.server(ThreadPoolExecutor(1))
        services.add_TraceServiceServicer_to_server(picky, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        request.addfinalizer(lambda: server.stop(0).wait())
    else:
        port = (server := HTTPServer(("127.0.0.1", 0), Handler)).server_port
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        request.addfinalizer(lambda: (server.shutdown(), server.server_close()))
    settings = {"ENDPOINT": f"http://127.0.0.1:{port}", "PROTOCOL": request.param}
    (transport := Transport(Config(otlp=settings), lambda: None)).open()
    yield transport, picky
    transport.close()


def test_a_span_that_is_refused_is_replaced_and_holds_up_no_other(ends):
    transport, picky = ends
    picky.status_of = lambda names: 400 if "bad" in names else 200
    transport.send_spans(SPANS)
    assert (picky.names, transport.left_out) == (["a", "sandtrail: refused", "c"], 1)


@pytest.mark.parametrize("status", [400, 401])
def test_nothing_is_left_out_for_a_receiver_that_refuses_all(ends, status):
    transport, picky = ends
    picky.status_of = lambda names: status
    with pytest.raises(LastingError):
        transport.send_spans(SPANS)
    assert not transport.left_out


def test_a_lasting_refusal_is_retried_seldom_and_keeps_no_daemon_up(tmp_path):
    class Refused(Sender):
        title, refuses = "export", True

        def _send_due(self):
            if self.refuses:
                raise LastingError("401")
            return Round(has_more=True)

    sender = Refused(Home.open(tmp_path))
    assert [sender.run_round() for _ in range(12)][-1] == 900
    assert sender.lag.is_behind and not sender.can_catch_up
    sender.refuses = False
    assert sender.run_round() == 0 and sender.can_catch_up
