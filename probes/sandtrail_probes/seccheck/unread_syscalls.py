"""Syscalls whose effects Sandtrail cannot read from gVisor. Each one that works is a gap."""

from collections.abc import Iterable
from typing import Final

from sandtrail_probes.state.syscall_table import ON_ARM

# Linux's syscalls up to 6.17. Those neither watched nor named below cause no kind of event.
_CLASSIFIED: Final = frozenset({*range(295 if ON_ARM else 337), *range(424, 470)})
# The numbers are for x86-64 and for arm64.
_REFUSED_SO_FAR: Final = {
    "uselib": (134, None),
    "acct": (163, 89),
    "swapon": (167, 224),
    "init_module": (175, 105),
    "kexec_load": (246, 104),
    "fanotify_init": (300, 262),
    "open_by_handle_at": (304, 265),
    "finit_module": (313, 273),
    "kexec_file_load": (320, 294),
}
# gVisor has no trace points for these yet, and does not trace at all if asked for one it lacks.
_NEWER_THAN_GVISOR: Final = {442: "mount_setattr", 452: "fchmodat2", 467: "open_tree_attr"}
_OLDER: Final = {pair[ON_ARM]: name for name, pair in _REFUSED_SO_FAR.items() if pair[ON_ARM]}


def numbers_to_watch(implemented: Iterable[int]) -> list[int]:
    new = (n for n in implemented if n not in _CLASSIFIED or n in _NEWER_THAN_GVISOR)
    return sorted({*filter(None, _OLDER), *new})


def name_of(number: int) -> str:
    return _OLDER.get(number) or _NEWER_THAN_GVISOR.get(number, f"system call {number}")
