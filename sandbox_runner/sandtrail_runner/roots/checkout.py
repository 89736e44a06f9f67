"""The rest of a work tree, for a workspace that is a subfolder: the files that git tracks.

Without them git would take them for deleted. They come from the repository and not from the work
tree, so that an index that a sandbox wrote cannot bring in an untracked file.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Final, NamedTuple

from sandtrail.errors import SandtrailError
from sandtrail.project.model import Checkout
from sandtrail_probes.descriptors import memfd_create

MAX_FILES: Final = 100_000
MAX_BYTES: Final = 2**30
_ENTRY: Final = re.compile(
    rb"(?s)(\w) (\d{6}) ([0-9a-f]+) \d\t([^\0]+)\0[^\0]*?mtime: (\d+):(\d+)\n[^\0]*?flags: \w+\n"
)
_SUBMODULE, _SYMLINK, _PROGRAM = b"160000", b"120000", b"100755"


class _Entry(NamedTuple):
    mode: bytes
    blob: bytes
    modified_ns: int


def copy_checkout(checkout: Checkout, folder: Path, taken: list[str], uid: int, gid: int) -> None:
    """`taken` are the paths in it where something else goes, such as the workspace."""
    git = _Git(checkout, uid, gid)
    entries = dict(git.entries(tuple(os.fsencode(f"{path}/") for path in taken)))
    blobs = {path: entry for path, entry in entries.items() if entry.mode != _SUBMODULE}
    sizes = git.read("cat-file", "--batch-check=%(objectsize)", asked=_lines(blobs)).split()
    if len(blobs) > MAX_FILES or sum(map(int, filter(bytes.isdigit, sizes))) > MAX_BYTES:
        raise SandtrailError(f"it tracks over {MAX_FILES:,} files or 1 GiB outside the workspace")
    # All folders come first, so that no entry can be written through a link.
    for path in {os.path.dirname(path) for path in blobs} | (entries.keys() - blobs.keys()):
        os.makedirs(os.path.join(bytes(folder), path), exist_ok=True)
    if checkout.git_dir != f"{checkout.top}/.git":
        with open(folder / ".git", "x") as file:
            file.write(f"gitdir: {checkout.git_dir}\n")
    for (path, entry), content in zip(blobs.items(), git.contents(blobs), strict=True):
        _write(os.path.join(bytes(folder), path), entry, content)


def _write(place: bytes, entry: _Entry, content: bytes) -> None:
    if entry.mode == _SYMLINK:
        os.symlink(content.partition(b"\0")[0], place)
    else:
        mode = 0o755 if entry.mode == _PROGRAM else 0o644
        with open(os.open(place, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
    # Git then need not read it to know that it is unchanged.
    os.utime(place, ns=(entry.modified_ns,) * 2, follow_symlinks=False)


def _lines(blobs: dict[bytes, _Entry]) -> bytes:
    return b"".join(entry.blob + b"\n" for entry in blobs.values())


class _Git:
    """Runs as the workspace's user, and so that no setting of the repository starts a program."""

    def __init__(self, checkout: Checkout, uid: int, gid: int) -> None:
        self._command = ["git", f"--git-dir={checkout.git_dir}", f"--work-tree={checkout.top}"]
        self._command += ["-c", "core.fsmonitor=false", "--no-replace-objects"]
        env = {"PATH": os.defpath + ":/usr/local/bin", "GIT_ALLOW_PROTOCOL": "none"}
        self._options: dict[str, Any] = {"env": env | {"GIT_CONFIG_NOSYSTEM": "1"}, "cwd": "/"}
        if os.geteuid() == 0:
            self._options |= {"user": uid, "group": gid, "extra_groups": []}

    def read(self, *arguments: str, asked: bytes = b"") -> bytes:
        done = subprocess.run(
            [*self._command, *arguments], input=asked, capture_output=True, timeout=60,
            **self._options,
        )  # fmt: skip
        if done.returncode:
            raise SandtrailError(done.stderr.decode(errors="replace").partition("\n")[0][:300])
        return bytes(done.stdout)

    def entries(self, taken: tuple[bytes, ...]) -> Iterator[tuple[bytes, _Entry]]:
        listing = self.read("ls-files", "-z", "-t", "--stage", "--debug")
        found = _ENTRY.findall(listing)
        if len(found) != listing.count(b"\0"):
            raise SandtrailError("git lists its index in a form that Sandtrail does not know")
        for tag, mode, blob, path, seconds, nanoseconds in found:
            if {b"", b".", b"..", b".git"} & set(path.split(b"/")):
                raise SandtrailError("its index has a path that git would not check out")
            is_left_out = tag == b"S"  # of a sparse checkout
            if not is_left_out and not (path + b"/").startswith(taken):
                yield path, _Entry(mode, blob, int(seconds) * 10**9 + int(nanoseconds))

    def contents(self, blobs: dict[bytes, _Entry]) -> Iterator[bytes]:
        with open(memfd_create("blobs"), "w+b") as asked:
            asked.write(_lines(blobs))
            asked.seek(0)
            command = [*self._command, "cat-file", "--batch=%(objectsize)", "--buffer"]
            options: dict[str, Any] = self._options | {
                "stdout": subprocess.PIPE,
                "stderr": subprocess.DEVNULL,
            }
            git: subprocess.Popen[bytes]
            with subprocess.Popen(command, stdin=asked, **options) as git:
                assert git.stdout
                yield from (_next_blob(git.stdout) for _ in blobs)


def _next_blob(output: IO[bytes]) -> bytes:
    if not (size := output.readline().strip()).isdigit():
        raise SandtrailError("it lacks the content of a file that it tracks")
    return output.read(int(size) + 1)[:-1]
