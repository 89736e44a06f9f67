"""`Sandbox` for asyncio. Commands take no threads, so any number may wait at once."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Self, Unpack

from sandtrail.options.checks import StrPath
from sandtrail.protocol import control
from sandtrail.protocol.frames import CHUNK_BYTES
from sandtrail.sdk.base import BaseSandbox
from sandtrail.sdk.exchange import CodeOptions, Command, Exchange, RunOptions
from sandtrail.sdk.result import CodeResult, Result


class AsyncSandbox(BaseSandbox):
    """A recorded sandbox whose methods are awaited."""

    async def __aenter__(self) -> Self:
        try:
            await asyncio.to_thread(self._handle.start)
        except asyncio.CancelledError:
            asyncio.get_running_loop().run_in_executor(None, self._handle.stop_if_owner)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self._handle.stop_if_owner)

    @property
    def files(self) -> "AsyncFiles":
        return AsyncFiles(self._exchange)

    async def run(self, command: Command, **options: Unpack[RunOptions]) -> Result:
        """As `Sandbox.run`. Cancelling it kills the command's processes."""
        return (await self._exchange(Exchange(command, options))).result(self._handle.home)

    async def run_code(self, code: str, **options: Unpack[CodeOptions]) -> CodeResult:
        """As `Sandbox.run_code`. Cancelling it interrupts the cell."""
        exchange = await self._exchange(Exchange.of_cell(code, options))
        return exchange.code_result(self._handle.home)

    async def pause(self) -> None:
        await asyncio.to_thread(self._handle.request, control.Pause())

    async def resume(self) -> None:
        await asyncio.to_thread(self._handle.request, control.Resume())

    async def sync(self) -> None:
        await asyncio.to_thread(self._handle.sync)

    async def snapshot(self, name: str | None = None) -> str:
        return (await asyncio.to_thread(self._handle.snapshot, name)).name

    async def stop(self) -> None:
        await asyncio.to_thread(self._handle.stop)

    async def _exchange(self, exchange: Exchange) -> Exchange:
        if not self._handle.has_started:
            await asyncio.to_thread(self._handle.start)
        loop = asyncio.get_running_loop()
        with self._handle.connection() as connection:
            connection.setblocking(False)
            outgoing = exchange.opening()
            while exchange.outcome is None:
                incoming = b""
                with contextlib.suppress(ConnectionError):  # what it said last tells why
                    await loop.sock_sendall(connection, outgoing)
                with contextlib.suppress(ConnectionError):
                    incoming = await loop.sock_recv(connection, 4 * CHUNK_BYTES)
                outgoing = exchange.receive(incoming)
                await asyncio.sleep(0)  # a flood of output must not starve other tasks
        return exchange


class AsyncFiles:
    def __init__(self, exchange: Callable[[Exchange], Awaitable[Exchange]]) -> None:
        self._exchange = exchange

    async def read(self, path: StrPath, *, traceparent: str | None = None) -> str:
        return (await self.read_bytes(path, traceparent=traceparent)).decode()

    async def read_bytes(self, path: StrPath, *, traceparent: str | None = None) -> bytes:
        return (await self._exchange(Exchange.to_read(path, traceparent))).transferred()

    async def write(
        self, path: StrPath, content: str | bytes, *, traceparent: str | None = None
    ) -> None:
        (await self._exchange(Exchange.to_write(path, content, traceparent))).transferred()
