"""What recording costs: each workload recorded and unrecorded, in turn, in one run.

Usage: python -m benchmarks.overhead [--backend NAME] [--pairs N] [WORKLOAD...]
For comparison it also runs each unrecorded: in bubblewrap under strace, and in gVisor beside a
process that only keeps a core busy.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.measuring import SANDTRAIL, UNGUARDED, WORKLOADS, new_home, spread

STRACE = ["strace", "-f", "--seccomp-bpf", "-y", "-o/tmp/log", "-etrace=%file,%process,%network"]


def recorder_peak_mb(run: subprocess.Popen[str]) -> float:
    peak_kb = 0
    while run.poll() is None:
        try:
            for pid in Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split():
                if b"sandtrail_runner" in Path(f"/proc/{pid}/cmdline").read_bytes():
                    status = Path(f"/proc/{pid}/status").read_text()
                    peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        except OSError:
            pass  # it ended just now
        time.sleep(0.1)
    return peak_kb / 1024


def measure(
    workload: str, backend: str, record: str, wrapper: Sequence[str] = ()
) -> tuple[float, float]:
    """The workload's own seconds, and the recorder's peak memory."""
    options = ["--quiet", "--name", workload, "--backend", backend, "--record", record]
    options += UNGUARDED  # which has a benchmark of its own
    command = [*SANDTRAIL, "run", *options, "--", *wrapper, "python3", "workloads.py", workload]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ) as run:
        peak = recorder_peak_mb(run)
        return float(run.communicate()[0]), peak


def stored_events(workload: str) -> int:
    """Also waits until the daemon has loaded them, so that it is idle for the next run."""
    account = json.loads(subprocess.check_output([*SANDTRAIL, "show", "--json", workload]))
    if not account["complete"]:
        sys.exit(f"{workload} lost events, so its time means nothing")
    return int(account["effects"]["events"])


def rival_seconds(workload: str, backend: str) -> float:
    if backend == "bubblewrap":
        return measure(workload, backend, "none", STRACE)[0]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as neighbour:
        try:
            return measure(workload, backend, "none")[0]
        finally:
            neighbour.kill()


def report(workload: str, backend: str, pairs: int) -> None:
    ratios, rival_ratios, baselines, peaks = [], [], [], []
    for _ in range(pairs):
        baseline, _ = measure(workload, backend, "none")
        seconds, peak = measure(workload, backend, "all")
        events = stored_events(workload)
        ratios.append(seconds / baseline)
        baselines.append(baseline)
        peaks.append(peak)
        if len(rival_ratios) < max(1, pairs // 2):
            rival_ratios.append(rival_seconds(workload, backend) / baseline)
    rival = "strace" if backend == "bubblewrap" else "unrecorded, beside a busy core"
    print(
        f"{workload:<7} {spread(ratios)} of {statistics.median(baselines):.2f} s, "
        f"{events:,} events, recorder {max(peaks):.0f} MB; {rival} {spread(rival_ratios)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="gvisor")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("workloads", nargs="*", default=["coding", "spawn", "storm"])
    arguments = parser.parse_args()
    with new_home() as (_, workspace):
        (workspace / "workloads.py").write_text(WORKLOADS)
        os.chdir(workspace)
        subprocess.run([*SANDTRAIL, "ls"], capture_output=True)  # or its start is measured
        for workload in arguments.workloads:
            report(workload, arguments.backend, arguments.pairs)


if __name__ == "__main__":
    main()
