"""Reads a repository's index and the contents that it names. A sandbox may have written both."""

import os
import re
import subprocess
from collections.abc import Iterator
from typing import IO, Any, Final, NamedTuple

from sandtrail.model.errors import SandtrailError
from sandtrail.model.project import Checkout
from sandtrail_probes.linux import memfd_create

_TIMEOUT_SECONDS: Final = 30
_ENTRY: Final = re.compile(
    rb"(\w) (\d{6}) ([0-9a-f]+) (\d)\t([^\0]+)\0\s+ctime: (\d+):(\d+)\s+mtime: (\d+):(\d+)"
    rb"[^\0]*?size: (\d+)\sflags: \w+\n"
)
SUBMODULE, SYMLINK, PROGRAM = b"160000", b"120000", b"100755"


class Entry(NamedTuple):
    mode: bytes
    blob: bytes
    is_unmerged: bool
    changed_ns: int
    modified_ns: int
    size: int  # in the work tree, where filters and line endings make it differ from the blob's

    def fits(self, status: os.stat_result) -> bool:
        """Whether git takes that file for unchanged."""
        return (status.st_mtime_ns, status.st_size) == (self.modified_ns, self.size)


class GitIndex:
    """Git runs as the workspace's user, and so that no setting starts a program."""

    def __init__(self, checkout: Checkout, uid: int, gid: int) -> None:
        self._file = f"{checkout.git_dir}/index"
        self._command = ["timeout", str(_TIMEOUT_SECONDS), "git", "--no-replace-objects"]
        self._command += [f"--git-dir={checkout.git_dir}", f"--work-tree={checkout.top}"]
        self._command += ["-c", "core.fsmonitor=false"]
        env = {"PATH": os.defpath + ":/usr/local/bin", "GIT_ALLOW_PROTOCOL": "none"}
        self._options: dict[str, Any] = {"env": env | {"GIT_CONFIG_NOSYSTEM": "1"}, "cwd": "/"}
        if os.geteuid() == 0:
            self._options |= {"user": uid, "group": gid, "extra_groups": []}

    def version(self) -> tuple[int, ...]:
        """A value that changes with each write of the index, and while git holds its lock."""
        is_locked = os.path.lexists(f"{self._file}.lock")
        try:
            status = os.stat(self._file)
        except OSError:
            return (is_locked,)
        return (is_locked, status.st_ino, status.st_ctime_ns)

    def entries(self, left_out: tuple[bytes, ...]) -> dict[bytes, Entry]:
        listing = self._read("ls-files", "-z", "-t", "--stage", "--debug")
        found, entries = _ENTRY.findall(listing), {}
        if len(found) != listing.count(b"\0"):
            raise SandtrailError("git lists its index in a form that Sandtrail does not know")
        for tag, mode, blob, stage, path, *numbers in found:
            if {b"", b".", b"..", b".git"} & set(path.split(b"/")):
                raise SandtrailError("its index has a path that git would not check out")
            is_sparse = tag == b"S"
            if not is_sparse and not (path + b"/").startswith(left_out):
                changed, changed_ns, modified, modified_ns, size = map(int, numbers)
                times = (changed * 10**9 + changed_ns, modified * 10**9 + modified_ns)
                entries[path] = Entry(mode, blob, stage != b"0", *times, size)
        return entries

    def sizes(self, entries: list[Entry]) -> list[int]:
        answer = self._read("cat-file", "--batch-check=%(objectsize)", asked=_blobs(entries))
        return list(map(_size, answer.splitlines()))

    def contents(self, entries: list[Entry]) -> Iterator[bytes]:
        with open(memfd_create("blobs"), "w+b") as asked:
            asked.write(_blobs(entries))
            asked.seek(0)
            command = [*self._command, "cat-file", "--batch=%(objectsize)", "--buffer"]
            pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            git: subprocess.Popen[bytes]
            with subprocess.Popen(command, stdin=asked, **pipes, **self._options) as git:
                assert git.stdout
                yield from (_next_blob(git.stdout) for _ in entries)

    def _read(self, *arguments: str, asked: bytes = b"") -> bytes:
        command = [*self._command, *arguments]
        done = subprocess.run(command, input=asked, capture_output=True, **self._options)
        if done.returncode:
            message = done.stderr.decode(errors="replace").partition("\n")[0][:300]
            raise SandtrailError(message or "git did not answer")
        return bytes(done.stdout)


def _blobs(entries: list[Entry]) -> bytes:
    return b"".join(entry.blob + b"\n" for entry in entries)


def _size(line: bytes) -> int:
    if not line.strip().isdigit():
        raise SandtrailError("it lacks the content of a file that it tracks")
    return int(line)


def _next_blob(output: IO[bytes]) -> bytes:
    size = _size(output.readline())
    if len(content := output.read(size + 1)) <= size:
        raise SandtrailError("git did not answer")
    return content[:-1]
