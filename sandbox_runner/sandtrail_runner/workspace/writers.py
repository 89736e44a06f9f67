"""Who wrote each path, according to the events."""

import functools
import itertools
import os
from typing import Final, NamedTuple

from sandtrail.model.changes import Cause
from sandtrail.model.events import Event
from sandtrail.model.text import storable
from sandtrail.record.redaction import Redactor
from sandtrail_runner.workspace.places import Places


class Writer(NamedTuple):
    cause: Cause
    exe: str | None


_Table = dict[str, dict[Writer, Event]]  # with each one's latest event
_GIT_EDITS: Final = {"rm", "mv", "apply", "clean"}  # which do more than bring a commit's files
_GIT_OPTIONS_WITH_A_VALUE: Final = {"-C", "-c", "--git-dir", "--work-tree"}
_MAX_EDITING_GITS: Final = 10_000


class Writers:
    def __init__(self, places: Places, redactor: Redactor) -> None:
        self._places, self._redactor = places, redactor
        self._recent: _Table = {}  # in this epoch
        self._previous: _Table = {}  # an event can be read before the epoch of its change begins
        self._of_open_files: dict[str, list[Writer]] = {}  # by host path
        self._editing_gits: dict[str | None, None] = {}  # by process
        self._kernels: dict[str, str] = {}  # by the call of each cell
        self._latest_cells: dict[str, Cause] = {}  # by kernel
        self.running: list[Cause] = []  # for a change that has no event

    def __len__(self) -> int:
        return len(self._recent)

    def see(self, event: Event) -> None:
        """Note the writer of a file event that succeeded and is not a read."""
        if not event.kind.startswith("file."):
            if event.argv and _is_git(event.exe) and _subcommand(event.argv) in _GIT_EDITS:
                self._editing_gits[event.process] = None
                if len(self._editing_gits) > _MAX_EDITING_GITS:
                    del self._editing_gits[next(iter(self._editing_gits))]
            return
        if event.kind != "file.rename":
            self._note(event.path or "", event)
            return
        for name in (event.path or "", event.target or ""):
            self._note(name, event)
            self._note(f"{name}/", event)  # with a slash, a name stands for all that it holds

    def _note(self, name: str, event: Event) -> None:
        if event.call and name.startswith(self._places.prefixes):
            writer = _writer(event.call, event.trace_id, event.span_id, event.exe)
            if (events := self._recent.get(name)) is None:
                self._recent[name] = {writer: event}
            elif _alters_content(event) or writer not in events:
                events[writer] = event

    def begin_a_cell(self, cause: Cause, kernel: str) -> None:
        self._kernels[cause[0]], self._latest_cells[kernel] = kernel, cause

    def of(self, host_path: str, *, was_open: bool = False) -> list[Writer]:
        holders = self._of_open_files.get(host_path, []) if was_open else []
        if self._kernels:  # a kernel keeps its files open from one cell to the next
            cells, kernels = self._latest_cells, self._kernels
            holders = [
                w._replace(cause=cells.get(kernels.get(w.cause[0], ""), w.cause)) for w in holders
            ]
        names = self.names_of(host_path)
        found = [*holders, *_look_up(self._recent, names)]
        if not found:
            found = _look_up(self._previous, names) or self._of_open_files.get(host_path, [])
        return list(dict.fromkeys(found))

    def evidence_for(self, host_path: str) -> int:
        """2 if it was written or held open in this epoch, 1 if written in the last, or else 0."""
        names = self.names_of(host_path)
        if _entries(self._recent, names) or self._of_open_files.get(host_path):
            return 2
        return bool(_entries(self._previous, names))

    def last_write(self, host_path: str) -> Event | None:
        """The latest event that may have changed its content."""
        return max(self._events_of(host_path), key=lambda event: event.seq, default=None)

    def was_renamed(self, host_path: str) -> bool:
        """Whether a rename took it away or brought it, by itself or with its folder."""
        return any(event.kind == "file.rename" for event in self._events_of(host_path))

    def was_checked_out(self, host_path: str) -> bool:
        """Whether Git wrote it last, as `checkout`, `stash` or `merge` does."""
        event = self.last_write(host_path)
        return bool(event and _is_git(event.exe) and event.process not in self._editing_gits)

    def _events_of(self, host_path: str) -> list[Event]:
        names = self.names_of(host_path)
        found = _entries(self._recent, names) or _entries(self._previous, names)
        return [event for events in found for event in events.values() if _alters_content(event)]

    def names_of(self, host_path: str) -> list[str]:
        return [self._redactor.name(storable(name)) for name in self._places.names_of(host_path)]

    def next_epoch(self, still_open: list[str]) -> None:
        # One that the host has renamed is known only by its old name.
        moved = [
            w for path, ws in self._of_open_files.items() if path not in still_open for w in ws
        ]
        self._of_open_files = {path: self.of(path, was_open=True) or moved for path in still_open}
        self._previous, self._recent = self._recent, {}


@functools.lru_cache(256)
def _writer(call: str, trace_id: str | None, span_id: str | None, exe: str | None) -> Writer:
    return Writer((call, trace_id, span_id), exe)


def _look_up(table: _Table, names: list[str]) -> list[Writer]:
    return [writer for writers in _entries(table, names) for writer in writers]


def _entries(table: _Table, names: list[str]) -> list[dict[Writer, Event]]:
    found = []
    for name in names:
        found.append(table.get(name))
        while len(name) > 1:
            name = os.path.dirname(name)
            found.append(table.get(f"{name}/"))
    return list(filter(None, found))


def _alters_content(event: Event) -> bool:
    return event.kind not in ("file.chmod", "file.chown")


def _is_git(exe: str | None) -> bool:
    return (exe or "").endswith("/git")


def _subcommand(argv: list[str]) -> str | None:
    words = itertools.pairwise(argv)
    return next(
        (w for last, w in words if w[:1] != "-" and last not in _GIT_OPTIONS_WITH_A_VALUE), None
    )
