"""Finds the call that wrote each line of a file, by replaying its saved versions."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from sandtrail.changes.comparing import edits_between, lines_of
from sandtrail.model.changes import Change, Located, Stamp, Version, have_one_content


class Step(NamedTuple):
    change: Change | None  # None for an edit that no recorded change made
    action: str
    added: int
    removed: int
    time_ns: int


class Replay:
    """A file's lines after its last change, each with the change that wrote it, if any did."""

    def __init__(self, read: Callable[[Version], bytes | None]) -> None:
        self.lines: list[bytes] | None = []  # None while its content is not known
        self.writers: list[Change | None] = []
        self.steps: list[Step] = []
        self.version: Version | None = None
        self.has_blind_spot = False  # a version in between could not be read
        self._read = read

    def follow(self, changes: list[Change]) -> None:
        """`changes` are the file's own, under whichever name it had."""
        self._become(changes[0].before, None)
        for previous, change in zip([changes[0], *changes], changes, strict=False):
            is_a_move = (previous.mount, previous.path) != (change.mount, change.path)
            if (
                change is not previous
                and not is_a_move
                and not have_one_content(self.version, change.before)
            ):
                counts = self._become(change.before, None)
                self.steps.append(Step(None, "changed", *counts, change.time_ns))
            if change.after and change.before and change.keeps_content and not is_a_move:
                self.version = change.after
                continue
            action = (
                "changed"
                if change.before and change.after
                else "created"
                if change.after
                else "deleted"
            )
            counts = self._become(change.after, change)
            action = f"moved from {previous.name}" if is_a_move else action
            self.steps.append(Step(change, action, *counts, change.time_ns))

    def _become(self, version: Version | None, writer: Change | None) -> tuple[int, int]:
        """Returns how many lines came and went."""
        if self.lines is not None and version and have_one_content(self.version, version):
            self.version = version
            return 0, 0
        content = self._read(version) if version and version.has_content else b""
        old, new = self.lines, None if content is None else lines_of(content)
        self.version, self.lines = version, new
        if old is None or new is None:
            self.writers, self.has_blind_spot = [None] * len(new or ()), True
            return 0, 0
        found = edits_between(old, new)
        writers, done = list[Change | None](), 0
        for start, end, lines in found:
            writers += self.writers[done:start] + [writer] * len(lines)
            done = end
        self.writers = writers + self.writers[done:]
        return sum(len(lines) for _, _, lines in found), sum(end - start for start, end, _ in found)


def history_of(changes: list[Located], root: str, path: str) -> list[Change]:
    """The changes to a path, after those under the names that its file had before a move."""
    by_place: dict[tuple[str, str], list[Change]] = defaultdict(list)
    departures: dict[Stamp | None, list[Located]] = defaultdict(list)
    for located in changes:
        by_place[located.root, (change := located.change).path].append(change)
        if change.before and not change.after:
            departures[change.before.stamp].append(located)
    departures.pop(None, None)
    found, own = list[Change](), by_place[root, path]
    while own:
        found.append(change := own.pop())
        # A new file can get a deleted one's inode, but not its size and time as well.
        sources = departures.get(change.after.stamp, []) if change.after else []
        sources = [
            s
            for s in sources
            if s.change.path != change.path and _epoch(s.change) <= _epoch(change)
        ]
        if sources and not (
            change.before and change.after and change.before.stamp == change.after.stamp
        ):
            gone = sources[-1]
            departures[gone.change.before.stamp if gone.change.before else None].remove(gone)
            earlier = by_place[gone.root, gone.change.path]
            own = earlier[: earlier.index(gone.change)]
            found.append(
                msgspec.structs.replace(gone.change, after=gone.change.before, keeps_content=True)
            )
    return found[::-1]


def _epoch(change: Change) -> int:
    return change.number >> 32
