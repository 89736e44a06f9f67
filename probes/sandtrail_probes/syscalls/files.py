"""File events, and what each does to the model. The commonest are in native/files.c."""

from collections.abc import Callable
from functools import partial

from sandtrail.model.events import Event
from sandtrail_probes import native
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.state.paths import Place
from sandtrail_probes.syscalls.finished import FinishedSyscall


def file_handlers(processes: ProcessTable) -> dict[str, Callable[[FinishedSyscall], None]]:
    """By syscall. Each records it, and applies it to the model if it succeeded."""
    handlers: dict[str, Callable[[ProcessTable, FinishedSyscall], None]] = {
        **dict.fromkeys(["unlink", "rmdir", "unlinkat"], native.record_delete),
        **dict.fromkeys(["rename", "renameat", "renameat2"], native.record_rename),
        **dict.fromkeys(["mkdir", "mkdirat", "mknod", "mknodat"], native.record_make),
        **dict.fromkeys(["link", "linkat"], native.record_link),
        **dict.fromkeys(["symlink", "symlinkat"], _symlink),
        **dict.fromkeys(["chmod", "fchmod", "fchmodat", "fchmodat2"], _alter),
        **dict.fromkeys(["truncate", "ftruncate"], _alter),
        **dict.fromkeys(["chown", "lchown", "fchown", "fchownat"], _alter),
        **dict.fromkeys(["chdir", "fchdir"], _change_folder),
    }
    return {name: partial(handle, processes) for name, handle in handlers.items()}


def _record(processes: ProcessTable, syscall: FinishedSyscall, place: Place) -> Event:
    process, kind = syscall.task.process, syscall.spec.kinds[0]
    event = processes.record(process, kind, syscall.time_ns, syscall.error)
    place.describe(event)
    return event


def _symlink(processes: ProcessTable, syscall: FinishedSyscall) -> None:
    place = syscall.place(syscall.spec.logged.rindex("p"), creates=True)
    event = _record(processes, syscall, place)
    event.target = syscall.text(0)
    if syscall.resolver.is_garbled(event.target):
        event.flag("unresolved")
    if not syscall.error and place.folder:
        syscall.resolver.tree.add(place.folder, place.name, link=event.target)


def _alter(processes: ProcessTable, syscall: FinishedSyscall) -> None:
    name, layout = syscall.spec.name, syscall.spec.logged
    if "p" in layout:
        flags = syscall.values[len(layout) - 1] if name in ("fchownat", "fchmodat2") else 0
        place = syscall.place(layout.index("p"), follow=name != "lchown", flags=flags)
    else:
        place = syscall.descriptor_place(0)
    event = _record(processes, syscall, place)
    if event.kind == "file.chmod":
        event.mode = syscall.values[layout.index("-")] & 0o7777
    if native.is_real_folder(place.node):
        event.directory = True


def _change_folder(_: ProcessTable, syscall: FinishedSyscall) -> None:
    if not syscall.error:
        by_name = syscall.spec.name == "chdir"
        place = syscall.place(0, follow=True) if by_name else syscall.descriptor_place(0)
        # A garbled name taints all below it anyway.
        trusted = place.sure or syscall.resolver.is_garbled(place.path)
        syscall.task.location.cwd = place.node if trusted else None
        syscall.task.location.by_alias = place.by_alias
