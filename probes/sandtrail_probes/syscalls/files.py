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
RENAME_EXCHANGE: Final = 2


class FileSyscalls:
    """Records each syscall on a file, and applies it to the model if it succeeded."""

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

    def _record(self, syscall: FinishedSyscall, place: Place) -> Event:
        process, kind = syscall.task.process, syscall.spec.kinds[0]
        event = self._processes.record(process, kind, syscall.time_ns, syscall.error)
        place.describe(event)
        return event

    def _add(
        self, place: Place, *, is_folder: bool = False, link: str | None = None
    ) -> Node | None:
        if place.folder is None:
            return None
        return self._tree.add(place.folder, place.name, is_folder=is_folder, link=link)

    def _delete(self, syscall: FinishedSyscall) -> None:
        place = syscall.place(syscall.spec.logged.index("p"))
        event = self._record(syscall, place)
        name = syscall.spec.name
        if name == "rmdir" or (name == "unlinkat" and syscall.values[2] & _AT_REMOVEDIR):
            event.directory = True
        if not syscall.error and place.folder:
            self._tree.remove(place.folder, place.name)

    def _make(self, syscall: FinishedSyscall) -> None:
        place = syscall.place(syscall.spec.logged.index("p"), creates=True)
        event = self._record(syscall, place)
        if event.kind == "file.open":
            event.access, event.created, event.operation = "write", not syscall.error, "mknod"
        if not syscall.error:
            self._add(place, is_folder=event.kind == "file.mkdir")

    def _rename(self, syscall: FinishedSyscall) -> None:
        layout = syscall.spec.logged
        old = syscall.place(layout.index("p"))
        new = syscall.place(layout.rindex("p"), creates=True)
        event = self._record(syscall, old)
        _set_target(event, new)
        exchange = syscall.spec.name == "renameat2" and syscall.values[4] & RENAME_EXCHANGE
        event.operation = "exchange" if exchange else None
        if syscall.error:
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

    def _link(self, syscall: FinishedSyscall) -> None:
        layout = syscall.spec.logged
        flags = syscall.values[4] if syscall.spec.name == "linkat" else 0
        follow = bool(flags & _AT_SYMLINK_FOLLOW)
        existing = syscall.place(layout.index("p"), follow=follow, flags=flags & AT_EMPTY_PATH)
        new = syscall.place(layout.rindex("p"), creates=True)
        _set_target(self._record(syscall, new), existing)
        if not syscall.error:
            self._add(new, link=existing.node.link if existing.node else None)

    def _symlink(self, syscall: FinishedSyscall) -> None:
        place = syscall.place(syscall.spec.logged.rindex("p"), creates=True)
        event = self._record(syscall, place)
        event.target = syscall.text(0)
        if self._resolver.is_garbled(event.target):
            event.flag("unresolved")
        if not syscall.error:
            self._add(place, link=event.target)

    def _alter(self, syscall: FinishedSyscall) -> None:
        name, layout = syscall.spec.name, syscall.spec.logged
        if "p" in layout:
            flags = syscall.values[len(layout) - 1] if name in ("fchownat", "fchmodat2") else 0
            place = syscall.place(layout.index("p"), follow=name != "lchown", flags=flags)
        else:
            place = syscall.descriptor_place(0)
        event = self._record(syscall, place)
        if event.kind == "file.chmod":
            event.mode = syscall.values[layout.index("-")] & 0o7777
        if place.node and _is_real_folder(place.node):
            event.directory = True

    def _change_folder(self, syscall: FinishedSyscall) -> None:
        if not syscall.error:
            by_name = syscall.spec.name == "chdir"
            place = syscall.place(0, follow=True) if by_name else syscall.descriptor_place(0)
            # A garbled name taints all below it anyway.
            trusted = place.sure or self._resolver.is_garbled(place.path)
            syscall.task.location.cwd = place.node if trusted else None
            syscall.task.location.by_alias = place.by_alias


@functools.lru_cache(256)
def access_of(open_flags: int) -> tuple[str, str | None]:
    """An open's `access` and `operation`."""
    may_write = open_flags & _WRITE_FLAGS and not open_flags & os.O_PATH
    does_both = open_flags & (os.O_ACCMODE | os.O_TRUNC | os.O_PATH) == os.O_RDWR
    return "write" if may_write else "read", "read-write" if does_both else None


def _is_real_folder(node: Node) -> bool:
    """False for names under /proc, which are all modelled as folders."""
    return node.children is not None and type(node) is Node


def _set_target(event: Event, place: Place) -> None:
    event.target = place.path
    if not place.sure:
        event.flag("unresolved")
