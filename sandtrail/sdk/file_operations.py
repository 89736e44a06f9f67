"""File operations, as calls of the `sandtrail` command in the sandbox (probes/tools/files.c)."""

import functools
import os
import re
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import BinaryIO, Final, Literal, TypedDict, TypeVar, cast, get_args

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import COMMAND_IN_SANDBOX
from sandtrail.model.text import decode
from sandtrail.options.checks import StrPath
from sandtrail.protocol import control
from sandtrail.protocol.control import STDOUT
from sandtrail.sdk.exchange import (
    MAX_FILE_BYTES,
    CommandOptions,
    Exchange,
    OutputOptions,
    check_names,
    command_request,
)
from sandtrail.sdk.handle import Handle

MAX_DEPTH: Final = 64
_SECONDS: Final = 600
_STREAM_KEPT_BYTES: Final = 64 * 1024
_MAX_LINE_BYTES: Final = 64 * 1024
_FIRST_IMPOSED_STATUS: Final = 124
_ESCAPE: Final = re.compile(rb"%([0-9A-F]{2})")

T = TypeVar("T")
FileKind = Literal["file", "directory", "symlink", "other"]
ChangeKind = Literal["create", "write", "remove", "rename", "chmod"]
_KINDS: Final[dict[int, FileKind]] = {
    stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink",
}  # fmt: skip


class FileOptions(TypedDict, total=False):
    traceparent: str | None
    user: str | int | None


@dataclass(frozen=True)
class FileInfo:
    name: str
    path: str  # it starts with the path that was asked for
    kind: FileKind
    size: int
    mode: int  # the permission bits
    uid: int
    gid: int
    modified_ns: int
    target: str | None  # of a symlink


@dataclass(frozen=True)
class FileChange:
    kind: ChangeKind
    path: str  # it starts with the path that is watched


def _request(words: list[StrPath], options: FileOptions, *, is_streamed: bool) -> control.Exec:
    check_names(options, FileOptions, "files")
    asked = cast(CommandOptions, {**options, "timeout": None if is_streamed else _SECONDS})
    paths = words[1:] if words[0] == "move" else words[1:2]
    if options.get("user") is not None and all(map(os.path.isabs, paths)):
        asked["cwd"] = "/"  # the workspace may be closed to that user
    request = command_request([COMMAND_IN_SANDBOX, *words], asked)
    if words[0] not in ("read", "write"):  # an older recorder has only those, and refuses this
        request.operation = request.argv[:3] if words[0] == "list" else request.argv
    if is_streamed:
        request.kept_bytes, request.is_open_ended = _STREAM_KEPT_BYTES, "watch" in str(words[0])
    return request


class Operation(Exchange[T]):
    """Its exit status is an errno, and `parse` makes the value of its output."""

    is_streamed = False

    def __init__(
        self,
        words: list[StrPath],
        options: FileOptions,
        parse: Callable[[bytes], T],
        stdin: str | bytes | None = b"",
    ) -> None:
        request = _request(words, options, is_streamed=self.is_streamed)
        super().__init__(request, OutputOptions(max_output=MAX_FILE_BYTES), stdin)
        self._verb, self._path, self._parse = words[0], os.fspath(words[1]), parse

    def _add(self, stream: int, chunk: bytes) -> None:
        if stream == STDOUT:
            self._read(chunk)

    def _read(self, chunk: bytes) -> None:
        self._outputs[STDOUT].add(chunk)
        if self._outputs[STDOUT].left_out and self._verb == "read":
            raise SandtrailError("that file is larger than 256 MiB; use read_stream")
        if self._outputs[STDOUT].left_out:
            raise SandtrailError("that listing is larger than 256 MiB; use a smaller depth")

    def value(self, handle: Handle) -> T:
        if (status := self.outcome.exit_code) >= _FIRST_IMPOSED_STATUS:
            raise SandtrailError(f"`{self._verb} {self._path}` was cut off, with status {status}")
        if status:
            raise OSError(status, os.strerror(status), self._path)
        return self._parse(self._outputs[STDOUT].content())


