"""A sandbox's files in asyncio. Each operation is a call: recorded, and confined to the sandbox."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import BinaryIO, Self, Unpack

from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import StrPath
from sandtrail.sdk import file_operations as operations
from sandtrail.sdk.async_sessions import AsyncSession, feed, finish, pieces_of
from sandtrail.sdk.file_operations import FileChange, FileInfo, FileOptions, Stream, Watching
from sandtrail.sdk.handle import Handle


class AsyncFiles:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    async def read(self, path: StrPath, **options: Unpack[FileOptions]) -> str:
        return (await self.read_bytes(path, **options)).decode()

    async def read_bytes(self, path: StrPath, **options: Unpack[FileOptions]) -> bytes:
        return await finish(self._handle, operations.to_read(path, options))

    def read_stream(self, path: StrPath, **options: Unpack[FileOptions]) -> AsyncIterator[bytes]:
        return pieces_of(self._handle, Stream("read", path, options))

    async def write(
        self, path: StrPath, content: str | bytes, **options: Unpack[FileOptions]
    ) -> None:
        await finish(self._handle, operations.to_write(path, content, options))

    async def write_stream(
        self,
        path: StrPath,
        chunks: AsyncIterable[bytes] | Iterable[bytes] | BinaryIO,
        **options: Unpack[FileOptions],
    ) -> None:
        await feed(
            self._handle,
            Stream("write", path, options),
            chunks if isinstance(chunks, AsyncIterable) else _read(chunks),
        )

    async def stat(
        self, path: StrPath, follow: bool = True, **options: Unpack[FileOptions]
    ) -> FileInfo:
        return await finish(self._handle, operations.to_stat(path, follow, options))

    async def exists(self, path: StrPath, **options: Unpack[FileOptions]) -> bool:
        return await finish(self._handle, operations.to_look_for(path, options))

    async def mkdir(self, path: StrPath, **options: Unpack[FileOptions]) -> bool:
        return await finish(self._handle, operations.to_mkdir(path, options))

    async def move(self, old: StrPath, new: StrPath, **options: Unpack[FileOptions]) -> None:
        await finish(self._handle, operations.to_move(old, new, options))

    async def remove(
        self, path: StrPath, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> None:
        await finish(self._handle, operations.to_remove(path, recursive, options))

    async def list(
        self, path: StrPath = ".", depth: int = 1, **options: Unpack[FileOptions]
    ) -> list[FileInfo]:
        return await finish(self._handle, operations.to_list(path, depth, options))

    async def watch(
        self, path: StrPath, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> "AsyncWatch":
        watching = Watching(path, recursive, options)
        with contextlib.ExitStack() as on_failure:
            session = on_failure.enter_context(await AsyncSession.open(self._handle, watching))
            while not (watching.is_active or watching.is_over):
                await session.step()
            if not watching.is_active:
                await session.finish()
            on_failure.pop_all()
        return AsyncWatch(session, watching)


class AsyncWatch:
    def __init__(self, session: AsyncSession[None], watching: Watching) -> None:
        self._session, self._watching = session, watching
        self._reading = asyncio.Lock()
        self._is_closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def changes(self) -> AsyncIterator[FileChange]:
        watching = self._watching
        while True:
            while watching.pieces:
                yield watching.pieces.popleft()
            async with self._reading:
                try:
                    if self._is_closed or watching.is_over:
                        break
                    await self._session.step()
                except SandtrailError:
                    if not self._is_closed:
                        raise
        if watching.is_over:
            await self._session.finish()

    async def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(OSError):
            self._session.connection.shutdown(socket.SHUT_RDWR)
        async with self._reading:
            self._session.connection.close()


async def _read(source: Iterable[bytes] | BinaryIO) -> AsyncIterator[bytes]:
    chunks = iter(operations.chunks_of(source))
    while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
        yield chunk
