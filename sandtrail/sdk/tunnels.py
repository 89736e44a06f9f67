"""WebSockets to a daemon, each behind an ordinary socket. One thread serves all of a process's."""

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import socket
import ssl
import threading
import weakref
from collections.abc import AsyncIterator, Coroutine
from typing import Any, Final, TypeVar, cast

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from sandtrail.model.api import Refusal
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame, FrameError, FrameReader
from sandtrail.protocol.relaying import read_some, send_all, until_one_ends, write_all
from sandtrail.sdk.transport import CONNECT_SECONDS, Transport, error_for, route

T = TypeVar("T")
_running: Final[set[concurrent.futures.Future[Any]]] = set()  # a loop refers to tasks only weakly
_making_the_loop: Final = threading.Lock()


@functools.cache
def _loop_of(pid: int) -> asyncio.AbstractEventLoop:
    """By pid, because a thread does not come through a fork."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sandtrail tunnels", daemon=True).start()
    return loop


def _in_the_background(work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
    with _making_the_loop:
        loop = _loop_of(os.getpid())
    _running.add(future := asyncio.run_coroutine_threadsafe(work, loop))
    future.add_done_callback(_running.discard)
    return future


class Held:
    """Keeps a WebSocket open until this is closed or collected."""

    def __init__(self, holding: concurrent.futures.Future[None]) -> None:
        self._finalizer = weakref.finalize(self, holding.cancel)
        self._finalizer.atexit = False

    def close(self) -> None:
        self._finalizer()


class Tunnels:
    def __init__(self, transport: Transport) -> None:
        self._http = transport
        self._forwarding: list[Held] = []

    def hold(self, name: str, request: bytes) -> tuple[bytes, Held]:
        """Send one request, wait for its answer, and leave the WebSocket open."""
        answer = concurrent.futures.Future[bytes]()
        held = Held(_in_the_background(self._hold(name, request, answer)))
        try:
            return answer.result(), held
        except BaseException:
            held.close()
            raise

    def to_recorder(self, name: str, if_it_has_ended: str) -> socket.socket:
        """Returns at once. A failure arrives as an error frame, as the recorder's own do."""
        ours, theirs = socket.socketpair()
        _in_the_background(_converse(self._http, name, theirs, if_it_has_ended))
        return ours

    def forward(self, listener: socket.socket, name: str) -> None:
        self._forwarding.append(Held(_in_the_background(_serve(listener, self._http, name))))

    def stop_forwarding(self) -> None:
        while self._forwarding:
            self._forwarding.pop().close()

    async def _hold(self, name: str, body: bytes, answer: concurrent.futures.Future[bytes]) -> None:
        try:
            async with _opened(self._http, name) as tunnel:
                await tunnel.send(body)
                if not (reply := await anext(_messages(tunnel), b"")):
                    raise self._http.broke_off()
                answer.set_result(reply)
                await tunnel.wait_closed()
        except Exception as error:
            if not answer.done():
                answer.set_exception(error)


async def _converse(http: Transport, name: str, connection: socket.socket, ending: str) -> None:
    with connection:
        connection.setblocking(False)
        frames, sent = FrameReader(), list[Frame]()
        try:
            while not sent:
                if not (data := await read_some(connection)):
                    return
                sent = frames.feed(data)
            request, rest = sent[0], b"".join(map(Frame.pack, sent[1:])) + frames.unfinished
            is_raw = isinstance(control.parse_request(request), control.ConnectPort)
            await _carry(http, name, connection, [request.pack(), rest], is_raw=is_raw)
        except (SandtrailError, FrameError) as error:
            words = ending if isinstance(error, NotFoundError) else str(error)
            with contextlib.suppress(OSError):
                refusal = control.error_frame(words).pack()
                await asyncio.get_running_loop().sock_sendall(connection, refusal)


async def _serve(listener: socket.socket, http: Transport, name: str) -> None:
    async def forward(connection: socket.socket) -> None:
        with connection, contextlib.suppress(SandtrailError):
            await _carry(http, name, connection, [], is_raw=True)

    with listener:
        listener.setblocking(False)
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            _in_the_background(forward(connection))


async def _carry(
    http: Transport, name: str, connection: socket.socket, first: list[bytes], *, is_raw: bool
) -> None:
    """Raises only where an error frame can follow: between frames, or before any raw bytes."""
    has_answered = False

    async def upward() -> None:
        with contextlib.suppress(ConnectionClosed):  # the other direction says why
            for message in filter(None, first):
                await tunnel.send(message)
            await send_all(connection, tunnel.send)
            await tunnel.send(b"")
        await asyncio.Future()

    async def downward() -> AsyncIterator[bytes]:
        nonlocal has_answered
        frames = FrameReader()
        async for message in _messages(tunnel):
            has_answered = True
            if whole := message if is_raw else b"".join(map(Frame.pack, frames.feed(message))):
                yield whole

    try:
        async with _opened(http, name) as tunnel:
            await until_one_ends(upward(), write_all(downward(), connection))
    except SandtrailError:
        if not (is_raw and has_answered):
            raise


async def _messages(tunnel: ClientConnection) -> AsyncIterator[bytes]:
    async for message in tunnel:
        if isinstance(message, str):
            refusal = msgspec.json.decode(message, type=Refusal)
            raise error_for(refusal.status, message.encode(), "")
        yield message


@functools.cache
def _tls(*trusted: str | None) -> ssl.SSLContext:
    """Remembered, because reading the authorities takes longer than a command."""
    return ssl.create_default_context()


@contextlib.asynccontextmanager
async def _opened(http: Transport, name: str) -> AsyncIterator[ClientConnection]:
    url = http.checked_url()
    trusted = map(os.environ.get, ("SSL_CERT_FILE", "SSL_CERT_DIR"))
    try:
        tunnel = await connect(
            f"{url.scheme.replace('http', 'ws')}://{url.netloc}{url.path.rstrip('/')}{route(name)}",
            additional_headers=http.authorized(),
            ssl=_tls(*trusted) if url.scheme == "https" else None,
            proxy=None,
            compression=None,
            open_timeout=CONNECT_SECONDS,
            ping_timeout=None,  # an answer can wait behind output that is read slowly
            max_size=None,
        )
    except InvalidStatus as error:
        answer = error.response
        raise error_for(
            answer.status_code, cast(bytes, answer.body), answer.reason_phrase
        ) from None
    except (OSError, ValueError, WebSocketException) as error:
        raise http.unreachable(error) from error
    try:
        async with tunnel:
            yield tunnel
    except (ConnectionClosed, msgspec.DecodeError) as error:
        raise http.broke_off() from error
