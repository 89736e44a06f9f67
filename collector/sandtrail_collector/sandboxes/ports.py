"""Passes one ASGI request, HTTP or WebSocket, to a port in a sandbox. It checks no token.

Each request has a connection of its own, which is an event. The server is not believed:
its headers are parsed and written anew, and its cookies stay with its own host.
"""

import asyncio
import contextlib
import re
import socket
from collections.abc import Awaitable, Callable, Iterable
from typing import Final

import h11
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.frames import EXTERNAL_CLOSE_CODES

from sandtrail import SandtrailError
from sandtrail.model.tracecontext import TraceContext
from sandtrail.protocol.relaying import read_some, until_one_ends
from sandtrail.sdk.async_sessions import AsyncSession
from sandtrail.sdk.conversation import PortOpening
from sandtrail.sdk.handle import Handle

Headers = list[tuple[bytes, bytes]]
MAX_MESSAGE_BYTES: Final = 64 * 2**20
_CONNECT_SECONDS: Final = 60
_HOP_BY_HOP: Final = {
    b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"trailer",
    b"upgrade", b"expect",
}  # fmt: skip
# The daemon's server writes the first three. With the others, a page could affect other origins.
_NOT_PASSED_BACK: Final = {b"transfer-encoding", b"date", b"server", b"alt-svc", b"clear-site-data"}
_COOKIE_DOMAIN: Final = re.compile(rb";\s*domain\s*=[^;]*", re.IGNORECASE)


async def refuse(scope: Scope, receive: Receive, send: Send, status: int, words: str) -> None:
    answer = PlainTextResponse(f"{words}\n", status, {"X-Content-Type-Options": "nosniff"})
    await answer(scope, receive, send)


async def forward(
    scope: Scope,
    receive: Receive,
    send: Send,
    handle: Handle,
    port: int,
    refusing: Callable[[Scope, Receive, Send, int, str], Awaitable[None]] = refuse,
) -> None:
    status, passing = 502, _http if scope["type"] == "http" else _websocket
    try:
        await passing(scope, receive, send, await _connect(scope, handle, port))
        return
    except InvalidStatus as error:
        words = "the sandbox's server accepted no WebSocket there"
        status = error.response.status_code if 400 <= error.response.status_code < 600 else 502
    except SandtrailError as error:
        words = str(error)
    await refusing(scope, receive, send, status, words)


async def _connect(scope: Scope, handle: Handle, port: int) -> socket.socket:
    """Without a thread, which a sandbox that never answers would keep from other callers."""
    trace = dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1")
    traceparent = trace if TraceContext.parse(trace) else None
    session = await AsyncSession.open(handle, PortOpening(port, traceparent))
    with contextlib.ExitStack() as on_failure:
        try:
            await asyncio.wait_for(on_failure.enter_context(session).finish(), _CONNECT_SECONDS)
        except ConnectionRefusedError as error:
            raise SandtrailError(f"nothing listens on port {port} in the sandbox") from error
        except OSError as error:
            raise SandtrailError(f"port {port} in the sandbox does not answer") from error
        on_failure.pop_all()
    return session.connection


def _target(scope: Scope) -> bytes:
    return bytes(scope["raw_path"] + b"?" * bool(query := scope["query_string"]) + query)


def _passed_on(scope: Scope) -> Headers:
    left_out = {*_HOP_BY_HOP, b"x-forwarded-proto"}
    scheme = b"https" if scope["scheme"] in ("https", "wss") else b"http"
    kept = [(name, value) for name, value in scope["headers"] if name not in left_out]
    return [*kept, (b"x-forwarded-proto", scheme)]


