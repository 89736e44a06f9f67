"""A REF's changes in their order, from its journals and from what a dead recorder left."""

import contextlib
import hashlib
import io
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.changes import Cause, Change, Located, Version, with_known_contents
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE
from sandtrail.model.records import CallRecord, SandboxRecord
from sandtrail.record.contents import Contents
from sandtrail.record.journal import Kind, is_being_written, read_entries
from sandtrail.record.undo_log import ROOTS, Logged, Side, UndoLog, logs_in, with_digest


class Saved:
    """The home's saved contents, and those of the logs that have been read."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._held = contextlib.ExitStack()
        self.contents = self._held.enter_context(contextlib.closing(Contents(home)))
        self._left: dict[str, Path | tuple[UndoLog, Side]] = {}

    def close(self) -> None:
        self._held.close()

    def open(self, digest: str) -> BinaryIO | None:
        if not (left := self._left.get(digest)):
            return self.contents.open(digest)
        if isinstance(left, Path):
            return left.open("rb")
        return io.BytesIO(left[0].inline(left[1]) or b"")

    def get(self, digest: str) -> bytes | None:
        with self.open(digest) or contextlib.nullcontext() as file:
            return file.read() if file else None

    def read_logs_of(self, sandboxes: list[SandboxRecord]) -> None:
        """Read what their dead recorders left, so that `open` finds those contents."""
        for sandbox in sandboxes:
            list(self.left_behind(sandbox))

    def left_behind(self, sandbox: SandboxRecord) -> Iterator[tuple[str, Change]]:
        folder = self._home.undo_of(sandbox.id)
        if not (logs := logs_in(folder)) or is_being_written(self._home.journal_of(sandbox.id)):
            return
        roots = msgspec.json.decode((folder / ROOTS).read_bytes(), type=list[str])
        for path in logs:
            log = self._held.enter_context(contextlib.closing(UndoLog(path)))
            for logged in (each for each in log.changes() if each.lies_in(roots)):
                root, change = logged.change(roots)
                change.before = self._kept(log, logged.before, logged)
                change.after = self._kept(log, logged.after, None)
                yield root, change

    def _kept(self, log: UndoLog, side: Side | None, logged: Logged | None) -> Version | None:
        """A side's version, marked as secret: only the dead recorder could have told."""
        if not side:
            return None
        file = log.file_of(logged) if logged else None
        if (inline := log.inline(side)) is None and not file:
            return side.version
        digest = hashlib.sha256(os.fsencode(file) if file else b"\0" + (inline or b"")).hexdigest()
        self._left[digest] = file or (log, side)
        return with_digest(side.version, digest, holds_secret=True)


def changes_of(
    home: Home,
    saved: Saved,
    sandboxes: list[SandboxRecord],
    is_chosen: Callable[[Cause], bool] | None = None,
) -> list[Located]:
    if sandboxes and not any(sandbox.keeps_changes for sandbox in sandboxes):
        first = sandboxes[0]
        elsewhere = f"they may be with its parent's, {first.parent}" if first.parent else None
        if first.is_self_reported:
            raise SandtrailError(f"{first.name} is self-reported, so it has no files' contents")
        raise SandtrailError(
            f"{first.name} kept no changes: {elsewhere or 'see its notes, --no-diff or --record'}"
        )
    found = [
        located
        for sandbox in sandboxes
        if sandbox.keeps_changes
        for located in _of_sandbox(home, saved, sandbox)
    ]
    found.sort(key=lambda located: located.change.time_ns)
    with_known_contents([located.change for located in found])
    if is_chosen:
        for located in found:
            located.is_chosen = any(map(is_chosen, located.change.all_causes))
    return found


def missing_from(home: Home, sandboxes: list[SandboxRecord]) -> Iterator[str]:
    """Why their changes are not all that happened."""
    for sandbox in sandboxes:
        has_a_log = (home.undo_of(sandbox.id) / ROOTS).exists()
        if not sandbox.keeps_changes and not sandbox.parent:
            yield f"{sandbox.name} kept no changes, so they are missing"
        elif sandbox.keeps_changes and sandbox.state == "crashed" and not has_a_log:
            yield f"{sandbox.name} crashed, so its last changes are missing"


def _of_sandbox(home: Home, saved: Saved, sandbox: SandboxRecord) -> Iterator[Located]:
    decoder, changes = msgspec.json.Decoder(Change), list[Change]()
    calls: dict[str, CallRecord] = {}
    # Calls hold their whole output, and are needed only to explain what a dead recorder left.
    kinds = [Kind.CHANGES, *[Kind.CALL] * bool(logs_in(home.undo_of(sandbox.id)))]
    for entry in read_entries(home.journal_of(sandbox.id), only=kinds):
        if entry.kind == Kind.CHANGES:
            changes += decoder.decode_lines(entry.lines)
        else:
            calls |= {c.id: c for c in msgspec.json.Decoder(CallRecord).decode_lines(entry.lines)}
    if changes and not changes[0].number:
        changes[:0] = _folders_made(home, sandbox)
    journaled = {change.number for change in changes}
    for root, change in saved.left_behind(sandbox):
        if change.number not in journaled:
            change.mount = None if root == sandbox.workspace else root
            change.calls = _running_at(change.time_ns, calls)
            changes.append(change)
    latest_ns = sandbox.started_ns
    for change in sorted(changes, key=lambda change: change.number >> 32):
        # The clock may have been set back, and a change without a number has no time.
        change.time_ns = latest_ns = max(latest_ns, change.time_ns)
        yield Located(change.mount or sandbox.workspace, change)


def _folders_made(home: Home, sandbox: SandboxRecord) -> Iterator[Change]:
    """The new folders of a record made from listings, which has them only as events."""
    seen = set()
    for entry in read_entries(home.journal_of(sandbox.id), only=[Kind.EVENTS]):
        for event in entry.events():
            path = (event.path or "").removeprefix(f"{WORKSPACE}/")
            if event.error or event.flags or event.access or path == (event.path or ""):
                continue
            if event.kind == "file.mkdir" and event.call and path not in seen:
                yield Change(path=path, after=Version(stat.S_IFDIR, 0), calls=[event.call])
            seen.add(path)


def _running_at(time_ns: int, calls: dict[str, CallRecord]) -> list[str]:
    """The calls that ran then, or else the last one, which may have left a process behind."""
    begun = [call for call in calls.values() if call.started_ns <= time_ns]
    running = [call for call in begun if (call.ended_ns or time_ns) >= time_ns]
    return [call.id for call in running or begun[-1:]]
