"""E2B's service for files, but for their contents and watching."""

import contextlib
import posixpath
import stat
from typing import Annotated, Final

import msgspec

from sandtrail import FileInfo
from sandtrail.model.backends import BACKENDS
from sandtrail.model.text import well_formed
from sandtrail_collector.e2b import connect
from sandtrail_collector.e2b.calls import HOME, USER, Call, absolute
from sandtrail_collector.e2b.connect import Message
from sandtrail_collector.e2b.wire import Refusal, as_time

_MODES: Final = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK}
_ALWAYS_THERE: Final = (HOME, "/tmp", "/")
_GUEST_USER: Final = 1000


class _Path(msgspec.Struct):
    path: str = ""


class _Listing(_Path):
    depth: Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)] = 1


class _Move(msgspec.Struct):
    source: str
    destination: str


def file_methods() -> dict[str, connect.Handler]:
    return {
        "Stat": connect.unary(_Path, _stat),
        "ListDir": connect.unary(_Listing, _list),
        "MakeDir": connect.unary(_Path, _make_folder),
        "Move": connect.unary(_Move, _move),
        "Remove": connect.unary(_Path, _remove),
    }


async def make_room_for(call: Call, path: str) -> None:
    """In E2B, writing or moving a file makes its folders."""
    if (folder := posixpath.dirname(path)) not in _ALWAYS_THERE:
        await call.box.files.mkdir(folder, **call.as_asked)


async def _stat(call: Call, asked: _Path) -> Message:
    info = await call.box.files.stat(absolute(asked.path), follow=False, **call.as_asked)
    entry = _entry(call, info)
    if info.kind == "symlink":  # its type is that of what it leads to
        with contextlib.suppress(OSError):
            entry["type"] = _type_of(await call.box.files.stat(info.path, **call.as_asked))
    return {"entry": entry}


async def _list(call: Call, asked: _Listing) -> Message:
    found = await call.box.files.list(absolute(asked.path), asked.depth or 1, **call.as_asked)
    return {"entries": [_entry(call, info) for info in found]}


async def _make_folder(call: Call, asked: _Path) -> None:
    if not await call.box.files.mkdir(path := absolute(asked.path), **call.as_asked):
        raise Refusal(409, f"{path} exists already")


async def _move(call: Call, asked: _Move) -> Message:
    old, new = absolute(asked.source), absolute(asked.destination)
    if posixpath.dirname(old) != posixpath.dirname(new):
        await make_room_for(call, new)
    await call.box.files.move(old, new, **call.as_asked)
    return await _stat(call, _Path(new))


async def _remove(call: Call, asked: _Path) -> None:
    if not asked.path:
        raise Refusal(400, "give the path to remove")
    with contextlib.suppress(FileNotFoundError):
        await call.box.files.remove(absolute(asked.path), recursive=True, **call.as_asked)


def _type_of(info: FileInfo) -> str:
    return f"FILE_TYPE_{'FILE' if info.kind == 'other' else info.kind.upper()}"


def _entry(call: Call, info: FileInfo) -> Message:
    is_a_guest = BACKENDS[call.sandbox.record.backend].works_on_copies
    names = {0: "root"} | {_GUEST_USER if is_a_guest else 0: USER}
    entry = {
        "name": well_formed(info.name),
        "path": well_formed(info.path),
        "type": _type_of(info),
        "size": str(info.size),
        "mode": info.mode & 0o777,
        "permissions": stat.filemode(_MODES.get(info.kind, 0) | stat.S_IMODE(info.mode)),
        "owner": names.get(info.uid, str(info.uid)),
        "group": names.get(info.gid, str(info.gid)),
        "modifiedTime": as_time(info.modified_ns),
    }
    if info.kind == "symlink":
        entry |= {"isSymlink": True, "symlinkTarget": well_formed(info.target or "")}
    return entry
