"""Byte streams that can be looked into before they are read, plain or inside TLS."""

import abc
import asyncio
import contextlib
import fcntl
import select
import socket
import ssl
import struct
import sys
import termios
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Final

_READ_BYTES: Final = 128 * 1024


async def readable(connection: socket.socket) -> None:
    """Unlike the loop's own reads, this loses nothing when it is cancelled."""
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd := connection.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


def has_event(connection: socket.socket, event: int = select.POLLIN) -> bool:
    poller = select.poll()
    poller.register(connection, event)
    return bool(poller.poll(0))


class Pipe(abc.ABC):
    def __init__(self) -> None:
        self.waiting = b""
        self.has_ended = False

    async def fill(self) -> None:
        data = await self._receive()
        self.waiting += data
        self.has_ended = not data

    async def read(self) -> bytes:
        if not (self.waiting or self.has_ended):
            await self.fill()
        data, self.waiting = self.waiting, b""
        return data

    async def read_until(self, end: bytes, most: int) -> bytes:
        """Peek up to and including `end`. Returns nothing if it does not come."""
        while end not in self.waiting and len(self.waiting) < most and not self.has_ended:
            await self.fill()
        before, found, _ = self.waiting.partition(end)
        return before + found if found else b""

    @abc.abstractmethod
    async def _receive(self) -> bytes: ...

    @abc.abstractmethod
    async def write(self, data: bytes) -> None: ...

    @abc.abstractmethod
    async def write_end(self) -> None: ...


class SocketPipe(Pipe):
    def __init__(self, connection: socket.socket) -> None:
        super().__init__()
        self.bytes_in = self.bytes_out = 0
        self._socket = connection
        self._writing = asyncio.Lock()
        connection.setblocking(False)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def peer_has_hung_up(self) -> bool:
        return has_event(self._socket, select.POLLRDHUP)

    @property
    def undelivered(self) -> int:
        """Bytes that were written, and that the peer has not acknowledged."""
        queued = fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4))
        return int.from_bytes(queued, sys.byteorder)

    async def _receive(self) -> bytes:
        await asyncio.sleep(0)  # one busy connection must not starve the others
        while True:
            try:
                data = self._socket.recv(_READ_BYTES)
            except BlockingIOError:
                await readable(self._socket)
            else:
                self.bytes_in += len(data)
                return data

    async def write(self, data: bytes) -> None:
        async with self._writing:
            await asyncio.get_running_loop().sock_sendall(self._socket, data)
        self.bytes_out += len(data)

    async def write_end(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self, *, abruptly: bool) -> None:
        """Closing abruptly sends a reset, so that a broken transfer cannot pass for a whole one."""
        if abruptly:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._socket.close()


class TlsPipe(Pipe):
    def __init__(self, wire: Pipe, context: ssl.SSLContext, server_name: str | None) -> None:
        """Without a name to verify, this is the server's side."""
        super().__init__()
        self._wire = wire
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, not server_name, server_name)

    async def handshake(self) -> "TlsPipe":
        while True:
            try:
                self._tls.do_handshake()
                return self
            except ssl.SSLWantReadError:
                pass
            finally:
                await self._flush()
            await self._take_more()

    async def _receive(self) -> bytes:
        pieces: list[bytes] = []
        while True:
            try:
                if not (piece := self._tls.read(_READ_BYTES)):
                    return b"".join(pieces)
                pieces.append(piece)
            except ssl.SSLWantReadError:
                if pieces:
                    return b"".join(pieces)
                await self._take_more()
            except (ssl.SSLZeroReturnError, ssl.SSLEOFError):  # HTTP says itself where it ends
                return b"".join(pieces)

    async def write(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def write_end(self) -> None:
        with contextlib.suppress(ssl.SSLError):
            self._tls.unwrap()
        with contextlib.suppress(OSError):
            await self._flush()
        await self._wire.write_end()

    async def _take_more(self) -> None:
        if data := await self._wire.read():
            self._incoming.write(data)
        else:
            self._incoming.write_eof()

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._wire.write(self._outgoing.read())


async def until_one_speaks(*pipes: Pipe) -> None:
    if any(pipe.waiting or pipe.has_ended for pipe in pipes):
        return
    reads = [asyncio.create_task(pipe.fill()) for pipe in pipes]
    try:
        await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for read in reads:
            read.cancel()
        outcomes = await asyncio.gather(*reads, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


async def join(
    one: Pipe, other: Pipe, check: Callable[[bytes], Awaitable[None]] | None = None
) -> None:
    """`check` sees what `one` sends, before it goes on."""

    async def carry(source: Pipe, sink: Pipe) -> None:
        while data := await source.read():
            if check and source is one:
                await check(data)
            await sink.write(data)
        await sink.write_end()

    await both(carry(one, other), carry(other, one))


async def both(*directions: Coroutine[Any, Any, None]) -> None:
    """The first failure ends them all."""
    try:
        async with asyncio.TaskGroup() as group:
            for direction in directions:
                group.create_task(direction)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
