"""The CPU and memory of a sandbox's processes on the host, measured only when someone asks."""

import contextlib
import time
from collections.abc import Callable, Iterable
from typing import Final

import psutil

from sandtrail.protocol.control import Usage

_FRESH_SECONDS: Final = 1.5


def own_descendants() -> list[int]:
    return [child.pid for child in psutil.Process().children(recursive=True)]


class Meter:
    def __init__(self, pids: Callable[[], Iterable[int]]) -> None:
        self._pids = pids
        self._usage = Usage()
        self._last: tuple[float, float] | None = None  # when, and the CPU seconds until then

    def usage(self) -> Usage:
        now = time.monotonic()
        if self._last and now - self._last[0] < _FRESH_SECONDS:
            return self._usage
        seconds, memory = 0.0, 0
        for pid in self._pids():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                seconds += sum(process.cpu_times()[:4])  # its own, and its ended children's
                memory += _memory_of(process)
        cores = max(0, seconds - self._last[1]) / (now - self._last[0]) if self._last else None
        self._usage, self._last = Usage(cores, memory), (now, seconds)
        return self._usage


def _memory_of(process: psutil.Process) -> int:
    """Shared pages count once: gVisor maps a sandbox's memory into several processes."""
    try:
        return process.memory_full_info().pss
    except psutil.AccessDenied:
        return process.memory_info().rss
