"""Which version of a file came from which, across moves, links and edits."""

from collections.abc import Hashable, Iterator

from sandtrail.changes.host_tree import Place
from sandtrail.model.changes import Change, Stamp, Version, have_one_content


class Lineage:
    """Links each version to the one that it came from, by their stamps."""

    def __init__(self, changes: list[tuple[Place, Change]]) -> None:
        self._retimed: dict[Stamp | None, Stamp | None] = {}  # to the same content's first stamp
        self._first_seen: dict[Stamp | None, Version] = {}
        self._rewritten_from: dict[Stamp | None, Version] = {}
        self._came_from: dict[Hashable, Hashable] = {}
        self._made: set[tuple[Stamp | None, int | None]] = set()
        for _, change in sorted(changes, key=lambda item: item[1].number):  # as they began
            if change.before and change.before.stamp:
                self._first_seen.setdefault(change.before.stamp, change.before)
        for place, change in changes:
            if change.after:
                self._add(place, change.before, change.after, change.keeps_content)

    def _add(
        self, place: Place, before: Version | None, after: Version, keeps_content: bool
    ) -> None:
        is_alike = before and before.kind == after.kind
        if before and after.stamp and before.inode == after.inode and before.links > 1:
            self._made |= {(after.stamp, None), (after.stamp, after.mode)}
        if before and after.stamp and before.inode == after.inode and before.stamp != after.stamp:
            if before.links > 1:
                self._rewritten_from.setdefault(after.stamp, before)
            if keeps_content:
                self._retimed.setdefault(after.stamp, self._retimed.get(before.stamp, before.stamp))
        source = self.key(place, before) if before and is_alike else None
        if source != (key := self.key(place, after)):
            self._came_from.setdefault(key, source)

    def key(self, place: Place, version: Version) -> Hashable:
        """A version's identity: its stamp, which folders and records from listings lack."""
        if stamp := version.stamp:
            return self._retimed.get(stamp, stamp)
        return place, version.kind, version.digest

    def have_one_content(self, place: Place, one: Version, other: Version) -> bool:
        if one.digest and other.digest and one.holds_secret == other.holds_secret:
            return have_one_content(one, other)
        is_stamped = one.stamp and self.key(place, one) == self.key(place, other)
        return bool(is_stamped) or have_one_content(one, other)

    def join(self, place: Place, earlier: Version, later: Version) -> None:
        """Note that an edit from outside turned `earlier` into `later`."""
        if (key := self.key(place, later)) != (source := self.key(place, earlier)):
            self._came_from[key] = source

    def ancestry(self, place: Place, version: Version) -> Iterator[Hashable]:
        """The version's key, then those of the versions that it came from."""
        key, seen = self.key(place, version), set()
        while key is not None and key not in seen:
            yield key
            seen.add(key)
            key = self._came_from.get(key)

    def at_first(self, version: Version) -> Version:
        """The file before it was changed under any of its other names."""
        seen = set()
        while version.stamp in self._rewritten_from and version.stamp not in seen:
            seen.add(version.stamp)
            version = self._rewritten_from[version.stamp]
        return self._first_seen.get(version.stamp, version)

    def is_by_another_name(self, left: Version, found: Version, *, with_mode: bool) -> bool:
        """Whether the sandbox itself made that difference, through a hard link."""
        made = (found.stamp, found.mode if with_mode else None)
        return left.inode == found.inode and made in self._made
