"""From asking for a sandbox to the end of its first command, for each back end, in one run.

Usage: python -m benchmarks.boot [BACKEND...]    The first is the baseline.
"""

import statistics
import sys
import time
from pathlib import Path

from benchmarks.measuring import new_home, spread
from sandtrail import Sandbox

ROUNDS = 5


def seconds(backend: str, workspace: Path) -> float:
    started = time.perf_counter()
    with Sandbox(workspace, backend=backend) as box:
        if not box.run(["true"]).effects.complete:
            sys.exit(f"{backend} lost events, so its time means nothing")
        return time.perf_counter() - started


def main() -> None:
    backends = sys.argv[1:] or ["gvisor", "firecracker"]
    with new_home() as (_, workspace):
        for backend in backends:
            seconds(backend, workspace)  # the first start builds what later ones find ready
        rounds = [[seconds(backend, workspace) for backend in backends] for _ in range(ROUNDS)]
    for index, backend in enumerate(backends):
        median = statistics.median(times[index] for times in rounds)
        print(f"{backend:<12} {median:.2f} s, {spread([t[index] / t[0] for t in rounds])}")


if __name__ == "__main__":
    main()
