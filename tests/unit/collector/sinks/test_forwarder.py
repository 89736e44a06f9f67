"""A forwarder and a real hub in this process, a round at a time."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import msgspec
import pytest

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.hub import messages
from sandtrail_collector.hub.hub import Hub
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.sinks.forwarder import Forwarder
from sandtrail_collector.store.tokens import Tokens
from tests.support import Journal

ID = "a" * 20


@pytest.fixture
def fleet(tmp_path):
    home = Home.open(tmp_path / "hub")
    inbox = SpanInbox(home, Config())
    hub = Hub(home, Config(), inbox, Tokens(home))
    fleet = SimpleNamespace(hub_home=home, home=tmp_path / "host", loses_answers=False)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            try:
                name, seal = self.headers["Authorization"][7:], self.headers[messages.SEAL_HEADER]
                status, answer = 200, msgspec.msgpack.encode(hub.receive(name, body, seal))
            except SandtrailError as error:
                status, answer = 403, msgspec.json.encode({"detail": str(error)})
            if not fleet.loses_answers:
                self.wfile.write(b"HTTP/1.0 %d X\r\n\r\n%s" % (status, answer))

    def forwarder(token="h"):
        config = Config(
            hub=f"http://127.0.0.1:{server.server_port}", hub_token=token, host_name="h"
        )
        made = Forwarder(Home.open(fleet.home), config)
        made.run_round()  # learns which hub it is
        return made

    fleet.forwarder = forwarder
    with HTTPServer(("127.0.0.1", 0), Handler) as server, contextlib.closing(hub):
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield fleet
        server.shutdown()
    inbox.close()


def test_a_journal_is_needed_until_its_receipt_arrives_and_a_repeat_is_harmless(fleet):
    path, forwarder = Journal(fleet, ID).add(3).finish().path, fleet.forwarder()
    fleet.loses_answers = True
    forwarder.run_round()
    assert forwarder.still_needs(path) and forwarder.failures == 1
    fleet.loses_answers = False
    forwarder.run_round()
    assert not (forwarder.still_needs(path) or forwarder.problem or forwarder.lag.is_behind)
    assert fleet.hub_home.journal_of(ID).read_bytes() == path.read_bytes()
    assert not fleet.forwarder().still_needs(path)  # after a restart


def test_a_refused_journal_holds_up_no_other(fleet):
    fleet.hub_home.journal_of(ID).touch()
    refused, taken = (Journal(fleet, name).add(1).finish().path for name in (ID, "b" * 20))
    forwarder = fleet.forwarder()
    assert forwarder.run_round() > 0
    assert forwarder.still_needs(refused) and not forwarder.still_needs(taken)
    assert "another host's" in forwarder.problem and forwarder.lag.is_behind


def test_the_hubs_reason_for_refusing_a_host_is_shown(fleet):
    assert "answered 403: refused: the token of other" in fleet.forwarder("other").problem


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"hub": "http://hub.test"}, "in the clear"),
        ({"hub": "https://hub.test:port"}, "no URL"),
        ({"hub_token": "two\nlines"}, "set hub_token"),
        ({"hub_certificate": "/dev/null"}, "no PEM file"),
    ],
)
def test_bad_settings_fail_at_the_start(tmp_path, settings, words):
    config = Config(**{"hub": "https://hub.test", "hub_token": "made-up"} | settings)
    with pytest.raises(SandtrailError, match=words):
        Forwarder(Home.open(tmp_path), config)
