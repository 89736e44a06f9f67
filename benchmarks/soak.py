"""Many busy sandboxes for a long time: whether every event is stored, and memory stays flat.

Half are gVisor and half bubblewrap. Each makes, renames and deletes files and starts processes as
fast as it can, and counts its rounds.
"""

import argparse
import contextlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.measuring import megabytes, new_home, recorder_of
from sandtrail import Client, Sandbox
from sandtrail.client import running_daemon
from sandtrail.home import Home

BUSY = """
import os, sys, time
rounds, end = 0, time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    rounds += 1
    os.close(os.open(f"/tmp/busy-{rounds}", os.O_CREAT | os.O_WRONLY))
    os.rename(f"/tmp/busy-{rounds}", "/tmp/busy-done")
    os.unlink("/tmp/busy-done")
    if rounds % 100 == 0:
        os.waitpid(os.posix_spawn("/usr/bin/true", ["true"], {}), 0)
print(rounds)
"""
STORED = """SELECT sandbox_id, countIf(startsWith(path, '/tmp/busy-')) AS files, count() AS rows,
    max(seq) AS last, countIf(kind = 'gap') AS gaps FROM events GROUP BY sandbox_id"""
SAMPLES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandboxes", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=600)
    asked = parser.parse_args()
    with new_home() as (home, workspace):
        (client := Client()).sandboxes()
        daemon = psutil.Process(running_daemon(Home.open()).pid)
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(asked.sandboxes) as pool:
            backends = (("gvisor", "bubblewrap")[n % 2] for n in range(asked.sandboxes))
            boxes = [stack.enter_context(Sandbox(workspace, backend=b)) for b in backends]
            recorders = [recorder_of(box, home) for box in boxes]
            command = ["python3", "-Sc", BUSY, str(asked.seconds)]
            running = {box.id: pool.submit(box.run, command) for box in boxes}
            memory = []
            for _ in range(SAMPLES):
                time.sleep(asked.seconds / SAMPLES)
                memory.append((sum(map(megabytes, recorders)) / len(boxes), megabytes(daemon)))
            expected = {id: 3 * int(run.result().stdout) for id, run in running.items()}
        rows = client.sql(STORED)
    for name, sizes in zip(("a recorder", "the daemon"), zip(*memory, strict=True), strict=True):
        growth = max(sizes[SAMPLES // 2 :]) / max(sizes[: SAMPLES // 2])
        print(f"{name}: {', '.join(f'{s:.0f}' for s in sizes)} MB; later peak ×{growth:.2f}")
    stored = {row["sandbox_id"]: row["files"] for row in rows}
    if stored != expected or any(row["gaps"] or row["rows"] != row["last"] for row in rows):
        sys.exit(
            f"events were lost: {sum(stored.values()):,} of {sum(expected.values()):,}; {rows}"
        )
    print(f"{len(rows)} sandboxes: all {sum(expected.values()):,} file events are stored, once")


if __name__ == "__main__":
    main()
