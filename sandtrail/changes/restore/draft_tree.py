"""The host's files as they will be after a restore. Nothing is written while it is worked out."""

import contextlib
import io
import stat
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO, Final

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.changes.restore.merging import MAX_BYTES
from sandtrail.model.changes import Version, have_one_content

OpenSaved = Callable[[str], BinaryIO | None]
_CHUNK_BYTES: Final = 2**20


@dataclass(eq=False)
class Node:
    """A file, folder or link. Hard links share one."""

    version: Version
    on_disk: Place | None = None  # where it is now, if it is there already
    is_rewritten: bool = False  # and gets other content
    text: bytes | None = None  # from a merge
    is_a_copy: bool = False  # of what is `on_disk`

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.version.mode)

    @property
    def has_the_disks_content(self) -> bool:
        return self.on_disk is not None and not self.is_rewritten


class DraftTree:
    """The disk as it was found, overlaid with what a restore wants at each place."""

    def __init__(self, host: HostTree, open_saved: OpenSaved) -> None:
        self.host, self.open_saved = host, open_saved
        self.wanted: dict[Place, Node | None] = {}
        self.left: dict[Place, str] = {}  # what does not come back, and why
        self.kept: dict[Place, str] = {}  # what the run made, and stays for a good reason
        self._found: dict[Place, tuple[Node, Version] | None] = {}
        self._by_inode: dict[tuple[int, int], Node] = {}

    def at(self, place: Place) -> Node | None:
        return self.wanted[place] if place in self.wanted else self.disk_node(place)

    def found(self, place: Place) -> Version | None:
        """What is on the disk."""
        return found[1] if (found := self._look(place)) else None

    def disk_node(self, place: Place) -> Node | None:
        return found[0] if (found := self._look(place)) else None

    def _look(self, place: Place) -> tuple[Node, Version] | None:
        if place not in self._found:
            self._found[place] = None
            if status := self.host.status(place):
                version, key = Version.of(status), (status.st_dev, status.st_ino)
                self._found[place] = self._by_inode.setdefault(key, Node(version, place)), version
        return self._found[place]

    def leave(self, place: Place, why: str) -> None:
        """Give up on a place: it stays as it is on the disk, and the user is told why."""
        self.wanted.pop(place, None)
        self.left.setdefault(place, why)

    def keep(self, place: Place, why: str) -> None:
        self.wanted.pop(place, None)
        self.kept[place] = why

    def changes(self, place: Place) -> bool:
        node, found = self.wanted.get(place), self.found(place)
        if place not in self.wanted or not (node and found):
            return place in self.wanted and bool(node or found)
        is_the_same = node is self.disk_node(place) and not node.is_rewritten
        return not is_the_same or node.version.mode != found.mode

    def open(self, node: Node) -> BinaryIO | None:
        if node.text is not None:
            return io.BytesIO(node.text)
        if node.on_disk and not node.is_rewritten:
            return self.host.open(node.on_disk)
        return self.open_saved(node.version.digest or "") if node.version.is_saved else None

    def read(self, node: Node | None) -> bytes | None:
        """The content of a plain file that is small enough to merge."""
        if not (node and stat.S_ISREG(node.version.mode) and node.version.size <= MAX_BYTES):
            return None
        with self.open(node) or contextlib.nullcontext() as file:
            return file.read() if file else None

    def holds(self, node: Node | None, version: Version | None) -> bool:
        """Whether it has that content, whatever its mode."""
        if not (node and version) or node.version.kind != version.kind:
            return not (node or version)
        if not version.has_content or node.version.size != version.size:
            return not version.has_content
        if not node.has_the_disks_content and have_one_content(node.version, version):
            return True
        with contextlib.ExitStack() as opened:
            files = []
            for each in (Node(version), node):
                if not (file := self.open(each)):
                    return bool(version.stamp) and node.version.modified_ns == version.modified_ns
                files.append(opened.enter_context(file))
            while (chunk := files[0].read(_CHUNK_BYTES)) == files[1].read(_CHUNK_BYTES):
                if not chunk:
                    return True
        return False
