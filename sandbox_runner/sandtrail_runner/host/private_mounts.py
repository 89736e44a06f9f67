"""Mounts that only this recorder and its sandbox see, and that vanish with them."""

import contextlib
import ctypes
import os
from pathlib import Path
from typing import Final

_CLONE_NEWNS: Final = 0x20000
_MS_NOSUID, _MS_BIND, _MS_REC, _MS_SLAVE = 2, 0x1000, 0x4000, 0x80000
_MNT_DETACH: Final = 2
_libc = ctypes.CDLL(None, use_errno=True)


def leave_the_hosts_mounts() -> None:
    _check(_libc.unshare(_CLONE_NEWNS), "unshare")
    _check(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_SLAVE), None), "/")


def mount(kind: str, folder: Path, options: str) -> None:
    folder.mkdir(exist_ok=True)
    flags = ctypes.c_ulong(_MS_NOSUID)
    _check(_libc.mount(kind.encode(), bytes(folder), kind.encode(), flags, options.encode()), kind)


def layer(lower: Path, folder: Path) -> None:
    """Show `lower` at `folder`, and keep what is written there in folders beside it."""
    upper, work = (folder.with_name(f"{folder.name}-{role}") for role in ("upper", "work"))
    upper.mkdir()
    work.mkdir()
    status = lower.stat()  # the top of the layer takes after `upper`
    os.chown(upper, status.st_uid, status.st_gid)
    upper.chmod(status.st_mode & 0o777)
    with contextlib.ExitStack() as opened:
        # By descriptor, because a comma or colon in a path would be taken for syntax.
        options = []
        for role, path in (("lower", lower), ("upper", upper), ("work", work)):
            opened.callback(os.close, fd := os.open(path, os.O_PATH))
            options.append(f"{role}dir=/proc/self/fd/{fd}")
        mount("overlay", folder, ",".join(options))


def bind(source: Path | str, place: Path) -> None:
    place.mkdir() if os.path.isdir(source) else place.touch()
    flags = ctypes.c_ulong(_MS_BIND | _MS_REC)
    _check(_libc.mount(os.fsencode(source), bytes(place), None, flags, None), str(source))


def unmount(folder: Path) -> None:
    _libc.umount2(bytes(folder), _MNT_DETACH)


def _check(result: int, subject: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), subject)
