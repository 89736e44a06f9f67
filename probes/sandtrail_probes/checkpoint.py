"""What a recorder knows of a sandbox's processes and files, in a form that a snapshot can hold."""

from collections.abc import Callable, Iterable

import msgspec

from sandtrail.model.text import decode, encode
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.state.addresses import Address
from sandtrail_probes.state.file_tree import FileTree, Node
from sandtrail_probes.state.processes import Call, Cause, Process
from sandtrail_probes.state.tasks import (
    Description,
    Descriptors,
    Location,
    Mounts,
    Nameless,
    Socket,
    Task,
)


class _Node(msgspec.Struct, array_like=True, tag=True):
    name: bytes
    parent: int | None
    is_deleted: bool  # and still in use
    link: bytes
    deleted_children: list[bytes] | None  # None if it is no folder
    origin: bytes
    shared: bool
    listed: bool


class _Socket(msgspec.Struct, array_like=True, tag=True):
    protocol: str | None
    is_datagram: bool
    connected: bool
    bound_to: tuple[bytes, int | None] | None


class _Process(msgspec.Struct):
    id: str
    pid: int
    ppid: int | None
    parent_id: str | None
    uid: int | None
    gid: int | None
    exe: bytes
    housekeeping: bool
    is_idle: bool
    traceparent: bytes
    context: tuple[str, str, str, str] | None = None


class _Task(msgspec.Struct):
    tid: int
    pid: int
    location: int
    fds: int


class SavedModel(msgspec.Struct):
    """The stored form. A shared object, such as a descriptor table, is saved once, by position."""

    descriptions: list[_Node | _Socket | None] = []  # the root first, parents before children
    processes: list[_Process] = []
    tasks: list[_Task] = []
    altered_mounts: list[bool] = []
    locations: list[tuple[int | None, int]] = []  # the working directory, and the mounts
    tables: list[tuple[dict[int, int], list[int]]] = []  # open, and closing on exec
    alias: tuple[int, int] | None = None  # and the workspace
    by_alias: list[bool | None] = []  # for each location


def save_model(processes: ProcessTable, tree: FileTree, tasks: Iterable[Task]) -> SavedModel:
    saver = _Saver(tree)
    for p in processes.by_pid.values():
        identity = (p.id, p.pid, p.ppid, p.parent_id, p.uid, p.gid)
        exe, traceparent = encode(p.exe or ""), encode(p.traceparent or "")
        saved = _Process(*identity, exe, p.housekeeping, p.is_idle, traceparent, p.context)
        saver.model.processes.append(saved)
    for task in tasks:
        saver.add_task(task)
    return saver.model


class _Saver:
    """Numbers each node, socket and table when it is first met, and adds it to the model."""

    def __init__(self, tree: FileTree) -> None:
        self.model = SavedModel()
        self._positions: dict[int, int] = {}  # by the id of the object
        pending = [tree.root]
        while pending:
            if self._position_of(node := pending.pop()) is not None:
                pending += filter(None, (node.children or {}).values())
        if tree.alias and tree.workspace:
            self.model.alias = self._positions[id(tree.alias)], self._positions[id(tree.workspace)]

    def add_task(self, task: Task) -> None:
        model, location, fds = self.model, task.location, task.fds
        if self._is_new(location.mounts, len(model.altered_mounts)):
            model.altered_mounts.append(location.mounts.altered)
        if self._is_new(location, len(model.locations)):
            cwd = self._position_of(location.cwd) if location.cwd else None
            model.locations.append((cwd, self._positions[id(location.mounts)]))
            model.by_alias.append(location.by_alias)
        if self._is_new(fds, len(model.tables)):
            found = {fd: self._position_of(target) for fd, target in fds.open.items()}
            known = {fd: position for fd, position in found.items() if position is not None}
            model.tables.append((known, sorted(fds.closing_on_exec)))
        shared = (self._positions[id(location)], self._positions[id(fds)])
        model.tasks.append(_Task(task.tid, task.process.pid, *shared))

    def _is_new(self, thing: object, position: int) -> bool:
        is_new = id(thing) not in self._positions
        self._positions.setdefault(id(thing), position)
        return is_new

    def _position_of(self, target: Description) -> int | None:
        """Save it if it is new. None for names under /proc, which last for one lookup."""
        if isinstance(target, Node) and type(target) is not Node:
            return None
        unsaved: list[Description] = []
        above: Description | None = target
        while above is not None and id(above) not in self._positions:
            unsaved.append(above)
            above = above.parent if isinstance(above, Node) else None
        for one in reversed(unsaved):
            self._positions[id(one)] = len(self.model.descriptions)
            self.model.descriptions.append(self._saved(one))
        return self._positions[id(target)]

    def _saved(self, one: Description) -> _Node | _Socket | None:
        if isinstance(one, Socket):
            bound = one.bound_to and (encode(one.bound_to.host), one.bound_to.port)
            return _Socket(one.protocol, one.is_datagram, one.connected, bound)
        if isinstance(one, Nameless):
            return None
        parent, children = one.parent, one.children
        return _Node(
            encode(one.name),
            self._positions[id(parent)] if parent else None,
            one.is_deleted,
            encode(one.link or ""),
            None if children is None else [encode(n) for n, child in children.items() if not child],
            encode(one.origin or ""),
            one.shared,
            one.listed,
        )


