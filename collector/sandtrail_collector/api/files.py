"""Routes for a sandbox's files. Each is a recorded command inside it."""

import contextlib
import errno
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Annotated

import msgspec
from fastapi import Depends, Query, Request, Response

from sandtrail import AsyncSandbox
from sandtrail.model.errors import NotFoundError, SandtrailError, describe
from sandtrail.sdk.file_operations import FileOptions
from sandtrail_collector.api.access import OPERATORS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import BYTES, JSON_LINES, Routes, Traceparent
from sandtrail_collector.api.streaming import Stream
from sandtrail_collector.sandboxes.types import MAX_PATH_CHARS, Change, Entry, Made, Move, as_plain

_FILES = "/api/v1/sandboxes/{ref}/files"
_Path = Annotated[str, Query(min_length=1, max_length=MAX_PATH_CHARS)]
_User = Annotated[str | None, Query(max_length=256, description="a name or a uid")]


async def _options(user: _User = None, traceparent: Traceparent = None) -> FileOptions:
    return FileOptions(user=user, traceparent=traceparent)


_Options = Annotated[FileOptions, Depends(_options)]


def add_file_routes(routes: Routes, daemon: Daemon) -> None:
    @contextlib.asynccontextmanager
    async def reached(ref: str, caller: Caller) -> AsyncIterator[AsyncSandbox]:
        try:
            yield await daemon.reach(ref, caller)
        except OSError as error:
            kind = NotFoundError if error.errno == errno.ENOENT else SandtrailError
            raise kind(describe(error)) from error

    @routes.get(_FILES, OPERATORS)
    async def read_file(
        caller: Caller, ref: str, options: _Options, path: _Path
    ) -> Annotated[Response, BYTES]:
        """Of any size. If it fails midway, the connection is cut before the last chunk."""
        async with reached(ref, caller) as box:
            chunks = box.files.read_stream(path, **options)
            return await Stream.once_begun(chunks, BYTES)

    @routes.put(_FILES, OPERATORS, BYTES)
    async def write_file(
        request: Request, caller: Caller, ref: str, options: _Options, path: _Path
    ) -> None:
        """Of any size. Missing folders are made."""
        async with reached(ref, caller) as box:
            await box.files.write_stream(path, request.stream(), **options)

    @routes.delete(_FILES, OPERATORS)
    async def remove_file(
        caller: Caller, ref: str, options: _Options, path: _Path, recursive: bool = False
    ) -> None:
        async with reached(ref, caller) as box:
            await box.files.remove(path, recursive=recursive, **options)

    @routes.get(f"{_FILES}/list", OPERATORS)
    async def list_files(
        caller: Caller,
        ref: str,
        options: _Options,
        path: _Path = ".",
        depth: Annotated[int, Query(ge=1, le=64)] = 1,
    ) -> list[Entry]:
        async with reached(ref, caller) as box:
            found = await box.files.list(path, depth=depth, **options)
        return [as_plain(Entry, info) for info in found]

    @routes.get(f"{_FILES}/stat", OPERATORS)
    async def stat_file(
        caller: Caller, ref: str, options: _Options, path: _Path, follow: bool = True
    ) -> Entry:
        async with reached(ref, caller) as box:
            info = await box.files.stat(path, follow=follow, **options)
        return as_plain(Entry, info)

    @routes.post(f"{_FILES}/mkdir", OPERATORS)
    async def make_folder(caller: Caller, ref: str, options: _Options, path: _Path) -> Made:
        """With its parents."""
        async with reached(ref, caller) as box:
            return Made(await box.files.mkdir(path, **options))

    @routes.post(f"{_FILES}/move", OPERATORS)
    async def move_file(caller: Caller, ref: str, options: _Options, asked: Move) -> None:
        async with reached(ref, caller) as box:
            await box.files.move(asked.old, asked.new, **options)

    @routes.get(f"{_FILES}/watch", OPERATORS)
    async def watch_files(
        caller: Caller, ref: str, options: _Options, path: _Path, recursive: bool = False
    ) -> Annotated[Response, JSON_LINES]:
        """A line with `kind` and `path` for each change, from when the headers arrive."""

        async def lines(box: AsyncSandbox) -> AsyncGenerator[bytes]:
            watch = await box.files.watch(path, recursive=recursive, **options)
            try:
                yield b""
                async for change in watch.changes():
                    yield msgspec.json.encode(as_plain(Change, change)) + b"\n"
            finally:
                await watch.close()

        async with reached(ref, caller) as box:
            return await Stream.once_begun(lines(box), JSON_LINES)
