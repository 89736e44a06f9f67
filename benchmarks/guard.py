"""What the guard costs: on a workload, and among many files.

Usage: python -m benchmarks.guard [--backend NAME] [--pairs N] [--files N] [WORKLOAD...]
Both sides of each pair are recorded.
"""

import argparse
import functools
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.measuring import SANDTRAIL, SYSTEM_PYTHON, WORKLOADS, new_home, spread, timed

UNGUARDED = ["--no-diff", "--allow-git-hooks"]  # then it has nothing to do, and is left out
FEW_FILES = 500
EDIT = "echo edited >> 4/9/99; rm -f 3/9/98; echo new > 2/9/new"


def sandtrail(*words: str, folder: Path | None = None) -> str:
    command = [*SANDTRAIL, *words]
    done = subprocess.run(
        command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def workload_seconds(workload: str, backend: str, options: list[str]) -> float:
    chosen = ["--name", workload, "--backend", backend, *options]
    seconds = float(sandtrail("run", *chosen, "--", *SYSTEM_PYTHON, "workloads.py", workload))
    # This also waits until the daemon has loaded the events, so that it is idle for the next run.
    if not json.loads(sandtrail("show", "--json", workload))["complete"]:
        sys.exit(f"{workload} lost events, so its time means nothing")
    return seconds


def report_workload(workload: str, backend: str, pairs: int) -> None:
    sides = {"without": UNGUARDED, "with": [], "hiding": ["--hide", ".env"]}
    Path("policy.toml").write_text('[rules]\nblock = ["high"]')
    sides["blocking"] = ["--policy", "policy.toml"]
    seconds: dict[str, list[float]] = {side: [] for side in sides}
    for pair in range(pairs):
        for side in list(sides)[:: (-1) ** pair]:
            seconds[side].append(workload_seconds(workload, backend, sides[side]))
    guarded, hiding, blocking = (
        spread([own / bare for own, bare in zip(seconds[side], seconds["without"], strict=True)])
        for side in ("with", "hiding", "blocking")
    )
    usual = statistics.median(seconds["without"])
    print(f"{workload:<7} {guarded} of {usual:.2f} s without the guard; with --hide {hiding}")
    print(f"{'':<7} {blocking} while rules judge each change first")


def make_project(folder: Path, files: int) -> None:
    """In folders of 100, of which EDIT finds the same ones at any size."""
    for number in range(files):
        leaf = folder / str(number // 100 % 50) / str(9 + number // 5000)
        if not number % 100:
            leaf.mkdir(parents=True)
        (leaf / str(number % 100)).write_text(f"file {number}\n")


def call_seconds(project: Path, backend: str) -> tuple[float, float]:
    """Of a whole `run`, and of an `exec`. Both are then undone, and that is checked."""
    run = functools.partial(sandtrail, folder=project)
    options, edit = ["--name", "edit", "--backend", backend], ["--", "sh", "-c", EDIT]
    whole = timed(lambda: run("run", *options, *edit))
    run("restore", "edit", "--yes")
    run("create", *options)
    one_call = statistics.median(timed(lambda: run("exec", "edit", *edit)) for _ in range(3))
    run("stop", "edit")
    run("restore", "edit", "--yes")
    texts = [(project / name).read_text() for name in ("4/9/99", "3/9/98")]
    if texts != ["file 499\n", "file 398\n"] or (project / "2/9/new").exists():
        sys.exit("the edit was not undone")
    return whole, one_call


def report_sizes(home: Path, folder: Path, backend: str, pairs: int, files: int) -> None:
    projects = [folder / "few", folder / "many"]
    for project, size in zip(projects, (FEW_FILES, files), strict=True):
        make_project(project, size)
    os.sync()
    before = (home / "contents.sqlite").stat().st_size if (home / "contents.sqlite").exists() else 0
    measured = [[call_seconds(project, backend) for project in projects] for _ in range(pairs)]
    for index, what in enumerate(("run", "exec")):
        ratios = spread([many[index] / few[index] for few, many in measured])
        usual = statistics.median(few[index] for few, _ in measured)
        print(f"{what:<7} among {files:,} files {ratios} of {usual:.2f} s among {FEW_FILES}")
    saved = (home / "contents.sqlite").stat().st_size - before
    print(f"all were undone, and the saved contents grew by {saved / 1000:.0f} kB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="gvisor")
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--files", type=int, default=250_000, help="0 leaves that part out")
    parser.add_argument("workloads", nargs="*", default=["coding"])
    arguments = parser.parse_args()
    with new_home() as (home, workspace):
        (workspace / "workloads.py").write_text(WORKLOADS)
        os.chdir(workspace)
        sandtrail("ls")  # or the daemon's start is measured
        for workload in arguments.workloads:
            report_workload(workload, arguments.backend, arguments.pairs)
        if arguments.files:
            report_sizes(home, workspace, arguments.backend, arguments.pairs, arguments.files)


if __name__ == "__main__":
    main()
