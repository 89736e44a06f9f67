"""Turns the guard's logs into the journal's changes, and checks that the events explain them."""

import contextlib
import os
import posixpath
import shutil
import sqlite3
import stat
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Final

import msgspec

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.model.changes import Change, Version
from sandtrail.model.errors import describe
from sandtrail.model.events import FILE_KINDS
from sandtrail.model.text import decode, encode, has_undecodable_bytes, storable
from sandtrail.options.checks import parse_size
from sandtrail.record.contents import Contents
from sandtrail.record.redaction import Redactor
from sandtrail.record.undo_log import (
    ROOTS,
    WHY_NOT_SAVED,
    Content,
    Logged,
    UndoLog,
    logs_in,
    remove_the_files_of,
)
from sandtrail.summary import noise
from sandtrail_runner.backends.backend import Backend, Launch
from sandtrail_runner.host.rights import acting_as
from sandtrail_runner.recording.writer import RecordWriter
from sandtrail_runner.workspace.places import Places
from sandtrail_runner.workspace.saving import Saver
from sandtrail_runner.workspace.writers import Writer, Writers

if TYPE_CHECKING:  # a command that changes nothing has no time to spare for it
    from sandtrail_runner.workspace.content_events import ContentEvents

_SETTLE_ATTEMPTS: Final = 50
_SETTLE_SECONDS: Final = 0.01
_Found = list[tuple[Logged, str, Change]]


