"""Puts earlier versions of files back, without following a symlink that the sandbox left."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterator

from sandtrail.changes.model import Change, NetChange, Version
from sandtrail.errors import SandtrailError


@contextlib.contextmanager
def _folder_of(workspace: str, change: Change, *, make: bool) -> Iterator[tuple[int, bytes]]:
    *folders, name = parts = change.raw_path.split(b"/")
    if {b"", b".", b".."} & set(parts):
        raise SandtrailError(f"the record names {change.path}, which is outside the workspace")
    with contextlib.ExitStack() as held:
        held.callback(os.close, fd := os.open(workspace, os.O_DIRECTORY))
        for folder in folders:
            if make:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(
                        folder,
                        0o700 | (change.before.folder_mode if change.before else 0),
                        dir_fd=fd,
                    )
                    _give_to_the_owner(fd, folder)
            held.callback(
                os.close, fd := os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            )
        yield fd, name


def _give_to_the_owner(folder: int, name: bytes) -> None:
    if not os.geteuid():
        owner = os.fstat(folder)
        os.chown(name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)


def _is_now(workspace: str, change: Change, version: Version | None) -> bool:
    try:
        with _folder_of(workspace, change, make=False) as (folder, name):
            mode = os.lstat(name, dir_fd=folder).st_mode
            if not version or mode != version.mode:
                return False
            if stat.S_ISLNK(mode):
                return (
                    hashlib.sha256(os.readlink(name, dir_fd=folder)).hexdigest() == version.digest
                )
            with open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == version.digest
    except FileNotFoundError:
        return version is None
    except OSError:
        return False


def is_back(workspace: str, change: Change) -> bool:
    return _is_now(workspace, change, change.before)


def obstacle_to(workspace: str, change: Change) -> str | None:
    try:
        with _folder_of(workspace, change, make=False) as (folder, name):
            is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    except FileNotFoundError:
        return None
    except OSError:
        return "a file or link is where its folder was; move that away"
    return "a folder is in its place; move that away" if is_folder else None


def doubt_about(workspace: str, net: NetChange) -> str | None:
    """Why restoring it might destroy someone's work."""
    if not net.change.calls:
        return "no event says that the sandbox changed it"
    if not _is_now(workspace, net.change, net.change.after):
        return "it has been edited since"
    return "others edited it in between" if net.is_mixed or net.others else None


def put_back(workspace: str, change: Change, content: bytes) -> None:
    assert change.before
    mode, draft = change.before.mode, b".sandtrail-" + os.urandom(6).hex().encode()
    with _folder_of(workspace, change, make=True) as (folder, name):
        try:
            if stat.S_ISLNK(mode):
                os.symlink(content, draft, dir_fd=folder)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(draft, flags, 0o600, dir_fd=folder), "wb") as file:
                    file.write(content)
                    os.fchmod(file.fileno(), mode & 0o777)
            _give_to_the_owner(folder, draft)
            os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft, dir_fd=folder)
