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
from sandtrail.protocol import control
from sandtrail.protocol.peers import pid_of_peer

SANDTRAIL = [sys.executable, "-m", "sandtrail"]
UNGUARDED = ["--no-diff", "--allow-git-hooks"]  # then it has nothing to do, and is left out
WORKLOADS = Path(__file__).with_name("workloads.py").read_text()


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
            stop_the_daemon()


def stop_the_daemon() -> None:
    subprocess.run([*SANDTRAIL, "down"], stderr=subprocess.DEVNULL)


def recorder_of(box: Sandbox, home: Path) -> psutil.Process:
    with connect_to(home / "switches" / box.id) as connection:
        return psutil.Process(pid_of_peer(connection))


def megabytes(process: psutil.Process) -> float:
    """Without the eBPF ring, which is 32 MiB of the kernel's and would count twice."""
    return sum(part.rss for part in process.memory_maps() if "bpf-map" not in part.path) / 2**20


def run_workload(box: Sandbox, workload: str) -> float:
    """Its own seconds."""
    return float(box.run(["python3", "-c", WORKLOADS, workload]).stdout)


def events_of(box: Sandbox) -> int:
    """So far. A run that lost events does not count."""
    record = box._handle.request(control.Describe())
    if record.gaps:
        sys.exit(f"{box.name} lost events, so its figures mean nothing")
    return record.events