def load_model(
    model: SavedModel,
    processes: ProcessTable,
    tree: FileTree,
    call: Call,
    moved: Callable[[str], str],
) -> dict[int, Task]:
    """Restore it with every process in `call`. `moved` gives a host folder's present path."""
    processes.by_pid.clear()
    for p in model.processes:
        process = Process(p.id, p.pid, p.ppid, p.parent_id, p.uid, p.gid)
        process.update(exe=decode(p.exe) or None, housekeeping=p.housekeeping, is_idle=p.is_idle)
        process.context = p.context
        process.traceparent = decode(p.traceparent) or None  # or its next exec would be a claim
        if not p.housekeeping:
            process.update(call=call, cause=Cause(*call.trace[:2], "launched"))
            call.pids.add(p.pid)
        processes.by_pid[p.pid] = process
    targets = _load_descriptions(model, tree, moved)
    mounts = [Mounts(altered) for altered in model.altered_mounts]
    locations = [Location(_node(targets, cwd), mounts[number]) for cwd, number in model.locations]
    for location, by_alias in zip(locations, model.by_alias, strict=False):
        location.by_alias = by_alias
    if model.alias:
        tree.alias, tree.workspace = (_node(targets, position) for position in model.alias)
    tables = [
        Descriptors({fd: targets[position] for fd, position in is_open.items()}, set(closing))
        for is_open, closing in model.tables
    ]
    return {
        task.tid: Task(task.tid, owner, locations[task.location], tables[task.fds])
        for task in model.tasks
        if (owner := processes.by_pid.get(task.pid))
    }


def _load_descriptions(
    model: SavedModel, tree: FileTree, moved: Callable[[str], str]
) -> list[Description]:
    loaded: list[Description] = []
    own = {name: n for name, n in (tree.root.children or {}).items() if n and type(n) is not Node}
    for saved in model.descriptions:
        if saved is None:
            loaded.append(Nameless())
        elif isinstance(saved, _Socket):
            bound = saved.bound_to and Address(decode(saved.bound_to[0]), saved.bound_to[1])
            loaded.append(Socket(saved.protocol, saved.is_datagram, saved.connected, False, bound))
        else:
            parent, name = _node(loaded, saved.parent), decode(saved.name)
            node = Node(name, parent) if parent else tree.root
            if saved.deleted_children is not None:
                node.children = dict.fromkeys(map(decode, saved.deleted_children))
            node.link = decode(saved.link) or None
            node.origin = moved(decode(saved.origin)) if saved.origin else None
            node.shared, node.listed = saved.shared, saved.listed
            if parent and not saved.is_deleted:
                tree.attach(node, parent)
            loaded.append(node)
    for node in own.values():
        tree.attach(node, tree.root)
    return loaded


def _node(descriptions: list[Description], position: int | None) -> Node | None:
    found = None if position is None else descriptions[position]
    return found if isinstance(found, Node) else None
