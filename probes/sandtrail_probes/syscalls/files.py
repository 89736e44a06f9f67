"""File events, and what each does to the model of the files."""

import functools
import os
from collections.abc import Callable
from typing import Final

from sandtrail.model.events import Event
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.state.file_tree import Node
from sandtrail_probes.state.paths import Place, Resolver, Start
from sandtrail_probes.state.tasks import Task
from sandtrail_probes.syscalls.finished import AT_EMPTY_PATH, FinishedSyscall

_WRITE_FLAGS: Final = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CREATE_NEW: Final = os.O_CREAT | os.O_EXCL
_AT_REMOVEDIR: Final = 0x200
_AT_SYMLINK_FOLLOW: Final = 0x400
_RENAME_EXCHANGE: Final = 2


class FileSyscalls:
    def __init__(self, processes: ProcessTable, resolver: Resolver) -> None:
        self._processes = processes
        self._resolver = resolver
        self._tree = resolver.tree
        self.handlers: dict[str, Callable[[FinishedSyscall], None]] = {
            **dict.fromkeys(["unlink", "rmdir", "unlinkat"], self._delete),
            **dict.fromkeys(["rename", "renameat", "renameat2"], self._rename),
            **dict.fromkeys(["mkdir", "mkdirat", "mknod", "mknodat"], self._make),
            **dict.fromkeys(["link", "linkat"], self._link),
            **dict.fromkeys(["symlink", "symlinkat"], self._symlink),
            **dict.fromkeys(["chmod", "fchmod", "fchmodat", "fchmodat2"], self._alter),
            **dict.fromkeys(["truncate", "ftruncate"], self._alter),
            **dict.fromkeys(["chown", "lchown", "fchown", "fchownat"], self._alter),
            **dict.fromkeys(["chdir", "fchdir"], self._change_folder),
        }

    def open(
        self,
        task: Task,
        time_ns: int,
        start: Start | None,
        spelled: str,
        flags: int,
        fd: int,
        error: int,
    ) -> None:
        if flags & os.O_PATH:
            flags &= os.O_NOFOLLOW | os.O_DIRECTORY | os.O_CLOEXEC  # the kernel ignores the rest
        exclusive = flags & _CREATE_NEW == _CREATE_NEW
        place = self._resolver.resolve(
            task,
            start,
            spelled,
            follow=not (exclusive or flags & os.O_NOFOLLOW),
            succeeded=not error,
            creates=bool(flags & os.O_CREAT),
        )
        event = self._processes.record(task.process, "file.open", time_ns, error)
        place.describe(event)
        event.access, event.operation = access_of(flags)
        if error:
            event.created = False
            return
        event.created = (exclusive or place.was_free) if flags & os.O_CREAT else False
        node = self._add(place) if exclusive or place.node is None else place.node
        if flags & os.O_DIRECTORY or (node and _is_real_folder(node)):
            event.directory = True
        task.fds.put(fd, node if place.sure else None, flags)

    def _record(self, call: FinishedSyscall, place: Place) -> Event:
        kind = call.syscall.kinds[0]
        event = self._processes.record(call.task.process, kind, call.time_ns, call.error)
        place.describe(event)
        return event

    def _add(
        self, place: Place, *, is_folder: bool = False, link: str | None = None
    ) -> Node | None:
        if place.folder is None:
            return None
        return self._tree.add(place.folder, place.name, is_folder=is_folder, link=link)

    def _delete(self, call: FinishedSyscall) -> None:
        place = call.place(call.syscall.logged.index("p"))
        event = self._record(call, place)
        name = call.syscall.name
        if name == "rmdir" or (name == "unlinkat" and call.values[2] & _AT_REMOVEDIR):
            event.directory = True
        if not call.error and place.folder:
            self._tree.remove(place.folder, place.name)

    def _make(self, call: FinishedSyscall) -> None:
        place = call.place(call.syscall.logged.index("p"), creates=True)
        event = self._record(call, place)
        if event.kind == "file.open":
            event.access, event.created, event.operation = "write", not call.error, "mknod"
        if not call.error:
            self._add(place, is_folder=event.kind == "file.mkdir")

    def _rename(self, call: FinishedSyscall) -> None:
        layout = call.syscall.logged
        old, new = call.place(layout.index("p")), call.place(layout.rindex("p"), creates=True)
        event = self._record(call, old)
        _set_target(event, new)
        exchange = call.syscall.name == "renameat2" and call.values[4] & _RENAME_EXCHANGE
        event.operation = "exchange" if exchange else None
        if call.error:
            return
        event.created = new.was_free
        if old.node and _is_real_folder(old.node):
            event.directory = True
        if old.node and old.folder and new.folder:
            self._tree.move(old.node, new.folder, new.name)
            if exchange and new.node:
                self._tree.move(new.node, old.folder, old.name)
        elif old.folder:
            self._tree.remove(old.folder, old.name)

    def _link(self, call: FinishedSyscall) -> None:
        layout = call.syscall.logged
        flags = call.values[4] if call.syscall.name == "linkat" else 0
        existing = call.place(
            layout.index("p"), follow=bool(flags & _AT_SYMLINK_FOLLOW), flags=flags & AT_EMPTY_PATH
        )
        new = call.place(layout.rindex("p"), creates=True)
        _set_target(self._record(call, new), existing)
        if not call.error:
            self._add(new, link=existing.node.link if existing.node else None)

    def _symlink(self, call: FinishedSyscall) -> None:
        place = call.place(call.syscall.logged.rindex("p"), creates=True)
        event = self._record(call, place)
        event.target = call.text(0)
        if self._resolver.is_garbled(event.target):
            event.flag("unresolved")
        if not call.error:
            self._add(place, link=event.target)

    def _alter(self, call: FinishedSyscall) -> None:
        name, layout = call.syscall.name, call.syscall.logged
        if "p" in layout:
            flags = call.values[len(layout) - 1] if name in ("fchownat", "fchmodat2") else 0
            place = call.place(layout.index("p"), follow=name != "lchown", flags=flags)
        else:
            place = call.descriptor_place(0)
        event = self._record(call, place)
        if event.kind == "file.chmod":
            event.mode = call.values[layout.index("-")] & 0o7777
        if place.node and _is_real_folder(place.node):
            event.directory = True

    def _change_folder(self, call: FinishedSyscall) -> None:
        if not call.error:
            by_name = call.syscall.name == "chdir"
            place = call.place(0, follow=True) if by_name else call.descriptor_place(0)
            # A garbled name taints all below it anyway.
            trusted = place.sure or self._resolver.is_garbled(place.path)
            call.task.location.cwd = place.node if trusted else None
            call.task.location.by_alias = place.by_alias


@functools.lru_cache(256)
def access_of(open_flags: int) -> tuple[str, str | None]:
    """An open's `access` and `operation`."""
    may_write = open_flags & _WRITE_FLAGS and not open_flags & os.O_PATH
    does_both = open_flags & (os.O_ACCMODE | os.O_TRUNC | os.O_PATH) == os.O_RDWR
    return "write" if may_write else "read", "read-write" if does_both else None


def _is_real_folder(node: Node) -> bool:
    """Names under /proc are all modelled as folders, whatever they are."""
    return node.children is not None and type(node) is Node


def _set_target(event: Event, place: Place) -> None:
    event.target = place.path
    if not place.sure:
        event.flag("unresolved")
