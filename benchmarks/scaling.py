"""What ten times the work costs the daemon, and what a large trace does to a small `show`.

Usage: python -m benchmarks.scaling [spans|findings|triage|lines|neighbour ...]
It fails if ten times the work costs over twelve times the CPU, or that `show` takes a second.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.measuring import SANDTRAIL, new_home, spread, timed
from sandtrail import Client, Sandbox
from sandtrail.model.triage import Selection

MOST_RATIO, MOST_SECONDS, ROUNDS = 12, 1.0, 3
HARMLESS, DESTROYS = '{"command": "ls"}', '{"sql": "DROP TABLE users"}'
Work = Callable[[], object]


def trace_of(spans: int, arguments: str) -> tuple[str, bytes]:
    trace_id, now = os.urandom(16).hex(), time.time_ns()
    told = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": arguments}
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in told.items()]
    made = [
        {"traceId": trace_id, "spanId": f"{n + 1:016x}", "name": "shell", "attributes": attributes}
        | {"startTimeUnixNano": str(now + n), "endTimeUnixNano": str(now + n + 1)}
        for n in range(spans)
    ]
    return trace_id, json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": made}]}]}).encode()


def judging(spans: int, arguments: str, findings: int) -> Work:
    """Sends a trace of tool calls, and reads its findings and its account."""
    trace_id, request = trace_of(spans, arguments)

    def work() -> None:
        (client := Client()).send_spans(request, "application/json")
        found, steps = client.findings(trace_id), client.account(trace_id).steps
        if (len(found), len(steps)) != (findings, spans):
            sys.exit(f"{spans} spans gave {len(steps)} steps and {len(found)} findings")

    return work


def triaging(findings: int) -> Work:
    """Lists, groups and acknowledges that many open findings."""
    judging(findings, DESTROYS, findings)()

    def work() -> None:
        (client := Client()).finding_groups()
        client.finding_page(Selection(), 0)
        if (
            client.triage_many(client.finding_ids(), "acknowledged") != findings
            or client.finding_ids()
        ):
            sys.exit(f"not all of {findings} findings were acknowledged")

    return work


def diffing(workspace: Path, changed: int) -> Work:
    (workspace / "a").write_text("".join(f"{n}\n" for n in range(2 * changed)))
    with Sandbox(workspace) as box:
        box.run(["sed", "-i", "0~2s/$/x/", "a"])
    Client().account(box.id)

    def work() -> None:
        if (shown := Client().diff(box.id).count(b"x\n")) != changed:
            sys.exit(f"the diff shows {shown} of {changed} lines")

    return work


def cpu_seconds(work: Work) -> float:
    daemon = psutil.Process(Client().describe().pid)
    before = sum(daemon.cpu_times()[:2])
    work()
    return sum(daemon.cpu_times()[:2]) - before


def scales(name: str, size: int, prepare: Callable[[int], Work]) -> bool:
    prepare(10)()  # what is imported or compiled once
    small = statistics.median(cpu_seconds(prepare(size)) for _ in range(ROUNDS))
    large = cpu_seconds(prepare(10 * size))
    sizes = f"{size:,}: {small:.2f} s of CPU; {10 * size:,}: {large:.2f} s"
    print(f"{name:<9} {sizes}; ×{large / small:.1f}")
    return large <= MOST_RATIO * small


def leaves_room(workspace: Path) -> bool:
    with Sandbox(workspace) as box:
        box.run(["true"])

    def show() -> None:
        subprocess.run([*SANDTRAIL, "show", box.id], check=True, capture_output=True)

    show()
    alone, beside = [timed(show) for _ in range(5)], []
    trace_id, request = trace_of(100_000, HARMLESS)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(
            lambda: (Client().send_spans(request, "application/json"), Client().findings(trace_id))
        )
        while not large.done():
            beside.append(timed(show))
        large.result()
    print(f"show      alone {spread(alone, '{:.2f}')} s")
    print(f"show      beside 100,000 spans {spread(beside, '{:.2f}')} s, {len(beside)} times")
    return max(beside) < MOST_SECONDS


PARTS: dict[str, Callable[[Path], bool]] = {
    "spans": lambda _: scales("spans", 10_000, lambda n: judging(n, HARMLESS, 0)),
    "findings": lambda _: scales("findings", 2000, lambda n: judging(n, DESTROYS, n)),
    "triage": lambda _: scales("triage", 2000, triaging),
    "lines": lambda workspace: scales("lines", 20_000, lambda n: diffing(workspace, n)),
    "neighbour": leaves_room,
}

missed = []
for part in sys.argv[1:] or PARTS:
    with new_home() as (_, folder):
        missed += [] if PARTS[part](folder) else [part]
    print(f"          load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
sys.exit(f"over the target: {', '.join(missed)}" if missed else 0)
