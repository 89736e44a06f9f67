"""A handle to a background process, in asyncio."""

from collections.abc import AsyncIterator

from sandtrail.sdk.async_sessions import finish, pieces_of
from sandtrail.sdk.process_requests import BaseProcess, Following, Piece, Waiting, to_find
from sandtrail.sdk.result import Result


class AsyncProcess(BaseProcess):
    """The process lives in the recorder, so it outlasts this handle, its client and the daemon."""

    async def write(self, data: str | bytes) -> None:
        for question in self._to_write(data):
            await finish(self._handle, question)

    async def close_stdin(self) -> None:
        await finish(self._handle, self._to_close_stdin())

    async def signal(self, number: int) -> None:
        await finish(self._handle, self._to_signal(number))

    async def kill(self) -> None:
        await finish(self._handle, self._to_kill())

    async def resize(self, rows: int, columns: int) -> None:
        await finish(self._handle, self._to_resize(rows, columns))

    def output(self, replay: bool = True) -> AsyncIterator[Piece]:
        return pieces_of(self._handle, Following(self, replay))

    async def wait(self, timeout: float | None = None) -> Result:
        return await finish(self._handle, Waiting(self, timeout))

    async def poll(self) -> int | None:
        self.info = await finish(self._handle, to_find(self.id))
        return self.info.exit_code
