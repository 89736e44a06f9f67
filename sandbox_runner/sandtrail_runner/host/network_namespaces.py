"""Works for a moment in another network namespace."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from typing import Final

_CLONE_NEWNET: Final = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


@contextlib.contextmanager
def entered(existing: int | None = None) -> Iterator[None]:
    """Without a descriptor, it is a new one."""
    with open("/proc/thread-self/ns/net", "rb") as own:
        _check(_libc.setns(existing, _CLONE_NEWNET) if existing else _libc.unshare(_CLONE_NEWNET))
        try:
            yield
        finally:
            _check(_libc.setns(own.fileno(), _CLONE_NEWNET))


def looks_like_the_root_namespace() -> bool:
    """To a runsc from before release 20240807, which then refuses its own network stack."""
    return os.path.exists("/proc/sys/net/core/rmem_default")


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
