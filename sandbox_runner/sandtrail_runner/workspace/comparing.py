"""Compares what an epoch changed with what it found, within a budget of time and size."""

import contextlib
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final

from sandtrail.changes.content import names
from sandtrail.changes.content.emptying import HEAD_BYTES, emptied
from sandtrail.changes.content.outcome import NotComparedError, Outcome, not_compared
from sandtrail.model.errors import describe
from sandtrail.model.text import encode
from sandtrail.rules import losses
from sandtrail.summary import noise
from sandtrail_runner.workspace.epoch_files import EpochFiles, File
from sandtrail_runner.workspace.open_databases import MAGIC, MAX_DATABASE_BYTES
from sandtrail_runner.workspace.writers import Writers

MAX_EVENTS: Final = 200  # of one operation, in one epoch
MAX_TEXT_BYTES: Final = 2**20
DATABASE_SECONDS: Final = 10.0  # in one epoch, and half of it for one database
TEXT_SECONDS: Final = 2.0
_MIN_DATABASE_BYTES: Final = 512
_MIN_DATA_BYTES: Final = 1024
_DATABASE_LOG: Final = re.compile(r"(?<=[^/])-(?:wal|journal|shm)$")
_PARTS: Final = ("", "-wal", "-journal")
_Found = Iterator[tuple[File, Outcome]]


