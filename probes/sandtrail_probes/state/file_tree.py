"""A model of the sandbox's files: which names exist, and which of them are symlinks.

The host's own files cannot answer that. By the time an event is read the sandbox has moved on, and
its overlay and /tmp never reach the host at all. So a writable mount's folder is listed before the
sandbox changes it, and from then on the model follows the events.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from sandtrail_probes import native

MAX_NODES: Final = 400_000  # past this, new plain files are not remembered


class HostEntry(NamedTuple):
    is_folder: bool
    link: str | None = None


@native.uses
class Node:
    """A file, folder or symlink. It keeps its identity when it is renamed."""

    __slots__ = (
        "announced", "cached_path", "children", "is_lost", "link", "listed", "name", "origin",
        "parent", "shared",
    )  # fmt: skip

    def __init__(
        self, name: str, parent: "Node | None", *, folder: bool = False, link: str | None = None
    ) -> None:
        self.name = name
        self.parent = parent
        self.link = link
        # A child of None is a name that the sandbox deleted though `origin` still has it.
        self.children: dict[str, Node | None] | None = {} if folder else None
        self.origin: str | None = None  # the host folder in which to look up unknown names
        self.shared: bool = parent is not None and parent.shared  # its writes reach the host
        self.listed = True  # every name in it is among `children`
        self.announced: tuple[str, ...] = ()  # if not listed: names looked up before a change
        self.is_lost = False  # something outside the sandbox removed it, or moved it
        self.cached_path = None if parent else "/"

    @property
    def path(self) -> str:
        return native.path_of(self)

    @property
    def is_deleted(self) -> bool:
        return bool(self.parent and (self.parent.children or {}).get(self.name) is not self)

    def host_path(self) -> str | None:
        names, node = [], self
        while node.origin is None and node.shared and node.parent:
            names.append(node.name)
            node = node.parent
        return None if node.origin is None else "/".join([node.origin, *reversed(names)])


@native.uses
class FileTree:
    """The sandbox's names. An unknown one is looked up on the host, through `inspect`."""

    __slots__ = ("_inspect", "alias", "mentioned", "room", "root", "watched", "workspace")

    def __init__(self, root_origin: str | None, inspect: Callable[[str], HostEntry | None]) -> None:
        self._inspect = inspect
        self.room = MAX_NODES
        self.watched: Node | None = None
        self.mentioned: set[str] = set()
        self.root = Node("", None, folder=True)
        self.root.origin, self.root.listed = root_origin, root_origin is None
        # Where the workspace is mounted a second time. A lookup that comes there goes on in
        # `workspace`, so that each file has one node and one name.
        self.alias: Node | None = None
        self.workspace: Node | None = None

    def recorded(self, path: str) -> str:
        """A path without links, under the name that records use."""
        return native.recorded(self, path)

    @contextlib.contextmanager
    def watching(self, folder: Node) -> Iterator[set[str]]:
        """Collects the names in `folder` that come or go meanwhile."""
        self.watched, self.mentioned = folder, set()
        try:
            yield self.mentioned
        finally:
            self.watched = None

    def child(self, folder: Node, name: str) -> Node | None:
        return native.child(self, folder, name)

    def discover(self, folder: Node, name: str) -> Node | None:
        """Ask the host about a name that no event has mentioned."""
        host_folder = folder.host_path()
        entry = self._inspect(f"{host_folder}/{name}") if host_folder else None
        if entry is None:
            return None
        node = native.add(self, folder, name, *entry)
        if entry.is_folder:
            node.listed = False
            node.origin = None if node.shared else f"{host_folder}/{name}"
        return node

    def add(
        self, folder: Node, name: str, *, is_folder: bool = False, link: str | None = None
    ) -> Node:
        return native.add(self, folder, name, is_folder, link)

    def lose(self, folder: Node, name: str) -> None:
        """Remove a name that the host removed or moved. It may still be a working directory."""
        lost = [(folder.children or {}).get(name)]
        while lost:
            if node := lost.pop():
                node.is_lost = True
                lost += (node.children or {}).values()
        native.remove(self, folder, name)

    def mount(self, node: Node, origin: str | None, *, shared: bool) -> None:
        node.children, node.link = {}, None
        node.origin, node.shared, node.listed = origin, shared, origin is None

    def attach(self, node: Node, folder: Node) -> None:
        native.attach(self, node, folder)
