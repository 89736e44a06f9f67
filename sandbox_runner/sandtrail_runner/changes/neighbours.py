"""What this home's other sandboxes write to the same workspace, according to their journals."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from sandtrail import journal
from sandtrail.errors import SandtrailError
from sandtrail.events import Event
from sandtrail.home import Home
from sandtrail.journal import Kind, Position
from sandtrail.records import SandboxRecord

_SLACK_NS = 10**9


def names_written(event: Event) -> list[str]:
    """With a slash, a name stands for all that a renamed folder holds."""
    if event.access == "read" or event.error or not event.kind.startswith("file."):
        return []
    paths = filter(None, (event.path, event.target if event.kind != "file.symlink" else None))
    return [path + end for path in paths for end in ("", "/")[: 1 + (event.kind == "file.rename")]]


class Neighbours:
    def __init__(self, home: Home, own_id: str, workspace: str) -> None:
        self.written: set[str] = set()
        self.on_childs_write: Callable[[Event], None] = lambda event: None
        self._is_descendant = {own_id: True}
        self._home = home
        self._workspace = workspace
        self._since_ns = time.time_ns() - _SLACK_NS
        self._positions: dict[str, Position | None] = {home.journal_of(own_id).name: None}

    def catch_up(self) -> bool:
        """Returns whether there are any."""
        for file in os.scandir(self._home.journals):
            with contextlib.suppress(SandtrailError, OSError, msgspec.DecodeError):
                if file.name.endswith(journal.SUFFIX) and file.stat().st_mtime_ns > self._since_ns:
                    self._read(Path(file.path))
        return any(self._positions.values())

    def _descends(self, sandbox_id: str) -> bool:
        if sandbox_id not in self._is_descendant:
            self._is_descendant[sandbox_id] = False
            first = next(journal.read_entries(self._home.journal_of(sandbox_id)))
            parent = msgspec.json.decode(first.lines, type=SandboxRecord).parent
            self._is_descendant[sandbox_id] = bool(parent and self._descends(parent))
        return self._is_descendant[sandbox_id]

    def _read(self, path: Path) -> None:
        if not (position := self._positions.get(path.name, Position())):
            return
        for entry in journal.read_entries(path, position, only=[Kind.SANDBOX, Kind.EVENTS]):
            self._positions[path.name] = entry.end
            if entry.kind == Kind.EVENTS and self._descends(path.stem):
                for event in entry.events():
                    self.on_childs_write(event)
            elif entry.kind == Kind.EVENTS:
                self.written.update(name for e in entry.events() for name in names_written(e))
            elif msgspec.json.decode(entry.lines, type=SandboxRecord).workspace != self._workspace:
                self._positions[path.name] = None
                return