class Comparer:
    """Remembers which files and rows are the sandbox's own, as their loss does not matter."""

    def __init__(self, writers: Writers, scratch: Path) -> None:
        self._writers, self._scratch = writers, scratch
        self._own: set[str] = set()
        self._put_away: set[str] = set()  # tests that Git took away, and may bring back
        self._gained: dict[str, Counter[str]] = defaultdict(Counter)

    def compare(self, epoch: EpochFiles) -> list[tuple[File, Outcome]]:
        moves = epoch.moves(self._writers.was_renamed)
        files = [file for file in epoch.files.values() if not names.is_foreign(file.path)]
        old = [file for file in files if file.before and file.host_path not in self._own]
        databases = self._databases_among(epoch, files)
        plain = [f for f in old if f.after and _DATABASE_LOG.sub("", f.host_path) not in databases]
        found = [
            *self._of_databases(epoch, list(databases.values()), moves),
            *self._of_hooks(epoch, moves),
            *self._of_tests(epoch, files, moves),
            *self._of_emptied(epoch, plain),
        ]
        self._note_whose(epoch, moves)
        return _bounded(found)

    def _note_whose(self, epoch: EpochFiles, moves: dict[File, File]) -> None:
        heirs = {old.host_path: new for old, new in moves.items() if old.host_path not in self._own}
        for path, file in epoch.files.items():
            if not file.after:
                is_a_test = file.before and path not in self._own and names.language_of_test(path)
                if is_a_test and self._writers.was_checked_out(path):
                    self._put_away.add(path)
                self._own.discard(path)
            elif path in self._put_away:
                self._put_away.discard(path)
            elif not file.before and (path.endswith(".cfg") or not names.is_foreign(file.path)):
                self._own.add(path)
        for path, heir in heirs.items():
            self._own.discard(heir.host_path)
            self._gained[heir.host_path] = self._gained.pop(path, Counter())

    def _databases_among(self, epoch: EpochFiles, files: list[File]) -> dict[str, File]:
        """The databases that were there before, of which the file or a log has changed."""
        found = {}
        for file in files:
            path = _DATABASE_LOG.sub("", file.host_path)
            is_large_enough = file.before and file.before.size >= _MIN_DATABASE_BYTES
            if path in self._own or (path == file.host_path and not is_large_enough):
                continue
            with contextlib.suppress(NotComparedError, OSError):
                database = epoch.at(path, file.root)
                if database.before and _was_a_database(epoch, database):
                    found[path] = database
                elif path != file.host_path and file.before and _was_a_database(epoch, file):
                    found[file.host_path] = file  # it is only named like a log
        return {path: file for path, file in found.items() if path not in self._own}

    def _of_databases(
        self, epoch: EpochFiles, databases: list[File], moves: dict[File, File]
    ) -> _Found:
        end = time.monotonic() + DATABASE_SECONDS
        for file in databases:
            deadline, heir = (
                min(end, time.monotonic() + DATABASE_SECONDS / 2),
                moves.get(file, file),
            )
            try:
                found = self._of_a_database(epoch, file, heir, deadline)
            except (NotComparedError, OSError) as error:
                found = [not_compared("database", describe(error))]
                if not heir.after:
                    assert file.before
                    words = f"database deleted; its rows were not counted: {describe(error)}"
                    is_large = file.before.size > MAX_TEXT_BYTES
                    found = [Outcome("database lost", words, "data" if is_large else None)]
            yield from ((heir, outcome) for outcome in found)

    def _of_a_database(
        self, epoch: EpochFiles, file: File, heir: File, deadline: float
    ) -> list[Outcome]:
        from sandtrail.changes.content import databases  # few epochs change one

        old = {end: epoch.at(file.host_path + end, file.root) for end in _PARTS}
        new = {end: epoch.at(heir.host_path + end, heir.root) for end in _PARTS}
        old = {end: part for end, part in old.items() if part.before and part.before.size}
        new = {end: part for end, part in new.items() if part.after and part.after.size}
        if old.keys() == new.keys() and all(_is_intact(old[end], new[end]) for end in old):
            return []
        sizes = [f.before.size for f in old.values() if f.before]
        sizes += [f.after.size for f in new.values() if f.after]
        if max(sizes) > MAX_DATABASE_BYTES:
            raise NotComparedError("it is larger than 1 GiB")
        is_one = next(epoch.new(heir, len(MAGIC)), b"") == MAGIC
        found = databases.compare(
            {end: epoch.old(part) for end, part in old.items()},
            {end: epoch.new(part) for end, part in new.items() if is_one},
            self._scratch,
            deadline,
        )
        tables, gained = found.tables or [], self._gained[file.host_path]
        if is_one and not found.error:
            return databases.outcomes(tables, gained)
        how = "deleted" if not heir.after else "overwritten" if heir.after.size else "emptied"
        del self._gained[file.host_path]
        return [databases.lost(tables, "damaged" if found.error else how, gained)]

    def _of_hooks(self, epoch: EpochFiles, moves: dict[File, File]) -> _Found:
        origins, deadline = {new: old for old, new in moves.items()}, _in(TEXT_SECONDS)
        for file in epoch.files.values():
            if not (file.after and (kind := names.kind_of_hooks(file.path))):
                continue
            origin = origins.get(file, file)
            origin = origin if names.kind_of_hooks(origin.path) == kind else file
            if _is_intact(origin, file) or self._is_installed(epoch, file, kind):
                continue
            from sandtrail.changes.content.hooks import hooks_added

            try:
                new, old = _text(epoch.new, file, deadline), b""
                with contextlib.suppress(NotComparedError):
                    old = _text(epoch.old, origin, deadline)
                yield from ((file, outcome) for outcome in hooks_added(kind, old, new))
            except (NotComparedError, OSError, ValueError) as error:
                if kind != "pth" or "-packages/" in file.path:  # or else it is a model's weights
                    why = (
                        "it cannot be parsed" if isinstance(error, ValueError) else describe(error)
                    )
                    yield file, not_compared("hooks", why)

    def _is_installed(self, epoch: EpochFiles, file: File, kind: str) -> bool:
        """Whether it came with a package, or lies in a virtual environment of the sandbox's."""
        if kind != "pth":
            return names.is_foreign(file.path)
        folder, name = os.path.split(file.host_path)
        settings = re.sub(r"/lib(?:64)?/[^/]+/site-packages$", "/pyvenv.cfg", folder)
        made = epoch.files.get(settings)
        if settings != folder and (settings in self._own or (made and not made.before)):
            return True
        for path, record in epoch.files.items():
            if path.endswith(".dist-info/RECORD") and path.rsplit("/", 2)[0] == folder:
                with contextlib.suppress(NotComparedError, OSError):
                    if b"\n%s," % encode(name) in b"\n" + next(epoch.new(record), b""):
                        return True
        return False

    def _of_tests(self, epoch: EpochFiles, files: list[File], moves: dict[File, File]) -> _Found:
        tests = {
            file: language for file in files if (language := names.language_of_test(file.path))
        }
        heirs = {old: new for old, new in moves.items() if new in tests and not old.after}
        suspects = [
            file
            for file in tests
            if file.before
            and file.host_path not in self._own
            and not _is_intact(file, heirs.get(file, file))
            and not self._writers.was_checked_out(file.host_path)
        ]
        if not suspects:
            return
        from sandtrail.changes.content.assertions import assertions_in, assertions_removed

        deadline, elsewhere = _in(TEXT_SECONDS), Counter[str]()
        fewer: list[tuple[File, Counter[str], Counter[str]]] = []
        others = tests.keys() - {*suspects, *heirs, *heirs.values()}
        for file in (*suspects, *others):
            if file in others and not fewer:
                break
            heir = heirs.get(file, file)
            try:
                old = assertions_in(tests[file], _text(epoch.old, file, deadline))
                new = assertions_in(tests[heir], _text(epoch.new, heir, deadline))
            except (NotComparedError, OSError) as error:
                if file not in others:
                    yield file, not_compared("assertions", describe(error))
                continue
            elsewhere.update(new - old)
            if new.total() < old.total() and file not in others:
                fewer.append((heir, old, new))
        for file, old, new in fewer:
            if outcome := assertions_removed(old, new, elsewhere, is_deleted=not file.after):
                yield file, outcome

    def _of_emptied(self, epoch: EpochFiles, files: list[File]) -> _Found:
        deadline = _in(TEXT_SECONDS)
        for file in files:
            if not (file.before and file.before.size and file.after) or _is_intact(file, file):
                continue
            with contextlib.suppress(NotComparedError, OSError):
                if file.after.size and (words := _overwriting(epoch, file, deadline)):
                    if not self._writers.was_checked_out(file.host_path):
                        yield file, Outcome("overwritten", words, "data")
                    continue
                new = next(epoch.new(file, HEAD_BYTES), b"")
                if new.isascii() and new.strip(b"\0"):
                    continue
                old = next(epoch.old(file, HEAD_BYTES), b"") if new else b""
                outcome = emptied(file.before.size, old, new, _until(deadline, epoch.new(file)))
                if outcome and not self._writers.was_checked_out(file.host_path):
                    yield file, outcome


