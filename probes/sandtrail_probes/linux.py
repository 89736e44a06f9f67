"""Syscalls that `os` lacks, in any Python or in one built for an old C library (conda's)."""

import ctypes
import os
from typing import Final

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _PIDFD_GETFD = 424, 434, 438  # on every architecture
_MFD_CLOEXEC: Final = 1
_libc = ctypes.CDLL(None, use_errno=True)


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(_PIDFD_OPEN, pid, 0))


def pidfd_getfd(pidfd: int, fd: int) -> int:
    return _checked(_libc.syscall(_PIDFD_GETFD, pidfd, fd, 0))


def pidfd_kill(pidfd: int) -> None:
    _checked(_libc.syscall(_PIDFD_SEND_SIGNAL, pidfd, 9, None, 0))


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def _checked(fd: int) -> int:
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd
