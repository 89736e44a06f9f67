"""Keeps what changes in the workspace, and checks that the events explain it."""

import posixpath
import sqlite3
import time
from pathlib import Path, PurePosixPath
from typing import Final

import msgspec

from sandtrail.changes.contents import Contents
from sandtrail.changes.model import Change, Version
from sandtrail.events import FILE_KINDS, WORKSPACE, Event
from sandtrail.redaction import Redactor
from sandtrail.settings.options import is_within
from sandtrail.text import decode, encode, has_undecodable_bytes, storable
from sandtrail_runner.backends.backend import Backend, Launch
from sandtrail_runner.changes.neighbours import Neighbours, names_written
from sandtrail_runner.changes.workspace_listing import (
    Difference,
    Entry,
    TooLargeError,
    WorkspaceListing,
)
from sandtrail_runner.record_writer import RecordWriter

_SETTLE_ATTEMPTS: Final = 5
_SETTLE_SECONDS: Final = 0.01
_NEIGHBOUR_ATTEMPTS: Final = 8
_NEIGHBOUR_SECONDS: Final = 0.1
_MANY_NAMES: Final = 5000  # from here on, files that came and went are forgotten
_Writers = dict[tuple[str | None, str | None], None]  # calls and programs, in order


class Witness:
    def __init__(
        self, launch: Launch, backend: Backend, redactor: Redactor, *, is_for_one_call: bool
    ) -> None:
        self._is_fresh = is_for_one_call  # which follows the first look at once
        self.callers_files: set[int] = set()  # by inode: where clients' own output goes
        self._launch = launch
        self._backend = backend
        self._redactor = redactor
        self._writer: RecordWriter | None = None
        self._recent: dict[str, _Writers] = {}  # since the last look
        self._earlier: dict[str, _Writers] = {}  # a call that lives on may have the file open
        self._cells: set[str | None] = set()
        self._looked_at_event = 0
        self._was_busy = self._is_explaining = False
        options, home = launch.options, launch.home
        # Other names under which the sandbox can write to the workspace.
        self._places = [(WORKSPACE, options.workspace)] + [
            (mount.destination, mount.source)
            for mount in options.mounts
            if is_within(mount.source, options.workspace)
            or is_within(options.workspace, mount.source)
        ]
        self._neighbours = Neighbours(home, launch.sandbox_id, options.workspace)
        self._neighbours.on_childs_write = self._note_write
        self._prefixes = tuple(place for place, _ in self._places)
        self._listing: WorkspaceListing | None = None
        try:
            self._contents = Contents(home)
            left_out = [home.path, *map(Path, options.hidden)]
            self._listing = WorkspaceListing(
                options.workspace, self._contents, left_out, home.fingerprint_key(), options.caller
            )
        except sqlite3.Error as error:
            self._give_up(error)
        self._look()

    def attach(self, writer: RecordWriter) -> None:
        self._writer, writer.on_write = writer, self._note_write

    @property
    def is_looking(self) -> bool:
        return self._listing is not None

    def _note_write(self, event: Event) -> None:
        if event.attribution == "window":
            self._cells.add(event.call)
        path = event.path or ""
        if not (self._listing and (event.target or path.startswith(self._prefixes))):
            return
        names = names_written(event)
        if len(self._recent) > _MANY_NAMES and self._ends_a_passing_file(event, path):
            del self._recent[path]
            names = [event.target] if event.target else []
        for name in names:
            if name.startswith(self._prefixes):
                self._recent.setdefault(name, {})[event.call, event.exe] = None

    def _ends_a_passing_file(self, event: Event, path: str) -> bool:
        """One that no look has seen, so that no difference will need its name."""
        assert self._listing
        is_gone = event.kind == "file.delete" or (
            event.kind == "file.rename" and not (event.operation or event.directory)
        )
        return (
            is_gone
            and not (self._is_explaining or event.flags)
            and path in self._recent
            and path.startswith(f"{WORKSPACE}/")
            and encode(path.removeprefix(f"{WORKSPACE}/")) not in self._listing
        )

    def before_a_call(self) -> None:
        if self._backend.shares_files and not self._is_fresh:
            self.look()
        self._is_fresh = False

    def after_a_call(self) -> None:
        if self._backend.shares_files:
            self.look()

    def before_copies_return(self) -> None:
        if not self._backend.shares_files:
            self._look()  # all that has changed so far is the host's doing

    def finish(self) -> None:
        if self._may_have_written() or not self._backend.shares_files:
            self.look()
        if self._listing:
            try:
                self._listing.save()
            except sqlite3.Error as error:
                self._give_up(error)

    def look(self) -> None:
        assert self._writer
        processes, differences = self._launch.processes, self._look()
        self._is_explaining = True
        self._take_events()
        if self._writer.sandbox.children:
            self._neighbours.catch_up()
        if self._may_have_written() or not self._backend.shares_files:
            # A call may have had its effect, and not yet returned.
            for _ in range(_SETTLE_ATTEMPTS):
                if not self._is_busy() or all(map(self._writers_of, differences)):
                    break
                time.sleep(_SETTLE_SECONDS)
                self._take_events()
            self._record(differences)
            processes.hand_over()
        living: set[str | None] = {
            process.call.id for process in processes.by_pid.values() if process.call
        }
        known = (self._earlier | self._recent).items()
        if any(process.is_idle for process in processes.by_pid.values()):
            living |= self._cells  # their kernel lives on, and may have their files open
        self._earlier = {name: by for name, by in known if any(call in living for call, _ in by)}
        self._recent, self._is_explaining = {}, False
        self._was_busy, self._looked_at_event = self._is_busy(), self._writer.sandbox.events

    def _take_events(self) -> None:
        self._backend.catch_up()
        self._launch.processes.hand_over()

    def _is_busy(self) -> bool:
        return any(p.call and not p.is_idle for p in self._launch.processes.by_pid.values())

    def _may_have_written(self) -> bool:
        assert self._writer
        sandbox = self._writer.sandbox
        return self._was_busy or sandbox.events > self._looked_at_event or bool(sandbox.children)

    def _look(self) -> list[Difference]:
        try:
            return self._listing.look() if self._listing else []
        except (TooLargeError, sqlite3.Error, OSError) as error:
            self._give_up(error)
            return []

    def _give_up(self, error: Exception) -> None:
        self._listing = None
        self._launch.note(f"the workspace's changes are not kept for `diff` and `restore`: {error}")
        if self._writer:
            self._writer.sandbox.keeps_changes = False

    def _writers_of(self, difference: Difference) -> _Writers:
        if usual := self._recent.get(f"{WORKSPACE}/{decode(difference.path)}"):
            return usual
        names, tables = self._names_of(difference), (self._recent, self._earlier)
        return next((table[name] for table in tables for name in names if name in table), {})

    def _without_the_neighbours(self, differences: list[Difference]) -> list[Difference]:
        for _ in range(_NEIGHBOUR_ATTEMPTS):
            if not differences or not self._neighbours.catch_up():
                break
            written = self._neighbours.written
            differences = [d for d in differences if written.isdisjoint(self._names_of(d))]
            if not all(map(self._writers_of, differences)):  # their journals lag a little
                time.sleep(_NEIGHBOUR_SECONDS)
            else:
                break
        return differences

    def _names_of(self, difference: Difference) -> list[str]:
        """What an event would call the file, and then the folders above it."""
        on_host = f"{self._launch.options.workspace}/{decode(difference.path)}"
        names = [
            self._redactor.name(storable(place + on_host[len(source) :]))
            for place, source in self._places
            if is_within(on_host, source)
        ]
        folders = [f"{folder}/" for name in names for folder in PurePosixPath(name).parents]
        return [*names, *folders]

    def _record(self, differences: list[Difference]) -> None:
        assert self._writer
        writers = [self._writers_of(difference) for difference in differences]
        # A file with several names changes under all of them.
        by_inode = {
            d.after.inode: found
            for d, found in zip(differences, writers, strict=True)
            if d.after and found
        }
        changes, doubtful = [], []
        for difference, found in zip(differences, writers, strict=True):
            inode = difference.after.inode if difference.after else 0
            if own := found or by_inode.get(inode):
                changes.append(self._change(difference, own))
            elif inode not in self.callers_files:
                doubtful.append(difference)
        changes += (
            self._change(d, self._writers_of(d)) for d in self._without_the_neighbours(doubtful)
        )
        self._writer.write_changes(changes)
        if unexplained := [change.path for change in changes if not change.calls]:
            more = f" and {len(unexplained) - 1:,} more" * (len(unexplained) > 1)
            reason = f"no event explains the change to {unexplained[0]}{more} (was it the host's?)"
            self._launch.processes.gap(None, time.time_ns(), reason, FILE_KINDS)

    def _change(self, difference: Difference, writers: _Writers) -> Change:
        path = decode(difference.path)
        shown = self._redactor.name(path)
        before, after = (self._version(entry, shown != path) for entry in difference[1:])
        return Change(
            path=storable(shown),
            escaped=has_undecodable_bytes(shown),
            before=before,
            after=after,
            calls=list(dict.fromkeys(call for call, _ in writers if call)),
            programs=list(dict.fromkeys(posixpath.basename(exe or "?") for _, exe in writers)),
        )

    def _version(self, entry: Entry | None, has_secret_name: bool) -> Version | None:
        if entry is None:
            return None
        version, redactor = entry.version(), self._redactor
        if has_secret_name:
            return msgspec.structs.replace(version, withheld="its name holds a secret")
        if redactor.has_own_secrets and version.digest and not version.withheld:
            content = self._contents.get(version.digest) or b""
            return msgspec.structs.replace(
                version, holds_secret=redactor.holds_own_secret(decode(content))
            )
        return version