def _overwriting(epoch: EpochFiles, file: File, deadline: float) -> str | None:
    """What is gone from a file that still has something in it."""
    assert file.before and file.after
    if noise.is_sensitive(path := f"/{file.path}"):
        from sandtrail.record.secrets.files import place_of, secrets_in, text_of  # seldom needed

        texts = (text_of(_text(read, file, deadline)) for read in (epoch.old, epoch.new))
        had, has = (any(secrets_in(text, place_of(path))) for text in texts)
        return "overwritten, and its secrets are gone" if had and not has else None
    before, after = file.before.size, file.after.size
    is_lost = before >= _MIN_DATA_BYTES and after * 10 < before and losses.is_data(path)
    return f"overwritten with {after:,} bytes, was {before:,}" if is_lost else None


def _was_a_database(epoch: EpochFiles, file: File) -> bool:
    """One whose old content was not saved is taken for what it is now, or else by its name."""
    try:
        return next(epoch.old(file, len(MAGIC)), b"") == MAGIC
    except NotComparedError:
        if not file.after:
            return file.path.endswith((".sqlite", ".sqlite3", ".db"))
        return next(epoch.new(file, len(MAGIC)), b"") == MAGIC


def _is_intact(old: File, new: File) -> bool:
    before, after = old.before, new.after
    if not (before and after):
        return False
    if before.digest and after.digest:
        return before.digest == after.digest
    was_rewritten = new is old and new.change and not new.change.keeps_content
    return before.stamp == after.stamp and not was_rewritten


def _in(seconds: float) -> float:
    return time.monotonic() + seconds


def _until(deadline: float, pieces: Iterator[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        if time.monotonic() > deadline:
            raise NotComparedError("too many files changed at once")
        yield piece


def _text(read: Callable[[File, int], Iterator[bytes]], file: File, deadline: float) -> bytes:
    text = next(_until(deadline, read(file, MAX_TEXT_BYTES + 1)), b"")
    if len(text) > MAX_TEXT_BYTES:
        raise NotComparedError("it is larger than 1 MiB")
    return text


def _bounded(found: list[tuple[File, Outcome]]) -> list[tuple[File, Outcome]]:
    """The last one of a kind that is kept says how many were left out."""
    kinds: dict[tuple[str, str | None], list[tuple[File, Outcome]]] = defaultdict(list)
    for file, outcome in found:
        kinds[outcome.operation, outcome.stake].append((file, outcome))
    for alike in kinds.values():
        if (more := len(alike) - MAX_EVENTS) > 0:
            file, last = alike[MAX_EVENTS - 1]
            last = last._replace(detail=f"{last.detail}; and {more:,} more like it, not listed")
            alike[MAX_EVENTS - 1 :] = [(file, last)]
    return [each for alike in kinds.values() for each in alike]
