"""`Sandbox` for asyncio. Commands take no threads, so any number may wait at once."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Self, Unpack

from sandtrail.model.records import SandboxRecord
from sandtrail.options.checks import StrPath
from sandtrail.protocol import control
from sandtrail.sdk.async_files import AsyncFiles
from sandtrail.sdk.async_process import AsyncProcess
from sandtrail.sdk.async_sessions import AsyncSession, finish
from sandtrail.sdk.contexts import AsyncWithContexts
from sandtrail.sdk.conversation import PortOpening, for_the_deadline, to_set_the_lifetime
from sandtrail.sdk.exchange import Cell, CodeOptions, Command, Run, RunOptions
from sandtrail.sdk.process_requests import StartOptions, to_find, to_list, to_start
from sandtrail.sdk.result import CodeResult, Result

if TYPE_CHECKING:
    from sandtrail.sdk.browser import AsyncBrowser


class AsyncSandbox(AsyncWithContexts):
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
    def files(self) -> AsyncFiles:
        return AsyncFiles(self._handle)

    async def run(self, command: Command, **options: Unpack[RunOptions]) -> Result:
        """As `Sandbox.run`. Cancelling it kills the command's processes."""
        return await finish(self._handle, Run(command, options))

    async def run_code(self, code: str, **options: Unpack[CodeOptions]) -> CodeResult:
        """As `Sandbox.run_code`. Cancelling it interrupts the cell."""
        return await finish(self._handle, Cell(code, options))

    async def start(self, command: Command, **options: Unpack[StartOptions]) -> AsyncProcess:
        return AsyncProcess(self._handle, await finish(self._handle, to_start(command, options)))

    async def processes(self) -> list[control.ProcessInfo]:
        return await finish(self._handle, to_list())

    async def process(self, id_or_pid: str | int) -> AsyncProcess:
        return AsyncProcess(self._handle, await finish(self._handle, to_find(id_or_pid)))

    async def connect_port(
        self, port: int, traceparent: str | None = None
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        session = await AsyncSession.open(self._handle, PortOpening(port, traceparent))
        with contextlib.ExitStack() as on_failure:
            await on_failure.enter_context(session).finish()
            on_failure.pop_all()
        return await asyncio.open_connection(sock=session.connection)

    async def expose(self, port: int) -> str:
        return await asyncio.to_thread(self._handle.expose, port)

    async def browser(
        self, executable: StrPath | None = None, traceparent: str | None = None
    ) -> "AsyncBrowser":
        from sandtrail.sdk.browser import AsyncBrowser  # start-up time counts

        return await AsyncBrowser(self._handle, executable, traceparent).wait_for_start()

    async def set_lifetime(self, seconds: float | None) -> None:
        await finish(self._handle, to_set_the_lifetime(seconds))

    async def deadline_ns(self) -> int | None:
        return await finish(self._handle, for_the_deadline())

    async def describe(self) -> SandboxRecord:
        return await asyncio.to_thread(self._handle.request, control.Describe())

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
