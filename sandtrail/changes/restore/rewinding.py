"""Gives each path its first version again, with the edits that others have made since.

Such an edit shows where a change, or the disk, does not have what the change before it left.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Final

import msgspec

from sandtrail.changes.host_tree import Place
from sandtrail.changes.restore.draft_tree import DraftTree, Node
from sandtrail.changes.restore.lineage import Lineage
from sandtrail.changes.restore.merging import merged
from sandtrail.changes.restore.repositories import is_the_same_index
from sandtrail.model.changes import Change, Version
from sandtrail.model.errors import describe

_FORCE: Final = "; --force overwrites it"


@dataclass(eq=False)
class _Original:
    """A file that is to come back. Hard links share one."""

    first: Version
    content: Node
    mode: int
    node: Node | None = None  # once it is settled which file that will be


class Rewinder:
    """Works out what each changed place should hold, and puts that into the draft tree."""

    def __init__(
        self, tree: DraftTree, changes: list[tuple[Place, Change]], *, force: bool
    ) -> None:
        self._tree, self._changes, self._force = tree, changes, force
        self._lineage = Lineage(changes)
        self._chains: dict[Place, list[Change]] = defaultdict(list)
        self._originals: dict[Hashable, _Original] = {}
        self._wanted: dict[Place, _Original | None] = {}
        self._conflicts: dict[Place, str] = {}
        self._merged: set[tuple[Hashable, Hashable]] = set()
        self._inodes: dict[str, dict[int, Place]] = {}
        self._descendants: dict[_Original, list[Place]] = defaultdict(list)  # on the disk

    def rewind(self) -> None:
        following: list[Change | None] = []
        for place, change in reversed(self._changes):
            following.append(self._chains[place][-1] if self._chains[place] else None)
            self._chains[place].append(change)
        for place, chain in self._chains.items():
            first = chain[-1].before
            content = Node(self._lineage.at_first(first)) if first else None
            self._wanted[place] = self._original(place, content) if content else None
        for (place, change), later in zip(self._changes, reversed(following), strict=True):
            try:
                self._compare(place, change, later)
            except OSError as error:
                self._tree.leave(place, describe(error))
        self._settle()

    def _original(self, place: Place, content: Node) -> _Original:
        new = _Original(content.version, content, content.version.mode)
        return self._originals.setdefault(self._lineage.key(place, content.version), new)

    def _original_of(self, place: Place, version: Version | None) -> _Original | None:
        keys = self._lineage.ancestry(place, version) if version else ()
        return next(filter(None, map(self._originals.get, keys)), None)

    def _compare(self, place: Place, change: Change, later: Change | None) -> None:
        left = change.after
        found = self._tree.disk_node(place)
        if later:
            found = Node(later.before) if later.before else None
        if self._force:
            return
        if change.doubt and not self._is_back(place):
            self._tree.leave(place, change.doubt + _FORCE)
        elif change.doubt:
            return
        elif left and found and self._holds(place, found, left, via_link=True):
            self._take_the_mode(place, left, found.version)
            if not self._lineage.is_by_another_name(left, found.version, with_mode=False):
                self._lineage.join(place, left, found.version)
        elif (left or found) and (later or not self._was_undone(place, found)):
            self._take_the_edit(place, left, found)

    def _holds(
        self, place: Place, node: Node | None, version: Version | None, *, via_link: bool = False
    ) -> bool:
        if not (node and version) or node.version.kind != version.kind:
            return not (node or version)
        lineage, own = self._lineage, node.version
        may_be_linked = via_link and own.stamp != version.stamp
        if may_be_linked and lineage.is_by_another_name(version, own, with_mode=False):
            return True
        is_comparable = node.on_disk and version.is_saved
        return (
            (not is_comparable and lineage.have_one_content(place, own, version))
            or self._tree.holds(node, version)
            or is_the_same_index(self._tree, place, node, version)
        )

    def _is_back(self, place: Place) -> bool:
        return self._holds(place, self._tree.disk_node(place), self._chains[place][-1].before)

    def _was_undone(self, place: Place, found: Node | None) -> bool:
        """Whether an earlier restore, or a person, has already undone some or all of it."""
        versions = (change.before for change in self._chains[place] if not change.keeps_content)
        return any(self._holds(place, found, version) for version in versions)

    def _take_the_mode(self, place: Place, left: Version, found: Version) -> None:
        is_others = not self._lineage.is_by_another_name(left, found, with_mode=True)
        if left.mode != found.mode and is_others and (original := self._original_of(place, left)):
            original.mode = found.mode

    def _take_the_edit(self, place: Place, left: Version | None, found: Node | None) -> None:
        original, own = self._original_of(place, left), self._wanted[place]
        is_untouched = bool(original and left and self._holds(place, original.content, left))
        if original and left and found and found.version.kind == left.kind:
            if self._merge(place, original, left, found, is_untouched):
                self._lineage.join(place, left, found.version)
                self._take_the_mode(place, left, found.version)
                return
        elif not found and original is not own:
            return  # the run had made it, or brought it from elsewhere
        is_harmless = (original is own and is_untouched) or not (left or own)
        if not (is_harmless or (own and found and self._holds(place, found, own.content.version))):
            self._conflicts[place] = _why_it_conflicts(self._tree, left, found, bool(original))
        self._wanted[place] = self._original(place, found) if found else None

    def _merge(
        self, place: Place, original: _Original, left: Version, found: Node, is_untouched: bool
    ) -> bool:
        edit = self._lineage.key(place, left), self._lineage.key(place, found.version)
        if edit in self._merged:  # under another of its names
            return True
        if is_untouched:
            original.content = found
        elif b".git" in place.path.split(b"/") and place.name != b"config":
            return False
        else:
            base, own, theirs = map(self._tree.read, (Node(left), original.content, found))
            if base is None or own is None or theirs is None:
                return False
            if (text := merged(base, own, theirs)) is None:
                return False
            version = Version(original.mode, len(text), owner=original.first.owner)
            original.content = found if text == theirs else Node(version, text=text)
        self._merged.add(edit)
        return True

    def _settle(self) -> None:
        tree, places = self._tree, [place for place in self._chains if place not in self._tree.left]
        for place in places:
            if original := self._original_of(place, tree.found(place)):
                self._descendants[original].append(place)
        for place in places:
            original = self._wanted[place]
            tree.wanted[place] = self._node_for(place, original) if original else None
        for place, why in self._conflicts.items():
            partly = "it is back only as far as the last edit from outside, which conflicts"
            tree.left.setdefault(place, (partly if tree.changes(place) else why) + _FORCE)

    def _node_for(self, place: Place, original: _Original) -> Node:
        """The node to put back: the same inode if it is still there, to keep moves and links."""
        if original.node:
            return original.node
        content, first = original.content, original.first
        node = content if content.on_disk else self._on_the_disk(place, original)
        if node and node is not content and not self._holds(place, node, content.version):
            node.is_rewritten, node.text = True, content.text
            node.version = content.version
        node = original.node = node or content
        owner = first.owner or node.version.owner
        node.version = msgspec.structs.replace(node.version, mode=original.mode, owner=owner)
        return node

    def _on_the_disk(self, place: Place, original: _Original) -> Node | None:
        first, version, tree = original.first, original.content.version, self._tree
        if not first.has_content:
            here = tree.disk_node(place)
            return here if here and here.version.kind == first.kind else None
        names = self._descendants[original]
        if first.stamp and (first.links > 1 or not (names or version.is_saved)):
            names = names + self._search(place.root, first.inode)
        for name in sorted(names, key=lambda name: name != place):
            node, found = tree.disk_node(name), tree.found(name)
            if node and found and self._original_of(name, found) is original:
                is_linked = first.links > 1 and found.inode == first.inode
                is_itself = self._lineage.key(name, found) == self._lineage.key(name, version)
                if is_linked or (is_itself and self._holds(place, node, version)):
                    return node
        return None

    def _search(self, root: str, inode: int) -> list[Place]:
        if root not in self._inodes:
            sought = {original.first.inode for original in self._originals.values()}
            walk = self._tree.host.walk(Place(root, b""))
            self._inodes[root] = {n: p for p, n in walk if n in sought and p not in self._chains}
        return list(filter(None, [self._inodes[root].get(inode)]))

    def sources_of(self, places: set[Place]) -> set[Place]:
        """Where the files that are at these places now were moved from."""
        here = {o for o, names in self._descendants.items() if not places.isdisjoint(names)}
        return {place for place, original in self._wanted.items() if original in here}

    def leave_what_cannot_go_back(self) -> None:
        """A file that was moved stays where it is if its old name is not to be had."""
        tree = self._tree
        placed = {self._wanted[place] for place in tree.wanted if place in self._wanted}
        for original, places in self._descendants.items():
            for place in places:
                if original not in placed and place in tree.wanted and not tree.at(place):
                    tree.leave(place, "it cannot go back to where it was moved from")

    def copy_what_also_stays(self) -> None:
        """Copy a moved file back if it also stays under its new name, so as not to link them."""
        tree = self._tree
        for place, original in self._wanted.items():
            node = tree.wanted.get(place)
            if original and node and node.on_disk and node is not tree.disk_node(place):
                names = self._descendants[original] or [node.on_disk]
                if original.first.links == 1 and any(n not in tree.wanted for n in names):
                    tree.wanted[place] = replace(node, is_a_copy=True)


def _why_it_conflicts(
    tree: DraftTree, left: Version | None, found: Node | None, was_there: bool
) -> str:
    if not (left and found):
        return "something else has its name now" if found else "it has been deleted since"
    if not (left.stamp or left.is_saved) and left.has_content:
        return "the record cannot tell whether it has been edited since"
    is_text = was_there and b"\0" not in (tree.read(found) or b"\0")
    return "it has been edited since" + ", and the edits do not merge" * is_text
