"""`touched`: asks the events, and then all else that could know a file by another name."""

import contextlib
import dataclasses
import functools
import itertools
import os
import stat
from collections.abc import Iterator
from typing import Any, Final

from sandtrail.changes.selection import Saved
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.records import SandboxRecord
from sandtrail.summary.touched import Subject, Verdict, host_paths_of, judge, on_the_host
from sandtrail_collector.investigation.changes import Changes
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Services

_MAX_LOOKED_AT: Final = 100_000  # files on the host, for one question
_MAX_REASONS: Final = 20
_NAMES_IT: Final = """arrayExists(
    p -> startsWith(path, p) OR startsWith(via, p) OR startsWith(target, p),
    {paths:Array(String)})"""
# Wider than the real test, which `judge` makes.
_CANDIDATES: Final = (
    f"kind NOT LIKE 'file.%' OR kind = 'file.rename' OR notEmpty(flags) OR {_NAMES_IT}"
)
_IN_SCOPE: Final = """sandbox_id IN {ids:Array(String)} AND error IS NULL
                      AND ({trace:String} = '' OR trace_id = {trace:String})"""
_Inode = tuple[int, int]
_Clue = tuple[bool, str]  # whether it is sure, and what it is


def touched(services: Services, scope: Scope, text: str) -> Verdict:
    if not text.strip() or "\0" in text:
        raise SandtrailError("give a path or a host to ask about")
    return _Question(services, scope, text).answer()


