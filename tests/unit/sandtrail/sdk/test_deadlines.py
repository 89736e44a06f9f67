import fcntl
import os
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from sandtrail import Client
from sandtrail.home import daemon_control
from sandtrail.home.layout import Home, listen_at
from sandtrail.model.errors import UnreachableError
from sandtrail.sdk import deadlines, transport


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(deadlines, "_CHECK_SECONDS", 0.01)
    return Home.open(tmp_path)


@pytest.fixture
def busy(home):
    """Passes health checks, and answers a request only after `checks_needed` of them."""
    checks = threading.Semaphore(0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/healthz":
                checks.release()
            elif not all(checks.acquire(timeout=3) for _ in range(server.checks_needed)):
                return
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n[]")

    server = socketserver.ThreadingUnixStreamServer("", Handler, bind_and_activate=False)
    server.socket.close()
    server.socket, server.daemon_threads = listen_at(home.daemon_socket), True
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_daemon_that_hangs_is_reported_with_its_pid(home, monkeypatch):
    monkeypatch.setattr(deadlines, "HEALTH_SECONDS", 0.05)
    monkeypatch.setattr(transport, "HEALTH_SECONDS", 0.05)
    client = Client(home=home.path)
    asks = (
        client.hosts,
        lambda: client.send_spans(bytes(2**23), "x"),
        lambda: transport.running_daemon(home),
    )
    with listen_at(home.daemon_socket):
        for ask in asks:
            with pytest.raises(UnreachableError, match=f"does not answer.*kill -9 {os.getpid()}"):
                ask()


def test_a_busy_daemon_is_waited_for(home, busy):
    busy.checks_needed = 5
    assert Client(home=home.path).hosts() == []


def test_a_timeout_holds_for_a_healthy_daemon_too(home, busy):
    busy.checks_needed = 10**6
    with pytest.raises(UnreachableError, match="does not answer"):
        Client(home=home.path, timeout=0.2).hosts()


@pytest.mark.parametrize("command", ["serve", "down"])
def test_only_an_attended_client_starts_a_daemon_after_an_order(home, monkeypatch, command):
    def start(*_, **__):
        raise InterruptedError

    monkeypatch.setattr(daemon_control, "start_detached", start)
    with daemon_control.by_order(home, command):
        assert daemon_control.start_unless_running(home) is None
    with pytest.raises(UnreachableError, match=f"sandtrail {command}"):
        Client(home=home.path, unattended=True).hosts()
    with home.daemon_lock.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # it was given back
    for unattended in (False, True):  # a command's start ends the order
        with pytest.raises(InterruptedError):
            daemon_control.start_unless_running(home, unattended=unattended)