class Stream(Operation[None]):
    """Reads a file into `pieces`, or writes what it is given."""

    is_streamed = True

    def __init__(self, verb: str, path: StrPath, options: FileOptions) -> None:
        super().__init__([verb, path], options, _nothing, b"" if verb == "read" else None)

    def _read(self, chunk: bytes) -> None:
        self.pieces.append(chunk)


class Watching(Stream):
    """Its `pieces` are changes. It is never given input, whose end would end it."""

    def __init__(self, path: StrPath, recursive: bool, options: FileOptions) -> None:
        super().__init__("watch-tree" if recursive else "watch", path, options)
        self.is_active = False
        self._rest = b""

    def _read(self, chunk: bytes) -> None:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        self.is_active |= bool(lines)
        for kind, _, name in (line.partition(b"\t") for line in lines if line):
            if decode(kind) not in get_args(ChangeKind):
                raise _garbled()
            self.pieces.append(FileChange(cast(ChangeKind, decode(kind)), _below(self._path, name)))
        if len(self._rest) > _MAX_LINE_BYTES:
            raise _garbled()


def to_read(path: StrPath, options: FileOptions) -> Operation[bytes]:
    return Operation(["read", path], options, bytes)


def to_write(path: StrPath, content: str | bytes, options: FileOptions) -> Operation[None]:
    return Operation(["write", path], options, _nothing, content or b"")


def to_list(path: StrPath, depth: int, options: FileOptions) -> Operation[list[FileInfo]]:
    if not (isinstance(depth, int) and 1 <= depth <= MAX_DEPTH):
        raise SandtrailError(f"depth takes a number from 1 to {MAX_DEPTH}, not {depth!r}")

    def parse(output: bytes) -> list[FileInfo]:
        return [_info(path, line) for line in output.split(b"\n")[:-1]]

    return Operation(["list", path, str(depth)], options, parse)


def to_stat(path: StrPath, follow: bool, options: FileOptions) -> Operation[FileInfo]:
    verb = "stat" if follow else "lstat"
    return Operation([verb, path], options, lambda output: _info(path, output[:-1]))


def to_look_for(path: StrPath, options: FileOptions) -> Operation[bool]:
    return Operation(["exists", path], options, lambda output: output == b"yes\n")


def to_mkdir(path: StrPath, options: FileOptions) -> Operation[bool]:
    return Operation(["mkdir", path], options, bool)


def to_move(old: StrPath, new: StrPath, options: FileOptions) -> Operation[None]:
    return Operation(["move", old, new], options, _nothing)


def to_remove(path: StrPath, recursive: bool, options: FileOptions) -> Operation[None]:
    return Operation(["remove-tree" if recursive else "remove", path], options, _nothing)


def chunks_of(source: Iterable[bytes] | BinaryIO) -> Iterable[bytes]:
    """Iterating over a file would give its lines, which may be of any length."""
    if hasattr(source, "read"):
        return iter(functools.partial(source.read, control.MAX_INPUT_BYTES), b"")
    return [source] if isinstance(source, bytes | bytearray) else source


def _nothing(output: bytes) -> None:
    return None


def _garbled() -> SandtrailError:
    return SandtrailError("the sandbox's answer is garbled; something there has interfered")


def _unescaped(text: bytes) -> str:
    return decode(_ESCAPE.sub(lambda match: bytes([int(match[1], 16)]), text))


def _below(folder: StrPath, name: bytes) -> str:
    """A caller may join it to a folder on the host, so it must not lead out."""
    relative = PurePosixPath(_unescaped(name))
    if relative.is_absolute() or ".." in relative.parts:
        raise _garbled()
    return str(folder / relative)


def _info(asked: StrPath, line: bytes) -> FileInfo:
    try:
        octal, *numbers, name, target = line.split(b"\t")
        size, uid, gid, seconds, nanoseconds = map(int, numbers)
        mode, path = int(octal, 8), _below(asked, name)
        return FileInfo(
            PurePosixPath(path).name, path, _KINDS.get(stat.S_IFMT(mode), "other"), size,
            stat.S_IMODE(mode), uid, gid, seconds * 10**9 + nanoseconds, _unescaped(target) or None,
        )  # fmt: skip
    except (ValueError, OverflowError) as error:
        raise _garbled() from error