class Tracker:
    """Reads each finished epoch's undo log, and names the calls that made each change."""

    def __init__(
        self, launch: Launch, places: Places, writers: Writers, redactor: Redactor
    ) -> None:
        home, budget = launch.home, parse_size(launch.config.undo_size, "undo_size")
        self._launch, self._places, self._writers = launch, places, writers
        self._redactor = redactor
        self._saver = Saver(Contents(home), redactor, launch.options.caller, budget)
        self._content_events: ContentEvents | None = None
        self._next_epoch = 1  # the first whose log has not been read
        self.is_its_own: Callable[[str], bool] = lambda host_path: True  # a pod shares one log
        self.folder = home.undo_of(launch.sandbox_id)
        with home.owner.acting():
            self.folder.mkdir(mode=0o700, parents=True)
            (self.folder / ROOTS).write_bytes(msgspec.json.encode(places.roots))

    @property
    def room(self) -> int:
        return max(0, self._saver.room)

    def note_a_path(self, name: str) -> None:
        """Note a path that an event has named, in case it holds credentials."""
        if name.startswith(self._places.prefixes) and noise.is_sensitive(name):
            folder, own_name = os.path.split(self._places.on_the_host(name) or "")
            self._saver.note_credentials(Place(folder, encode(own_name)))

    def take_logs(self, current: int, backend: Backend, writer: RecordWriter) -> None:
        """Journal the logs of the epochs before `current`."""
        backend.catch_up()
        self._launch.processes.flush()
        for epoch in range(self._next_epoch, current):
            if (path := self.folder / f"{epoch}.log").exists():
                self._take(path, backend, writer)
        self._next_epoch, still_open = current, []
        if (path := self.folder / f"{current}.log").exists():
            with contextlib.closing(UndoLog(path)) as log:
                still_open = [*filter(self.is_its_own, map(decode, log.still_open()))]
        self._writers.next_epoch(still_open)
        if self._launch.options.recorded and (still_open or self._content_events):
            self._contents().next_epoch(still_open)
        writer.flush()

    def clean_up(self, *, has_a_journal: bool) -> None:
        if not has_a_journal:
            shutil.rmtree(self.folder, ignore_errors=True)
        elif not logs_in(self.folder):
            (self.folder / ROOTS).unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # a restore has left its record there
                self.folder.rmdir()

    def _take(self, path: Path, backend: Backend, writer: RecordWriter) -> None:
        with contextlib.closing(UndoLog(path)) as log:
            own = (each for each in log.changes() if self.is_its_own(decode(each.host_path)))
            found = [(logged, *logged.change(self._places.roots)) for logged in own]
            try:
                if found:
                    self._saver.save(log, found)
                is_saved = True
            except (sqlite3.Error, OSError) as error:
                self._launch.note(
                    f"some changes are kept for `restore`, but not for `diff`: {describe(error)}"
                )
                is_saved = False
            self._explain(found, backend)
            self._note_what_was_not_saved(found)
            for _, root, change in found:
                change.mount = None if root == self._launch.options.workspace else root
            others = self._of_other_names(found) if is_saved else []
            if found and self._launch.options.recorded:
                self._compare(log, found, others)
        if not is_saved:
            return  # they are read from the log once the sandbox has ended
        writer.write_changes([c for _, _, c in found] + [change for _, change in others])
        path.unlink()
        remove_the_files_of(path)

    def _contents(self) -> "ContentEvents":
        from sandtrail_runner.workspace.content_events import ContentEvents

        self._content_events = self._content_events or ContentEvents(
            self._launch, self._places, self._writers, self._redactor, self.folder
        )
        return self._content_events

    def _compare(self, log: UndoLog, found: _Found, others: list[tuple[Place, Change]]) -> None:
        try:
            self._launch.processes.events += self._contents().of(log, found, others)
        except Exception as error:  # no content may cost the record, or the undo
            reason = f"the contents of changed files were not compared: {error!r}"
            self._launch.processes.gap("blind_spot", reason, ("content.change",))
        self._launch.processes.flush()

    def _explain(self, found: _Found, backend: Backend) -> None:
        processes, restoring = self._launch.processes, self._launch.restoring
        waiting = [(logged, change) for logged, _, change in found if _has_an_event(change)]
        for _ in range(_SETTLE_ATTEMPTS):  # a syscall may have had its effect, and not returned
            waiting = [(logged, c) for logged, c in waiting if not self._writers_of(logged)]
            if not (waiting and processes.has_workload):
                break
            time.sleep(_SETTLE_SECONDS)
            backend.catch_up()
            processes.flush()
        unexplained = []
        for logged, _, change in found:
            writers = self._writers_of(logged)
            if not writers and restoring:  # its processes came with their open files
                writers = [Writer((restoring.call.id, None, None), None)] * (
                    logged.was_open or logged.number >> 32 == 1
                )
            if not writers and _has_an_event(change):
                unexplained.append(self._redactor.name(storable(change.name)))
            change.causes = list(dict.fromkeys(w.cause for w in writers)) or (
                [] if _has_an_event(change) else self._writers.running
            )
            change.calls = list(dict.fromkeys(cause[0] for cause in change.causes))
            programs = (posixpath.basename(w.exe) for w in writers if w.exe)
            change.programs = list(dict.fromkeys(programs))
        if unexplained:
            reason = f"no event explains the change to {_and_more(unexplained)}"
            processes.gap("unexplained_change", reason, FILE_KINDS)
            processes.flush()

    def _writers_of(self, logged: Logged) -> list[Writer]:
        return self._writers.of(decode(logged.host_path), was_open=logged.was_open)

    def _note_what_was_not_saved(self, found: _Found) -> None:
        for content in (Content.OVER_BUDGET, Content.UNREADABLE, Content.NO_SPACE):
            lost = [c.name for old, _, c in found if old.before and old.before.content == content]
            if lost:
                why = WHY_NOT_SAVED[content]
                self._launch.note(f"`restore` cannot bring back {_and_more(lost)}: {why}")

    def _of_other_names(self, found: _Found) -> list[tuple[Place, Change]]:
        """A file with hard links has changed under all of its names."""
        shared: dict[tuple[str, int], list[Change]] = defaultdict(list)
        for _, root, change in found:
            before, after = change.before, change.after
            is_in_place = before and after and before.inode == after.inode
            if before and is_in_place and before.stamp and before.links > 1:
                shared[root, before.inode].append(change)
        last = {Place(root, change.raw_path): change for _, root, change in found}
        others, tree = [], HostTree()
        for root in {root for root, _ in shared}:
            with acting_as(self._launch.options.caller):
                names = [(p, n) for p, n in tree.walk(Place(root, b"")) if (root, n) in shared]
                now = {place: tree.status(place) for place, _ in names}
            for place, inode in names:
                status, own, changes = now[place], last.get(place), shared[root, inode]
                if status and (other := _catching_up(place, Version.of(status), own, changes)):
                    self._saver.hide_a_secret_name(other)
                    others.append((place, other))
        return others


def _catching_up(
    place: Place, now: Version, own: Change | None, changes: list[Change]
) -> Change | None:
    """`changes` were made under the file's other names, and `own` is the last to this one."""
    before, after = own.after if own else changes[0].before, changes[-1].after
    if not (before and after and before.inode == now.inode and after.stamp == now.stamp):
        return None
    if (before.stamp, before.mode) == (after.stamp, after.mode):
        return None
    path = decode(place.path)
    return msgspec.structs.replace(
        changes[-1], path=storable(path), escaped=has_undecodable_bytes(path), before=before,
        secret_path=None, keeps_content=all(change.keeps_content for change in changes),
    )  # fmt: skip


def _has_an_event(change: Change) -> bool:
    """Whether an event must explain it. None does for a file's times, or for a socket."""
    before, after = change.before, change.after
    if not (before and after):
        return not (after and stat.S_ISSOCK(after.mode))
    differs = before.digest and after.digest and before.digest != after.digest
    outlines = {(version.mode, version.inode, version.size) for version in (before, after)}
    return bool(differs) or len(outlines) > 1


def _and_more(names: list[str]) -> str:
    return names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
