"""A sandbox's files. Each operation is a call: recorded, and confined to the sandbox."""

import contextlib
import socket
import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Self, Unpack

from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import StrPath
from sandtrail.sdk import file_operations as operations
from sandtrail.sdk.file_operations import FileChange, FileInfo, FileOptions, Stream, Watching
from sandtrail.sdk.handle import Handle
from sandtrail.sdk.sessions import Session, feed, finish, pieces_of


class Files:
    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def read(self, path: StrPath, **options: Unpack[FileOptions]) -> str:
        return self.read_bytes(path, **options).decode()

    def read_bytes(self, path: StrPath, **options: Unpack[FileOptions]) -> bytes:
        return finish(self._handle, operations.to_read(path, options))

    def read_stream(self, path: StrPath, **options: Unpack[FileOptions]) -> Iterator[bytes]:
        """For a file of any size. It is opened by the first iteration."""
        return pieces_of(self._handle, Stream("read", path, options))

    def write(self, path: StrPath, content: str | bytes, **options: Unpack[FileOptions]) -> None:
        """Missing folders are made."""
        finish(self._handle, operations.to_write(path, content, options))

    def write_stream(
        self, path: StrPath, chunks: Iterable[bytes] | BinaryIO, **options: Unpack[FileOptions]
    ) -> None:
        feed(self._handle, Stream("write", path, options), operations.chunks_of(chunks))

    def stat(self, path: StrPath, follow: bool = True, **options: Unpack[FileOptions]) -> FileInfo:
        return finish(self._handle, operations.to_stat(path, follow, options))

    def exists(self, path: StrPath, **options: Unpack[FileOptions]) -> bool:
        return finish(self._handle, operations.to_look_for(path, options))

    def mkdir(self, path: StrPath, **options: Unpack[FileOptions]) -> bool:
        """With its parents. Returns False if it was there."""
        return finish(self._handle, operations.to_mkdir(path, options))

    def move(self, old: StrPath, new: StrPath, **options: Unpack[FileOptions]) -> None:
        finish(self._handle, operations.to_move(old, new, options))

    def remove(
        self, path: StrPath, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> None:
        finish(self._handle, operations.to_remove(path, recursive, options))

    def list(
        self, path: StrPath = ".", depth: int = 1, **options: Unpack[FileOptions]
    ) -> list[FileInfo]:
        """Sorted by name, each folder before its contents. Links are not followed."""
        return finish(self._handle, operations.to_list(path, depth, options))

    def watch(
        self, path: StrPath, recursive: bool = False, **options: Unpack[FileOptions]
    ) -> "Watch":
        """It sees every change from its return on, until it is closed."""
        watching = Watching(path, recursive, options)
        with contextlib.ExitStack() as on_failure:
            session = on_failure.enter_context(Session(self._handle, watching))
            while not (watching.is_active or watching.is_over):
                session.step()
            if not watching.is_active:
                session.finish()
            on_failure.pop_all()
        return Watch(session, watching)


class Watch:
    def __init__(self, session: Session[None], watching: Watching) -> None:
        self._session, self._watching = session, watching
        self._reading = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def changes(self) -> Iterator[FileChange]:
        """Ends when the watch is closed, or what it watches is gone."""
        watching = self._watching
        while True:
            while watching.pieces:
                yield watching.pieces.popleft()
            with self._reading:
                try:
                    if self._is_closed or watching.is_over:
                        break
                    self._session.step()
                except SandtrailError:
                    if not self._is_closed:
                        raise
        if watching.is_over:
            self._session.finish()

    def close(self) -> None:
        """Also while another thread waits for changes."""
        self._is_closed = True
        with contextlib.suppress(OSError):
            self._session.connection.shutdown(socket.SHUT_RDWR)
        with self._reading:
            self._session.connection.close()
