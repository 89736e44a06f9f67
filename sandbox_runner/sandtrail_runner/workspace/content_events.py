"""Makes the `content.change` events of an epoch, and gives its changes the same words."""

import time
from pathlib import Path
from typing import Final

from sandtrail.changes.content.outcome import Outcome
from sandtrail.changes.host_tree import Place
from sandtrail.model.changes import Change
from sandtrail.model.events import Event
from sandtrail.model.text import encode, well_formed
from sandtrail.record.redaction import Redactor
from sandtrail.record.undo_log import Logged, UndoLog
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.workspace.comparing import Comparer
from sandtrail_runner.workspace.epoch_files import EpochFiles, File
from sandtrail_runner.workspace.open_databases import OpenDatabases
from sandtrail_runner.workspace.places import Places
from sandtrail_runner.workspace.writers import Writers

_MAX_CHARS: Final = 300
_OF_DATABASES: Final = ("table ", "column ", "database ")


class ContentEvents:
    def __init__(
        self, launch: Launch, places: Places, writers: Writers, redactor: Redactor, scratch: Path
    ) -> None:
        self._caller, self._places, self._writers = launch.options.caller, places, writers
        self._redactor, self._comparer = redactor, Comparer(writers, scratch)
        self._open = OpenDatabases(scratch, self._caller)

    def next_epoch(self, still_open: list[str]) -> None:
        places = (
            Place(root, encode(path[len(root) + 1 :]))
            for path in still_open
            for root in self._places.roots
            if path.startswith(f"{root}/")
        )
        self._open.keep(list(places))

    def of(
        self,
        log: UndoLog,
        found: list[tuple[Logged, str, Change]],
        others: list[tuple[Place, Change]],
    ) -> list[Event]:
        """`others` are the changes to the other names of files with hard links."""
        epoch = EpochFiles(log, found, self._caller, self._open.copies)
        for place, change in others:
            epoch.add(str(place), place.root, change)
        return [self._event(epoch, *each) for each in self._comparer.compare(epoch)]

    def _event(self, epoch: EpochFiles, file: File, outcome: Outcome) -> Event:
        detail, is_a_database = self._fit(outcome.detail), outcome.detail.startswith(_OF_DATABASES)
        event = Event(
            "content.change", time.time_ns(), path=self._places.names_of(file.host_path)[0],
            operation=outcome.operation, target=outcome.target and self._fit(outcome.target),
            detail=detail, stake=outcome.stake, dialect="sqlite" if is_a_database else None,
        )  # fmt: skip
        # A database's readers open it for writing too, but only a writer makes a journal.
        paths = [file.host_path + end for end in ("-journal", "", "-wal")]
        paths = paths if is_a_database else [file.host_path]
        changes = [f.change for path in paths if (f := epoch.files.get(path)) and f.change]
        change = file.change or changes[-1]
        change.details = [*change.details, detail]
        if outcome.operation == "database lost":
            paths = paths[1:]
        if file.after and file.after.links > 1:  # it may have been written under another name
            inode = file.after.inode
            paths += [p for p, f in epoch.files.items() if f.after and f.after.inode == inode]
        writes = filter(None, map(self._writers.last_write, paths))
        if write := next((w for w in writes if _cause_of(w) in change.all_causes), None):
            for name in ("process", "pid", "ppid", "uid", "exe", "attribution", "routine"):
                setattr(event, name, getattr(write, name))
            event.call, event.trace_id, event.span_id = _cause_of(write)
        elif change.all_causes:  # it has had the file open since an earlier call
            writers = [w for path in paths for w in self._writers.of(path, was_open=True)]
            event.call, event.trace_id, event.span_id = cause = change.all_causes[-1]
            event.exe = next((writer.exe for writer in writers if writer.cause == cause), None)
            event.attribution = "window"
        return event

    def _fit(self, text: str) -> str:
        return self._redactor.head(well_formed(text), _MAX_CHARS)


def _cause_of(event: Event) -> tuple[str | None, str | None, str | None]:
    return event.call, event.trace_id, event.span_id
