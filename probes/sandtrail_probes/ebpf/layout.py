"""The structures of bpf/record.h, and the rules that tell the probes which syscalls to report."""

import enum
import struct
from typing import Final, NamedTuple

from sandtrail.model.events import FILE_KINDS, NET_KINDS
from sandtrail_probes.state import syscall_table
from sandtrail_probes.state.syscall_table import ON_ARM, SyscallSpec

# Each field of a structure, and its format.
RECORD_FIELDS: Final = {
    "type": "H", "number": "H", "result": "i", "time": "Q", "started": "Q", "global_pid": "I",
    "host_pid": "I", "pid": "I", "uid": "I", "mount_namespace": "I", "values": "5I",
    "lengths": "5I", "gid": "I",
}  # fmt: skip
RULE_FIELDS: Final = {"handling": "B", "folder": "2B", "name": "2B", "unused": "3x"}
SETTINGS_FIELDS: Final = {
    "recorder_pid_namespace": "I", "pid_depth": "I", "alarm_bytes": "Q", "lost": "Q",
}  # fmt: skip
RECORD, RULE, SETTINGS = (
    struct.Struct("=" + "".join(fields.values()))
    for fields in (RECORD_FIELDS, RULE_FIELDS, SETTINGS_FIELDS)
)
NO_ARGUMENT: Final = 7
NUMBER_32_BIT: Final = 0xFFFF


class Record(enum.IntEnum):
    OPEN = 1
    CALL = 2  # any other syscall; the names are those in C
    SOCKET = 3
    EXEC = 4
    FORK = 5
    EXIT = 6
    BLIND = 7
    PROBE = 8


class Handle(enum.IntEnum):
    OPEN = 1
    OPENAT2 = 2
    CALL = 3
    EXEC = 4
    CLONE = 5
    CLONE3 = 6
    ADDRESS = 7
    ACCEPT = 8
    SENDTO = 9
    SENDMSG = 10
    SENDMMSG = 11
    BLIND = 12


_PRIVILEGE: Final = ("process.privilege",)
# Those that gVisor has typed points for, or does not implement: x86-64, arm64, the syscall.
_FURTHER: Final = [
    (42, 203, SyscallSpec("connect", ("net.connect",))),
    (49, 200, SyscallSpec("bind", ("net.bind",))),
    (43, 202, SyscallSpec("accept", ("net.accept",))),
    (288, 242, SyscallSpec("accept4", ("net.accept",))),
    (304, 265, SyscallSpec("open_by_handle_at", ("file.open",))),
    (452, 452, SyscallSpec("fchmodat2", ("file.chmod",), "dp--")),
    (426, 426, SyscallSpec("io_uring_enter", FILE_KINDS + NET_KINDS)),
    (442, 442, SyscallSpec("mount_setattr", _PRIVILEGE)),
]
# The kernel is asked for working directories and descriptors, so these need no following.
_NOT_NEEDED: Final = ("chdir", "fchdir", "memfd_create", "close_range")
BY_NUMBER: Final = {
    **{n: spec for n, spec in syscall_table.BY_NUMBER.items() if spec.name not in _NOT_NEEDED},
    **{arm if ON_ARM else x86: spec for x86, arm, spec in _FURTHER},
}
_HANDLING: Final = {
    **dict.fromkeys(["open", "creat", "openat", "open_by_handle_at"], Handle.OPEN),
    **dict.fromkeys(["execve", "execveat"], Handle.EXEC),
    **dict.fromkeys(["clone", "fork", "vfork"], Handle.CLONE),
    **dict.fromkeys(["connect", "bind"], Handle.ADDRESS),
    **dict.fromkeys(["accept", "accept4"], Handle.ACCEPT),
    **dict.fromkeys(["io_uring_setup", "io_uring_enter"], Handle.BLIND),
    **{n: Handle[n.upper()] for n in ("openat2", "clone3", "sendto", "sendmsg", "sendmmsg")},
}
_OPEN_LAYOUTS: Final = {"open": "p", "creat": "p", "openat": "dp", "openat2": "dp"}


def path_arguments(spec: SyscallSpec) -> list[tuple[int, int]]:
    """For each file that the syscall names, which argument is its descriptor and which its name."""
    layout = _OPEN_LAYOUTS.get(spec.name, spec.logged)
    named = [
        (index - 1 if index and layout[index - 1] in "dx" else NO_ARGUMENT, index)
        for index, kind in enumerate(layout)
        if kind == "p"
    ]
    return named or ([(0, NO_ARGUMENT)] if layout.startswith("d") else [])


class SyscallShape(NamedTuple):
    spec: SyscallSpec
    paths: list[tuple[int, int]]
    flags: int | None  # which argument of an open has them


SHAPES: Final = {
    number: SyscallShape(spec, path_arguments(spec), {"open": 1, "creat": None}.get(spec.name, 2))
    for number, spec in BY_NUMBER.items()
}


def rule_for(spec: SyscallSpec) -> bytes:
    first, second = [*path_arguments(spec), *[(NO_ARGUMENT, NO_ARGUMENT)] * 2][:2]
    handling = _HANDLING.get(spec.name, Handle.CALL)
    return RULE.pack(handling, first[0], second[0], first[1], second[1])


def all_rules() -> bytes:
    specs = map(BY_NUMBER.get, range(max(BY_NUMBER) + 1))
    return b"".join(rule_for(spec) if spec else bytes(RULE.size) for spec in specs)