class _Question:
    """One subject, with what the host's files say of it. Those count only for its own records."""

    def __init__(self, services: Services, scope: Scope, text: str) -> None:
        self._services, self._scope, self._database = services, scope, services.synced()
        self._local = [s for s in scope.sandboxes if s.host == services.host]
        spelled = host_paths_of(text, self._local) | ({text} if text[0] == "/" else set())
        real = {os.path.realpath(path) for path in spelled}
        self._on_host = host_paths_of(text, scope.sandboxes) | spelled | real
        subject = Subject.parse(text, scope.sandboxes, real - spelled)
        if scope.trace_id and (links := self._links_to(subject)):
            subject = Subject.parse(text, scope.sandboxes, [*(real - spelled), *links])
        modes = [status.st_mode for status in map(_status, real) if status]
        is_data = bool(modes) and all(stat.S_ISREG(mode) and not mode & 0o111 for mode in modes)
        self._subject = dataclasses.replace(
            subject,
            may_be_a_file=subject.may_be_a_file or bool(modes),
            may_be_a_program=not is_data or not self._is_unchanged(real),
        )

    def answer(self) -> Verdict:
        scope, subject = self._scope, self._subject
        events = self._database.queries.events_where(
            scope, _CANDIDATES, paths=sorted(subject.paths)
        )
        verdict = judge(subject, scope.sandboxes, events)
        if any(map(subject.kinds_that_could_name_it, scope.sandboxes)):
            verdict.doubts += scope.doubts
        if not verdict.matches:
            found = [*self._in_the_diff(), *self._as_a_stream(), *self._by_other_names()]
            found += self._open_from_before()
            verdict.reasons = [why for is_sure, why in found if is_sure][:_MAX_REASONS]
            verdict.matches = sum(is_sure for is_sure, _ in found)
            verdict.doubts += [why for is_sure, why in found if not is_sure][:_MAX_REASONS]
        verdict.answer = "yes" if verdict.matches else "unknown" if verdict.doubts else "no"
        return verdict

    def _is_unchanged(self, paths: set[str]) -> bool:
        """Whether the host's files are as they were when the sandboxes started."""
        started = min((sandbox.started_ns for sandbox in self._scope.sandboxes), default=0)
        return all(status.st_ctime_ns < started for status in map(_status, paths) if status)

    def _covers(self, host_path: str) -> bool:
        return any(is_within(host_path, path) for path in self._on_host)

    def _links_to(self, subject: Subject) -> list[str]:
        """The other names that calls outside this trace gave it."""
        sql = f"""SELECT DISTINCT path, target FROM events WHERE sandbox_id IN {{ids:Array(String)}}
                  AND kind = 'file.link' AND error IS NULL AND {_NAMES_IT} LIMIT 1000"""
        pairs = [
            set(row.values()) - {None} for row in self._select(sql, paths=sorted(subject.paths))
        ]
        is_it = [
            {name for name in pair if any(is_within(name, p) for p in subject.paths)}
            for pair in pairs
        ]
        return [name for pair, own in zip(pairs, is_it, strict=True) if own for name in pair - own]

    @functools.cached_property
    def _files(self) -> dict[_Inode, os.stat_result] | None:
        """The files that it is or holds, by their identity. None if there are too many."""
        walks = (os.walk(path) for path in self._on_host if self._local)
        below = (
            f"{folder}/{name}" for walk in walks for folder, _, names in walk for name in names
        )
        paths = list(itertools.islice(itertools.chain(self._on_host, below), _MAX_LOOKED_AT))
        statuses = (
            status for status in map(_status, paths) if status and stat.S_ISREG(status.st_mode)
        )
        return {(s.st_dev, s.st_ino): s for s in statuses} if len(paths) < _MAX_LOOKED_AT else None

    def _has_inode(self, inode: int) -> bool:
        """A change does not name its device, so that is taken to be the same."""
        devices = {status.st_dev for status in map(_status, self._on_host) if status}
        return any((device, inode) in (self._files or ()) for device in devices)

    def _in_the_diff(self) -> Iterator[_Clue]:
        if not any(sandbox.keeps_changes for sandbox in self._scope.sandboxes):
            return
        changes = Changes(self._services, self._scope)
        try:
            with contextlib.closing(Saved(self._services.home)) as saved:
                found = changes.read(saved, changes.chooser(None))
        except SandtrailError as error:
            if self._subject.may_be_a_file:
                yield False, f"the diff cannot be read: {error}"
            return
        for located in (located for located in found if located.is_chosen):
            change, before = located.change, located.change.before
            if self._covers(os.path.normpath(f"{located.root}/{change.path}")):
                yield True, f"the diff has a change to {change.name}"
            elif before and before.links > 1 and self._has_inode(before.inode):
                yield True, f"the diff has a change to {change.name}, which was a hard link to it"

    def _as_a_stream(self) -> Iterator[_Clue]:
        sql = """SELECT DISTINCT stream, file FROM calls
                 ARRAY JOIN mapKeys(redirected) AS stream, mapValues(redirected) AS file
                 WHERE sandbox_id IN {ids:Array(String)} AND {trace:String} IN ('', trace_id)"""
        for row in self._select(sql):
            if self._covers(row["file"]):
                yield True, f"{row['file']} was a command's {row['stream']}"

    def _by_other_names(self) -> Iterator[_Clue]:
        """Hard links, and symlinks that the host made just before the sandbox used them."""
        if not (self._local and self._subject.may_be_a_file):
            return
        sql = f"""SELECT sandbox_id, path, toUnixTimestamp64Nano(max(time)) AS last FROM events
                  WHERE {_IN_SCOPE} AND path IS NOT NULL AND kind IN ('file.open', 'process.exec')
                  GROUP BY sandbox_id, path LIMIT {_MAX_LOOKED_AT}"""
        rows, sandboxes = self._select(sql), {sandbox.id: sandbox for sandbox in self._local}
        files = self._files if len(rows) == _MAX_LOOKED_AT else {}
        if files is None or any(status.st_nlink > 1 for status in files.values()):
            yield False, "it may have hard links, and too many files were opened to compare them"
        real_folder = functools.cache(os.path.realpath)
        for row in (row for row in rows if row["sandbox_id"] in sandboxes):
            path = _host_file(sandboxes[row["sandbox_id"]], name := row["path"])
            if not (path and (status := _status(path))):
                continue
            folder, last = os.path.split(path)
            is_a_link = stat.S_ISLNK(status.st_mode)
            if self._covers(
                os.path.realpath(path) if is_a_link else f"{real_folder(folder)}/{last}"
            ):
                yield False, f"{name} was opened, and now leads to it by a symlink"
            elif status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
                yield from self._as_a_hard_link(name, status, row["last"])

    def _as_a_hard_link(self, name: str, status: os.stat_result, used_ns: int) -> Iterator[_Clue]:
        if self._files is None:
            yield False, f"{name} has other names, and one may be in that large folder"
        elif (status.st_dev, status.st_ino) in self._files:
            is_old = status.st_ctime_ns <= used_ns  # or the link may be newer than the run
            yield is_old, f"{name} was opened, and is {'' if is_old else 'now '}a hard link to it"

    def _open_from_before(self) -> Iterator[_Clue]:
        """A process of an earlier trace may still have it open, and serve this one."""
        if not self._scope.trace_id:
            return
        sql = f"""
            WITH (SELECT (min(time), max(time)) FROM events WHERE {_IN_SCOPE}) AS span
            SELECT DISTINCT call FROM (
                SELECT call, process FROM events WHERE sandbox_id IN {{ids:Array(String)}}
                    AND kind LIKE 'process.%' AND call IN (
                        SELECT call FROM events WHERE sandbox_id IN {{ids:Array(String)}}
                            AND kind = 'file.open' AND error IS NULL AND time <= span.2
                            AND trace_id != {{trace:String}} AND arrayExists(
                                p -> startsWith(path || '/', p || '/'), {{paths:Array(String)}}))
                GROUP BY call, process HAVING countIf(kind = 'process.exit' AND time < span.1) = 0
                UNION ALL SELECT call, process FROM events WHERE sandbox_id IN {{ids:Array(String)}}
                    AND kind = 'file.open' AND error IS NULL AND time <= span.2
                    AND trace_id != {{trace:String}} AND path IN {{paths:Array(String)}}
                    AND process NOT IN (SELECT process FROM events WHERE kind = 'process.exit'
                        AND sandbox_id IN {{ids:Array(String)}} AND time < span.1))"""
        for row in self._select(sql, paths=sorted(self._subject.paths)):
            yield (
                False,
                f"call {(row['call'] or '?')[:8]} of another trace opened it, and still ran",
            )

    def _select(self, sql: str, **parameters: Any) -> list[dict[str, Any]]:
        return self._database.store.select(dict[str, Any], sql, self._scope.parameters | parameters)


def _host_file(sandbox: SandboxRecord, path: str) -> str | None:
    is_lent = any(is_within(path, lent) for lent in sandbox.lent)
    is_the_systems = path.startswith("/usr/") and not (sandbox.image or sandbox.attached_to)
    return on_the_host(sandbox, path) or (path if is_lent or is_the_systems else None)


def _status(path: str) -> os.stat_result | None:
    with contextlib.suppress(OSError, ValueError):
        return os.lstat(path)
    return None
