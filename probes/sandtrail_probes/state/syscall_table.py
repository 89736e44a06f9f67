"""The system calls that Sandtrail watches."""

import platform
from typing import Final, NamedTuple

from sandtrail.model.events import FILE_KINDS, NET_KINDS

AT_FDCWD: Final = -100


class Syscall(NamedTuple):
    name: str
    kinds: tuple[str, ...]  # what a lost report of it may hide
    # Its arguments, if any is text: d a descriptor, p a path, v a list of strings, s a structure,
    # x a number (or a descriptor whose path gVisor leaves out), - anything after the last text.
    logged: str = ""


_OPEN, _PRIVILEGE, _SEND = ("file.open",), ("process.privilege",), ("net.send",)
# Its number on x86-64 and on arm64, and the call.
_TABLE: Final = [
    (2, None, Syscall("open", _OPEN)),
    (85, None, Syscall("creat", _OPEN)),
    (257, 56, Syscall("openat", _OPEN)),
    (133, None, Syscall("mknod", _OPEN, "p--")),
    (259, 33, Syscall("mknodat", _OPEN, "dp--")),
    (87, None, Syscall("unlink", ("file.delete",), "p")),
    (84, None, Syscall("rmdir", ("file.delete",), "p")),
    (263, 35, Syscall("unlinkat", ("file.delete",), "dp-")),
    (82, None, Syscall("rename", ("file.rename",), "pp")),
    (264, 38, Syscall("renameat", ("file.rename",), "dpxp")),
    (316, 276, Syscall("renameat2", ("file.rename",), "dpxp-")),
    (83, None, Syscall("mkdir", ("file.mkdir",), "p-")),
    (258, 34, Syscall("mkdirat", ("file.mkdir",), "dp-")),
    (86, None, Syscall("link", ("file.link",), "pp")),
    (265, 37, Syscall("linkat", ("file.link",), "dpxp-")),
    (88, None, Syscall("symlink", ("file.symlink",), "pp")),
    (266, 36, Syscall("symlinkat", ("file.symlink",), "pdp")),
    (90, None, Syscall("chmod", ("file.chmod",), "p-")),
    (91, 52, Syscall("fchmod", ("file.chmod",), "d-")),
    (268, 53, Syscall("fchmodat", ("file.chmod",), "dp-")),
    (92, None, Syscall("chown", ("file.chown",), "p--")),
    (94, None, Syscall("lchown", ("file.chown",), "p--")),
    (93, 55, Syscall("fchown", ("file.chown",), "d--")),
    (260, 54, Syscall("fchownat", ("file.chown",), "dp---")),
    (76, 45, Syscall("truncate", ("file.truncate",), "p-")),
    (77, 46, Syscall("ftruncate", ("file.truncate",), "d-")),
    (80, 49, Syscall("chdir", (), "p")),
    (81, 50, Syscall("fchdir", (), "d")),
    (319, 279, Syscall("memfd_create", ())),
    (436, 436, Syscall("close_range", ())),
    (59, 221, Syscall("execve", ("process.exec",), "pvv")),
    (322, 281, Syscall("execveat", ("process.exec",), "dpvv-")),
    (56, 220, Syscall("clone", ())),
    (57, None, Syscall("fork", ())),
    (58, None, Syscall("vfork", ())),
    (435, 435, Syscall("clone3", ())),
    (44, 206, Syscall("sendto", _SEND, "dxxxs-")),
    (46, 211, Syscall("sendmsg", _SEND, "ds-")),
    (307, 269, Syscall("sendmmsg", _SEND)),
    (105, 146, Syscall("setuid", _PRIVILEGE)),
    (106, 144, Syscall("setgid", _PRIVILEGE)),
    (113, 145, Syscall("setreuid", _PRIVILEGE)),
    (114, 143, Syscall("setregid", _PRIVILEGE)),
    (117, 147, Syscall("setresuid", _PRIVILEGE)),
    (119, 149, Syscall("setresgid", _PRIVILEGE)),
    (116, 159, Syscall("setgroups", _PRIVILEGE)),
    (272, 97, Syscall("unshare", _PRIVILEGE)),
    (308, 268, Syscall("setns", _PRIVILEGE)),
    (165, 40, Syscall("mount", _PRIVILEGE)),
    (166, 39, Syscall("umount2", _PRIVILEGE)),
    (155, 41, Syscall("pivot_root", _PRIVILEGE)),
    (161, 51, Syscall("chroot", _PRIVILEGE)),
    (428, 428, Syscall("open_tree", _PRIVILEGE)),
    (429, 429, Syscall("move_mount", _PRIVILEGE)),
    (430, 430, Syscall("fsopen", _PRIVILEGE)),
    (432, 432, Syscall("fsmount", _PRIVILEGE)),
    (433, 433, Syscall("fspick", _PRIVILEGE)),
    (438, 438, Syscall("pidfd_getfd", _PRIVILEGE)),
    (101, 117, Syscall("ptrace", _PRIVILEGE)),
    (310, 270, Syscall("process_vm_readv", _PRIVILEGE)),
    (311, 271, Syscall("process_vm_writev", _PRIVILEGE)),
    # The tested versions of gVisor refuse these.
    (437, 437, Syscall("openat2", _OPEN)),
    (425, 425, Syscall("io_uring_setup", FILE_KINDS + NET_KINDS)),
]
ON_ARM: Final = platform.machine() == "aarch64"
BY_NUMBER: Final = {
    number: call for x86, arm, call in _TABLE if (number := arm if ON_ARM else x86) is not None
}
OPENS: Final = frozenset({"open", "creat", "openat"})
ID_COUNTS: Final = {
    "setuid": 1, "setgid": 1, "setreuid": 2, "setregid": 2, "setresuid": 3, "setresgid": 3,
}  # fmt: skip


def signed(value: int) -> int:
    """A register as the 32-bit int that the kernel takes it for."""
    return (value + 2**31) % 2**32 - 2**31
