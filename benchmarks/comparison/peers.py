"""A workload with no sandbox: bare, or while strace or bpftrace writes its calls to a file.

Both peers record the system calls that Sandtrail's probes do, with their paths and results.
"""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import workloads
from benchmarks.measuring import LONGEST_WORKLOAD_SECONDS, SYSTEM_PYTHON
from sandtrail_probes.ebpf.layout import BY_NUMBER, NO_ARGUMENT, path_arguments
from sandtrail_probes.ebpf.source import RING_BYTES
from sandtrail_runner.host.cgroups import hierarchy_of

PEERS = ("strace", "bpftrace")  # Debian's packages have the same names
# How many calls a workload is known to make, and a text that is in the line of each.
KNOWN_CALLS = {
    "spawn": (workloads.SPAWNS, b"/usr/bin/true"),
    "storm": (workloads.OPENS, b"/storm-"),
    "unique": (workloads.OPENS, b"/storm-"),
}
# In a mount namespace that ends with bpftrace.
WITH_TRACEFS = "cd /sys/kernel; test -d debug/tracing || mount -t debugfs debugfs debug"


def run(peer: str | None, workload: str) -> dict[str, Any]:
    with (
        tempfile.TemporaryDirectory() as name,
        tempfile.TemporaryDirectory(dir="/dev/shm") as in_memory,  # as a sandbox's /tmp is
        contextlib.ExitStack() as cleanup,
    ):
        folder, log = Path(name), Path(name, "log")
        command = [*SYSTEM_PYTHON, workloads.__file__, workload, in_memory]
        environment = {"PATH": os.environ["PATH"], "HOME": name}
        if peer == "strace":
            calls = ",".join(f"?{spec.name}" for spec in BY_NUMBER.values())
            command = ["strace", "-f", "--seccomp-bpf", "-y", "-o", log, "-e", calls, *command]
        elif peer == "bpftrace":
            command = _under_bpftrace(command, cleanup.enter_context(_new_cgroup()), folder, log)
            pages = RING_BYTES // os.sysconf("SC_PAGESIZE") // os.cpu_count()
            # For each CPU, a power of two: in all, up to as much as Sandtrail's ring.
            environment["BPFTRACE_PERF_RB_PAGES"] = str(1 << pages.bit_length() - 1)
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True,
            stdin=subprocess.DEVNULL, timeout=LONGEST_WORKLOAD_SECONDS,
        )  # fmt: skip
        if done.returncode or not done.stdout:
            sys.exit(f"{workload} failed under {peer or 'no sandbox'}: {done.stderr}")
        return {"seconds": float(done.stdout)} | (_losses(peer, workload, log) if peer else {})


def _losses(peer: str, workload: str, log: Path) -> dict[str, int]:
    text, losses = log.read_bytes(), {}
    if peer == "bpftrace":  # strace stops the caller, and so keeps no count
        losses["admitted"] = sum(map(int, re.findall(rb"^Lost (\d+) events", text, re.M)))
    if workload in KNOWN_CALLS:
        calls, mark = KNOWN_CALLS[workload]
        losses["missing"] = calls - sum(mark in line for line in text.splitlines())
    return losses


@contextlib.contextmanager
def _new_cgroup() -> Iterator[Path]:
    if not (tree := hierarchy_of(None)):
        sys.exit("bpftrace is filtered by cgroup, which needs a mounted cgroup v2 tree")
    cgroup = Path(tempfile.mkdtemp(prefix="benchmark-", dir=tree.own))
    try:
        yield cgroup
    finally:
        cgroup.rmdir()


def _under_bpftrace(command: list[str], cgroup: Path, folder: Path, log: Path) -> list[Any]:
    """It starts the command once its probes are attached, and ends after it."""
    (program := folder / "calls.bt").write_text(_bpftrace_program(cgroup.stat().st_ino))
    enter = f"echo 0 > {shlex.quote(str(cgroup / 'cgroup.procs'))}"
    (script := folder / "run.sh").write_text(f"{enter} && exec {shlex.join(command)}")
    bpftrace = ["bpftrace", "-q", "-B", "full", "-o", log, "-c", f"/bin/sh {script}", program]
    return ["unshare", "--mount", "sh", "-ec", f'({WITH_TRACEFS}); exec "$@"', "sh", *bpftrace]


def _bpftrace_program(cgroup_id: int) -> str:
    """It keeps a call's arguments at entry, and prints one line as the call returns."""
    by_names = defaultdict(list)
    for number, spec in BY_NUMBER.items():
        names = tuple(name for _, name in path_arguments(spec) if name != NO_ARGUMENT)
        by_names["exec" if spec.name.startswith("exec") else len(names)].append((number, names))

    def among(calls: list[tuple[int, tuple[int, ...]]]) -> str:
        return " || ".join(f"args->id == {number}" for number, _ in calls)

    keep = "".join(
        f"if (args->id == {number}) {{ @name{which}[tid] = args->args[{name}]; }}\n"
        for number, names in by_names[1] + by_names[2]
        for which, name in enumerate(names)
    )
    # A successful exec has no old memory to read from when it returns.
    for number, (name,) in by_names["exec"]:
        program = f"str(uptr(args->args[{name}]))"
        keep += f'if (args->id == {number}) {{ printf("%d exec %s\\n", tid, {program}); }}\n'
    call = "tid, args->id, args->ret"
    first, second = "str(uptr(@name0[tid]))", "str(uptr(@name1[tid]))"
    return f"""
        tracepoint:raw_syscalls:sys_enter /cgroup == {cgroup_id}/ {{ {keep} }}
        tracepoint:raw_syscalls:sys_exit /cgroup == {cgroup_id}/ {{
            if ({among(by_names[1])}) {{
                printf("%d %d %d %s\\n", {call}, {first});
                delete(@name0[tid]);
            }} else if ({among(by_names[2])}) {{
                printf("%d %d %d %s %s\\n", {call}, {first}, {second});
                delete(@name0[tid]);
                delete(@name1[tid]);
            }} else if ({among(by_names[0] + by_names["exec"])}) {{
                printf("%d %d %d\\n", {call});
            }}
        }}
    """
