"""From asking for a sandbox to the end of its first command, for each back end, in one run.

Usage: python benchmarks/boot.py [BACKEND...]    The first is the baseline.
"""

import statistics
import sys
import tempfile
import time

from sandtrail import Sandbox

ROUNDS = 5


def seconds(backend: str) -> float:
    with tempfile.TemporaryDirectory() as workspace:
        started = time.perf_counter()
        with Sandbox(workspace, backend=backend, labels={"benchmark": "boot"}) as box:
            if not box.run(["true"]).effects.complete:
                sys.exit(f"{backend} lost events, so its time means nothing")
            return time.perf_counter() - started


backends = sys.argv[1:] or ["gvisor", "firecracker"]
rounds = [[seconds(backend) for backend in backends] for _ in range(ROUNDS)]
for index, backend in enumerate(backends):
    ratios = [times[index] / times[0] for times in rounds]
    print(
        f"{backend:<12} {statistics.median(times[index] for times in rounds):.2f} s, "
        f"×{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )
