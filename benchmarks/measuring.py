"""What the benchmarks share."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil

from sandtrail import Sandbox
from sandtrail.home.layout import connect_to
from sandtrail.protocol.peers import pid_of_peer

SANDTRAIL = [sys.executable, "-m", "sandtrail"]
WORKLOADS = Path(__file__).with_name("workloads.py").read_text()
# `coding` copies the library of the Python that runs it, so that is always the system's.
SYSTEM_PYTHON = ["env", "PATH=/usr/bin:/bin", "python3"]
LONGEST_WORKLOAD_SECONDS = 300


def spread(values: Sequence[float], form: str = "×{:.2f}") -> str:
    low, middle, high = map(form.format, (min(values), statistics.median(values), max(values)))
    return f"{middle} ({low} to {high})".replace("(×", "(").replace("to ×", "to ")


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@contextlib.contextmanager
def new_home() -> Iterator[tuple[Path, Path]]:
    """A home, which commands then use, and a workspace."""
    with tempfile.TemporaryDirectory() as folder:
        home, workspace = Path(folder, "home"), Path(folder, "workspace")
        workspace.mkdir()
        os.environ["SANDTRAIL_HOME"] = str(home)
        try:
            yield home, workspace
        finally:
            os.environ["SANDTRAIL_HOME"] = str(home)  # another may have been made since
            stop_the_daemon()


def stop_the_daemon() -> None:
    subprocess.run([*SANDTRAIL, "down"], stderr=subprocess.DEVNULL)


def recorder_of(box: Sandbox, home: Path) -> psutil.Process:
    with connect_to(home / "switches" / box.id) as connection:
        return psutil.Process(pid_of_peer(connection))


def megabytes(process: psutil.Process) -> float:
    """Without the eBPF ring, which is 32 MiB of the kernel's and would count twice."""
    return sum(part.rss for part in process.memory_maps() if "bpf-map" not in part.path) / 2**20


def cpu_seconds(process: psutil.Process) -> float:
    """Of all its threads, to the nanosecond; /proc counts only hundredths."""
    return time.clock_gettime(~process.pid << 3 | 2)  # the id that clock_getcpuclockid(3) gives
