"""Who wrote each path, according to the events."""

import os
from typing import NamedTuple

from sandtrail.model.changes import Cause
from sandtrail.model.events import Event
from sandtrail.model.text import storable
from sandtrail.record.redaction import Redactor
from sandtrail_runner.workspace.places import Places


class Writer(NamedTuple):
    cause: Cause
    exe: str | None


_Table = dict[str, dict[Writer, None]]


class Writers:
    def __init__(self, places: Places, redactor: Redactor) -> None:
        self._places, self._redactor = places, redactor
        self._recent: _Table = {}  # in this epoch
        self._previous: _Table = {}  # an event can be read before the epoch of its change begins
        self._of_open_files: dict[str, list[Writer]] = {}  # by host path
        self._cells: set[str] = set()
        self._cell: Cause | None = None
        self.running: list[Cause] = []  # for a change that has no event

    def __len__(self) -> int:
        return len(self._recent)

    def see(self, event: Event) -> None:
        """Note the writer of a file event that succeeded and is not a read."""
        names = [event.path or ""]
        if event.kind == "file.rename":  # with a slash, a name stands for all that it holds
            names = [name + end for name in (names[0], event.target or "") for end in ("", "/")]
        for name in names:
            if event.call and name.startswith(self._places.prefixes):
                writer = Writer((event.call, event.trace_id, event.span_id), event.exe)
                self._recent.setdefault(name, {})[writer] = None

    def begin_a_cell(self, cause: Cause) -> None:
        self._cells.add(cause[0])
        self._cell = cause

    def of(self, host_path: str, *, was_open: bool = False) -> list[Writer]:
        holders = self._of_open_files.get(host_path, []) if was_open else []
        if self._cell:  # a kernel keeps its files open from one cell to the next
            holders = [
                w._replace(cause=self._cell) if w.cause[0] in self._cells else w for w in holders
            ]
        names = self.names_of(host_path)
        found = [*holders, *_look_up(self._recent, names)]
        if not found:
            found = _look_up(self._previous, names) or self._of_open_files.get(host_path, [])
        return list(dict.fromkeys(found))

    def names_of(self, host_path: str) -> list[str]:
        return [self._redactor.name(storable(name)) for name in self._places.names_of(host_path)]

    def next_epoch(self, still_open: list[str]) -> None:
        # One that the host has renamed is known only by its old name.
        moved = [
            w for path, ws in self._of_open_files.items() if path not in still_open for w in ws
        ]
        self._of_open_files = {path: self.of(path, was_open=True) or moved for path in still_open}
        self._previous, self._recent = self._recent, {}


def _look_up(table: _Table, names: list[str]) -> list[Writer]:
    found: list[Writer] = []
    for name in names:
        found += table.get(name, ())
        while len(name) > 1:
            name = os.path.dirname(name)
            found += table.get(f"{name}/", ())
    return found
