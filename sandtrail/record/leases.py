"""The saved contents that running recorders rely on, and that no journal may name yet.

Each recorder appends their digests to a file of its own, which it keeps locked while it lives.
"""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

from sandtrail.home.layout import Home
from sandtrail.home.locks import locked

_DIGEST_BYTES: Final = 32


class Lease:
    def __init__(self, home: Home) -> None:
        with home.owner.acting():
            folder = _folder_of(home)
            # During a sweep, an ended lease may be all that speaks for a new journal.
            with contextlib.suppress(BlockingIOError), locked(folder, wait=False):
                _remove_ended(folder)
            draft = folder / f"{os.urandom(10).hex()}.draft"  # it must never be found unlocked
            draft.touch(mode=0o600)
            self._file = draft.open("ab")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            draft.rename(draft.with_suffix(".lease"))

    def add(self, digests: bytes) -> None:
        self._file.write(digests)
        self._file.flush()

    def close(self) -> None:
        self._file.close()


@contextlib.contextmanager
def sweeping(home: Home) -> Iterator[Callable[[], set[bytes]]]:
    """Gives a function for the digests of every recorder that has lived since the block began."""
    folder = _folder_of(home)

    def leased() -> set[bytes]:
        return {
            digests[start : start + _DIGEST_BYTES]
            for digests in map(Path.read_bytes, folder.glob("*.lease"))
            for start in range(0, len(digests), _DIGEST_BYTES)
        }

    with locked(folder, wait=True):
        _remove_ended(folder)
        yield leased


def _folder_of(home: Home) -> Path:
    folder = home.path / "leases"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _remove_ended(folder: Path) -> None:
    for path in folder.glob("*.lease"):
        with contextlib.suppress(BlockingIOError), locked(path, wait=False, flags=0):
            path.unlink()
