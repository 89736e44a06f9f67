"""What keeping a workspace's changes costs, and how far a response lags behind the act.

Usage: python benchmarks/answers.py [BACKEND...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sandtrail import Sandbox

ROUNDS = 5
FILES = 50_000
# It notes the time of the act, and then each further millisecond that it gets.
ACT = """
import os, time
log = os.open('log', os.O_CREAT | os.O_WRONLY | os.O_TRUNC); open('.env').close()
while True: os.write(log, b'%d\\n' % time.monotonic_ns()); time.sleep(0.001)
"""


def sandtrail(home: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "sandtrail", *arguments]
    subprocess.run(
        command, env=os.environ | {"SANDTRAIL_HOME": str(home)}, capture_output=True, check=True
    )


def run_seconds(home: Path, workspace: Path, backend: str, *, diff: bool) -> float:
    started = time.perf_counter()
    options = [
        "-q",
        f"--backend={backend}",
        f"--workspace={workspace}",
        *["--no-diff"] * (not diff),
    ]
    sandtrail(home, "run", *options, "--", "true")
    return time.perf_counter() - started


def report_diff(folder: Path, backend: str) -> None:
    workspace, home = folder / "large", folder / "home"
    for number in range(FILES):
        (path := workspace / f"{number % 2000}" / f"{number}").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(f"file {number}\n" * 100)
    first = run_seconds(home, workspace, backend, diff=True)
    sandtrail(home, "ls")  # or the daemon's start is measured
    pairs = [
        [run_seconds(home, workspace, backend, diff=diff) for diff in (False, True)]
        for _ in range(ROUNDS)
    ]
    sandtrail(home, "down")
    added = [kept - plain for plain, kept in pairs]
    print(
        f"{backend:<11} {FILES:,} unchanged files add {statistics.median(added):.2f} s "
        f"({min(added):.2f} to {max(added):.2f}), "
        f"×{statistics.median(kept / plain for plain, kept in pairs):.2f}; first run {first:.1f} s"
    )


def report_kill(folder: Path, backend: str) -> None:
    (workspace := folder / "small").mkdir()
    (workspace / ".env").touch()
    (policy := folder / "policy.toml").write_text("[rules]\nkill = ['credential-read']")
    lags = []
    for _ in range(4 * ROUNDS):
        (workspace / "log").unlink(missing_ok=True)
        with Sandbox(workspace, backend=backend, home=folder / "home", policy=policy) as box:
            box.run(["python3", "-Sc", ACT], timeout=30)
        times = [int(line) for line in (workspace / "log").read_text().split()] or [0]
        lags.append((times[-1] - times[0]) / 1e6)
    typical = statistics.median(lags)
    print(f"{backend:<11} killed {typical:.0f} ms after the act (at most {max(lags):.0f})")


for chosen in sys.argv[1:] or ["gvisor", "bubblewrap"]:
    with tempfile.TemporaryDirectory() as name:
        report_diff(Path(name), chosen)
        report_kill(Path(name), chosen)