def _passed_back(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    headers = list(headers)
    left_out = _HOP_BY_HOP | _NOT_PASSED_BACK
    if b"transfer-encoding" in dict(headers):  # which overrules it
        left_out |= {b"content-length"}
    return [
        (name, _COOKIE_DOMAIN.sub(b"", value) if name == b"set-cookie" else value)
        for name, value in headers
        if name not in left_out
    ]


async def _http(scope: Scope, receive: Receive, send: Send, connection: socket.socket) -> None:
    http, has_begun = h11.Connection(h11.CLIENT), False

    async def write(event: h11.Event) -> None:
        with contextlib.suppress(ConnectionError):  # it may answer without reading the body
            if data := http.send(event):
                await asyncio.get_running_loop().sock_sendall(connection, data)

    async def upload() -> None:
        """Ends when the visitor leaves."""
        while (message := await receive())["type"] == "http.request":
            if message.get("body"):
                await write(h11.Data(message["body"]))
            if not message.get("more_body"):
                await write(h11.EndOfMessage())

    async def download() -> None:
        nonlocal has_begun
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                http.receive_data(await read_some(connection))
            elif isinstance(event, h11.Response) and event.status_code < 600:
                has_begun, headers = True, _passed_back(event.headers)
                start = {"type": "http.response.start", "status": event.status_code}
                await send(start | {"headers": headers})
            elif isinstance(event, h11.Data):
                body = bytes(event.data)
                await send({"type": "http.response.body", "body": body, "more_body": True})
            elif not isinstance(event, h11.InformationalResponse):
                raise h11.RemoteProtocolError("no answer")
        await send({"type": "http.response.body"})

    with connection:
        try:
            headers = [*_passed_on(scope), (b"connection", b"close")]
            await write(h11.Request(method=scope["method"], target=_target(scope), headers=headers))
            await until_one_ends(upload(), download())
        except h11.ProtocolError as error:
            if not has_begun:  # or else the visitor's connection is cut, as ours was
                raise SandtrailError("the sandbox's server gave no HTTP answer") from error


async def _websocket(scope: Scope, receive: Receive, send: Send, connection: socket.socket) -> None:
    headers = [(name.decode(), value.decode("latin-1")) for name, value in _passed_on(scope)]
    try:
        server = await connect(
            f"ws://{dict(headers).get('host', 'localhost')}{_target(scope).decode('latin-1')}",
            sock=connection,
            additional_headers=[h for h in headers if not re.match("host$|sec-websocket-", h[0])],
            subprotocols=scope["subprotocols"] or None,
            user_agent_header=None,
            compression=None,
            open_timeout=_CONNECT_SECONDS,
            ping_interval=None,
            max_size=MAX_MESSAGE_BYTES,
            max_queue=1,
        )
    except (OSError, ValueError, WebSocketException) as error:
        connection.close()
        if isinstance(error, InvalidStatus):
            raise
        raise SandtrailError("the sandbox's server gave no WebSocket's answer") from error
    visitor = WebSocket(scope, receive, send)
    async with server:
        with contextlib.suppress(WebSocketDisconnect):
            await visitor.accept(server.subprotocol)
            await until_one_ends(_inward(visitor, server), _outward(server, visitor))


async def _inward(visitor: WebSocket, server: ClientConnection) -> None:
    while (message := await visitor.receive())["type"] == "websocket.receive":
        with contextlib.suppress(ConnectionClosed):  # the other direction tells the visitor
            text = message.get("text")
            await server.send(message["bytes"] if text is None else text)
    await server.close(_sendable(message.get("code")), message.get("reason") or "")


async def _outward(server: ClientConnection, visitor: WebSocket) -> None:
    with contextlib.suppress(ConnectionClosed):
        async for message in server:
            kind = "text" if isinstance(message, str) else "bytes"
            await visitor.send({"type": "websocket.send", kind: message})
    with contextlib.suppress(RuntimeError):  # the visitor closed first
        await visitor.close(_sendable(server.close_code), server.close_reason)


def _sendable(code: int | None) -> int:
    """Some codes only stand for a close that had none, or for a broken connection."""
    if code and (code in EXTERNAL_CLOSE_CODES or 3000 <= code < 5000):
        return code
    return 1000 if code == 1005 else 1011
