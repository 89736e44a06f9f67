"""Many busy sandboxes for a long time: whether every event is stored, and memory stays flat.

Half are gVisor and half bubblewrap. Each makes, reads, renames and deletes files of ever new names
and starts processes as fast as it can, and counts its rounds. Every tenth is in its workspace.
"""

import argparse
import contextlib
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.measuring import megabytes, new_home, recorder_of
from sandtrail import Client, Sandbox
from sandtrail.home.layout import Home
from sandtrail.sdk.transport import running_daemon

BUSY = """
import os, sys, time
rounds, end = 0, time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    rounds += 1
    name = "/tmp/busy-" if rounds % 10 else "/workspace/busy-"
    os.close(os.open(f"{name}{rounds}", os.O_CREAT | os.O_WRONLY))
    os.close(os.open(f"{name}{rounds}", os.O_RDONLY))
    os.rename(f"{name}{rounds}", f"{name}done")
    os.unlink(f"{name}done")
    if rounds % 100 == 0:
        os.waitpid(os.posix_spawn("/usr/bin/true", ["true"], {}), 0)
print(rounds)
"""
EVENTS_A_ROUND = 4
STORED = """SELECT sandbox_id, countIf(path LIKE '%/busy-%') AS files, count() AS rows,
    max(seq) AS last, countIf(kind = 'gap') AS gaps FROM events GROUP BY sandbox_id"""
BACKENDS = ("gvisor", "bubblewrap")
PERIODS, SAMPLES_A_PERIOD = 10, 3


def watch_memory(groups: dict[str, list[psutil.Process]], seconds: float) -> None:
    """Prints each group's mean in each tenth of the time."""
    started, count = time.monotonic(), PERIODS * SAMPLES_A_PERIOD
    samples: dict[str, list[float]] = {name: [] for name in groups}
    for number in range(1, count + 1):
        time.sleep(max(0, started + seconds * number / count - time.monotonic()))
        for name, processes in groups.items():
            samples[name].append(statistics.mean(map(megabytes, processes)))
    for name, sizes in samples.items():
        means = [
            statistics.mean(sizes[start : start + SAMPLES_A_PERIOD])
            for start in range(0, count, SAMPLES_A_PERIOD)
        ]
        growth = max(sizes[count // 2 :]) / max(sizes[: count // 2])
        print(f"{name}: {', '.join(f'{mean:.0f}' for mean in means)} MB; later peak ×{growth:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandboxes", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=600)
    asked = parser.parse_args()
    with new_home() as (home, workspaces):
        (client := Client()).sandboxes()
        groups = {"the daemon": [psutil.Process(running_daemon(Home.open()).pid)]}
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(asked.sandboxes) as pool:
            boxes = []
            for number in range(asked.sandboxes):
                (workspace := workspaces / str(number)).mkdir()
                backend = BACKENDS[number % 2]
                boxes.append(box := stack.enter_context(Sandbox(workspace, backend=backend)))
                groups.setdefault(f"a recorder of {backend}", []).append(recorder_of(box, home))
            command = ["python3", "-Sc", BUSY, str(asked.seconds)]
            running = {box.id: pool.submit(box.run, command) for box in boxes}
            watch_memory(groups, asked.seconds)
            expected = {i: EVENTS_A_ROUND * int(run.result().stdout) for i, run in running.items()}
        rows = client.sql(STORED)
    stored = {row["sandbox_id"]: row["files"] for row in rows}
    if stored != expected or any(row["gaps"] or row["rows"] != row["last"] for row in rows):
        sys.exit(
            f"events were lost: {sum(stored.values()):,} of {sum(expected.values()):,}; {rows}"
        )
    print(f"{len(rows)} sandboxes: all {sum(expected.values()):,} file events are stored, once")


if __name__ == "__main__":
    main()
