"""The syscalls that Sandtrail watches."""

import platform
from typing import Final, NamedTuple

from sandtrail.model.events import FILE_KINDS, NET_KINDS

AT_FDCWD: Final = -100


class SyscallSpec(NamedTuple):
    """What is the same for every use of a syscall."""

    name: str
    kinds: tuple[str, ...]  # what a lost report of it may hide
    # Its arguments, if any is text: d a descriptor, p a path, v a list of strings, s a structure,
    # x a number (or a descriptor whose path gVisor leaves out), - anything after the last text.
    logged: str = ""


_OPEN, _PRIVILEGE, _SEND = ("file.open",), ("process.privilege",), ("net.send",)
# Its number on x86-64 and on arm64, and the syscall.
_TABLE: Final = [
    (2, None, SyscallSpec("open", _OPEN)),
    (85, None, SyscallSpec("creat", _OPEN)),
    (257, 56, SyscallSpec("openat", _OPEN)),
    (133, None, SyscallSpec("mknod", _OPEN, "p--")),
    (259, 33, SyscallSpec("mknodat", _OPEN, "dp--")),
    (87, None, SyscallSpec("unlink", ("file.delete",), "p")),
    (84, None, SyscallSpec("rmdir", ("file.delete",), "p")),
    (263, 35, SyscallSpec("unlinkat", ("file.delete",), "dp-")),
    (82, None, SyscallSpec("rename", ("file.rename",), "pp")),
    (264, 38, SyscallSpec("renameat", ("file.rename",), "dpxp")),
    (316, 276, SyscallSpec("renameat2", ("file.rename",), "dpxp-")),
    (83, None, SyscallSpec("mkdir", ("file.mkdir",), "p-")),
    (258, 34, SyscallSpec("mkdirat", ("file.mkdir",), "dp-")),
    (86, None, SyscallSpec("link", ("file.link",), "pp")),
    (265, 37, SyscallSpec("linkat", ("file.link",), "dpxp-")),
    (88, None, SyscallSpec("symlink", ("file.symlink",), "pp")),
    (266, 36, SyscallSpec("symlinkat", ("file.symlink",), "pdp")),
    (90, None, SyscallSpec("chmod", ("file.chmod",), "p-")),
    (91, 52, SyscallSpec("fchmod", ("file.chmod",), "d-")),
    (268, 53, SyscallSpec("fchmodat", ("file.chmod",), "dp-")),
    (92, None, SyscallSpec("chown", ("file.chown",), "p--")),
    (94, None, SyscallSpec("lchown", ("file.chown",), "p--")),
    (93, 55, SyscallSpec("fchown", ("file.chown",), "d--")),
    (260, 54, SyscallSpec("fchownat", ("file.chown",), "dp---")),
    (76, 45, SyscallSpec("truncate", ("file.truncate",), "p-")),
    (77, 46, SyscallSpec("ftruncate", ("file.truncate",), "d-")),
    (80, 49, SyscallSpec("chdir", (), "p")),
    (81, 50, SyscallSpec("fchdir", (), "d")),
    (319, 279, SyscallSpec("memfd_create", ())),
    (436, 436, SyscallSpec("close_range", ())),
    (59, 221, SyscallSpec("execve", ("process.exec",), "pvv")),
    (322, 281, SyscallSpec("execveat", ("process.exec",), "dpvv-")),
    (56, 220, SyscallSpec("clone", ())),
    (57, None, SyscallSpec("fork", ())),
    (58, None, SyscallSpec("vfork", ())),
    (435, 435, SyscallSpec("clone3", ())),
    (44, 206, SyscallSpec("sendto", _SEND, "dxxxs-")),
    (46, 211, SyscallSpec("sendmsg", _SEND, "ds-")),
    (307, 269, SyscallSpec("sendmmsg", _SEND)),
    (105, 146, SyscallSpec("setuid", _PRIVILEGE)),
    (106, 144, SyscallSpec("setgid", _PRIVILEGE)),
    (113, 145, SyscallSpec("setreuid", _PRIVILEGE)),
    (114, 143, SyscallSpec("setregid", _PRIVILEGE)),
    (117, 147, SyscallSpec("setresuid", _PRIVILEGE)),
    (119, 149, SyscallSpec("setresgid", _PRIVILEGE)),
    (116, 159, SyscallSpec("setgroups", _PRIVILEGE)),
    (272, 97, SyscallSpec("unshare", _PRIVILEGE)),
    (308, 268, SyscallSpec("setns", _PRIVILEGE)),
    (165, 40, SyscallSpec("mount", _PRIVILEGE)),
    (166, 39, SyscallSpec("umount2", _PRIVILEGE)),
    (155, 41, SyscallSpec("pivot_root", _PRIVILEGE)),
    (161, 51, SyscallSpec("chroot", _PRIVILEGE)),
    (428, 428, SyscallSpec("open_tree", _PRIVILEGE)),
    (429, 429, SyscallSpec("move_mount", _PRIVILEGE)),
    (430, 430, SyscallSpec("fsopen", _PRIVILEGE)),
    (432, 432, SyscallSpec("fsmount", _PRIVILEGE)),
    (433, 433, SyscallSpec("fspick", _PRIVILEGE)),
    (438, 438, SyscallSpec("pidfd_getfd", _PRIVILEGE)),
    (101, 117, SyscallSpec("ptrace", _PRIVILEGE)),
    (310, 270, SyscallSpec("process_vm_readv", _PRIVILEGE)),
    (311, 271, SyscallSpec("process_vm_writev", _PRIVILEGE)),
    # The tested versions of gVisor refuse these.
    (437, 437, SyscallSpec("openat2", _OPEN)),
    (425, 425, SyscallSpec("io_uring_setup", FILE_KINDS + NET_KINDS)),
]
ON_ARM: Final = platform.machine() == "aarch64"
BY_NUMBER: Final = {
    number: spec for x86, arm, spec in _TABLE if (number := arm if ON_ARM else x86) is not None
}
OPENS: Final = frozenset({"open", "creat", "openat"})
ID_COUNTS: Final = {
    "setuid": 1, "setgid": 1, "setreuid": 2, "setregid": 2, "setresuid": 3, "setresgid": 3,
}  # fmt: skip


def signed(value: int) -> int:
    """A register as the 32-bit int that the kernel takes it for."""
    return (value + 2**31) % 2**32 - 2**31
