import asyncio
import socket
import threading

import pytest
from starlette.requests import Request
from starlette.responses import Response

from sandtrail.model.errors import BusyError, SandtrailError
from sandtrail_collector.api import routing, shares
from sandtrail_collector.sandboxes import connections
from sandtrail_collector.sandboxes.servers import server_for
from tests.support import wait_for


def sending(*chunks, then_stalls=False, pause=0):
    left = list(chunks)

    async def receive():
        await asyncio.sleep(pause if left or not then_stalls else 3600)
        return {
            "type": "http.request",
            "more_body": bool(left),
            "body": left.pop(0) if left else b"",
        }

    return Request({"type": "http"}, receive)


@pytest.mark.parametrize("how", [{"then_stalls": True}, {"pause": 0.01}], ids=["stalls", "drips"])
def test_a_body_that_does_not_come_is_given_up(monkeypatch, how):
    monkeypatch.setattr(shares, "STALL_SECONDS", 0.1)
    with pytest.raises(shares.StalledError):
        asyncio.run(routing.json_body_of(sending(*[b" "] * 100, **how)))


def test_a_small_body_of_many_values_is_refused():
    with pytest.raises(SandtrailError, match="JSON values"):
        asyncio.run(routing.json_body_of(sending(b"[" + b"{}," * 300_000 + b"{}]")))


def test_held_bodies_count_against_their_sender_alone(monkeypatch):
    monkeypatch.setattr(shares, "HELD_BYTES", 10)

    async def send_as(name):
        shares.caller_name.set(name)
        return await routing.json_body_of(sending(b"123456"))

    async def main():
        shares.caller_name.set("greedy")
        async with shares.held_body(sending(b"123456"), 100):
            with pytest.raises(BusyError):
                await send_as("greedy")
            assert await send_as("other") == b"123456"
        assert await send_as("greedy") == b"123456"

    asyncio.run(main())


def test_one_callers_slow_requests_take_no_thread_from_another():
    release, running = threading.Event(), []

    async def ask(name, work):
        shares.caller_name.set(name)
        return await shares.in_turn(2, work)

    async def main():
        slow = [
            asyncio.create_task(ask("greedy", lambda: (running.append(1), release.wait(30))))
            for _ in range(50)
        ]
        await asyncio.to_thread(wait_for, lambda: len(running) >= 2)
        seen = await ask("other", lambda: len(running))
        release.set()
        await asyncio.gather(*slow)
        return seen

    assert (asyncio.run(main()), len(running)) == (2, 50)


@pytest.fixture
def served(monkeypatch):
    monkeypatch.setattr(connections, "_LOOK_SECONDS", 0.02)

    async def app(scope, receive, send):
        await Response(bytes(int(scope["path"][1:])))(scope, receive, send)

    server, listener = server_for(app, ws="none"), socket.create_server(("127.0.0.1", 0))
    (thread := threading.Thread(target=server.run, args=([listener],))).start()
    yield server, lambda: socket.create_connection(listener.getsockname(), 30)
    server.should_exit = True
    thread.join()


@pytest.mark.parametrize(
    ("limit", "sent"),
    [
        ("REQUEST_SECONDS", b"GET /1 HT"),
        ("READER_SECONDS", b"GET /50000000 HTTP/1.1\r\nHost: x\r\n\r\n"),
    ],
)
def test_a_stalled_client_loses_its_connection(served, monkeypatch, limit, sent):
    server, connect = served
    with connect() as client:
        client.sendall(sent)
        wait_for(lambda: server.server_state.connections)
        monkeypatch.setattr(connections, limit, 0.05)
        wait_for(lambda: not server.server_state.connections)


def test_silent_connections_make_way_for_new_ones(served, monkeypatch):
    monkeypatch.setattr(connections, "MAX_UNUSED", 1)
    with served[1]() as oldest, served[1]() as newest:
        oldest.settimeout(20)
        assert oldest.recv(1) == b""
        newest.sendall(b"GET /1 HTTP/1.1\r\nHost: x\r\n\r\n")
        assert newest.recv(12) == b"HTTP/1.1 200"
