"""A warm claim against a cold start, and a command in a running sandbox against `runsc exec`.

Usage: python -m benchmarks.service
"""

import contextlib
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import httpx

from benchmarks.measuring import timed
from sandtrail import Sandbox
from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail_runner.backends.gvisor.runsc import find_runsc
from tests.support import Sandtrail, runsc_under_test, wait_for

ROUNDS = 7
BOXES = "/api/v1/sandboxes"


def report(name: str, pairs: list[tuple[float, float]]) -> None:
    ratios = [ours / base for ours, base in pairs]
    ours, base = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"{name}: {ours:.0f} ms against {base:.0f}, ×{statistics.median(ratios):.2f} ({spread})")


def first_answer(api: httpx.Client, template: str, route: str, body: dict[str, str]) -> float:
    wait_for(lambda: any(s["state"] == "paused" for s in api.get(BOXES).json()["sandboxes"]))
    time.sleep(0.5)
    started = time.perf_counter()
    box = f"{BOXES}/{api.post(BOXES, json={'template': template}).json()['id']}"
    assert api.post(f"{box}/{route}", json=body).json()["exit_code"] == 0
    took = time.perf_counter() - started
    api.post(f"{box}/stop")
    return took


def report_pool(sandtrail: Sandtrail) -> None:
    (sandtrail.home / "templates").mkdir(parents=True)
    (sandtrail.home / "templates/warm.toml").write_text("warm = 1")
    with sandtrail.with_env(SANDTRAIL_TOKEN="made-up").start("serve", "--port=0") as serve:
        url = re.findall(r"http://\S+", serve.stderr.readline().decode())[0]
        headers = {"Authorization": "Bearer made-up"}
        with contextlib.ExitStack() as ending:
            ending.callback(serve.terminate)
            api = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)
            for route, body in (("run", {"command": "true"}), ("run_code", {"code": "1"})):
                pairs = [
                    (
                        first_answer(api, "warm", route, body),
                        first_answer(api, "default", route, body),
                    )
                    for _ in range(ROUNDS)
                ]
                report(f"Claim and first {route}, warm against cold", pairs)


def report_exec(sandtrail: Sandtrail) -> None:
    """The bare command runs in an unrecorded sandbox, with the same runsc."""
    place = {"workspace": sandtrail.workspace, "home": sandtrail.home}
    runsc = find_runsc(Config(runsc=os.environ["SANDTRAIL_RUNSC"]), Home.open(sandtrail.home))
    with Sandbox(**place) as recorded, Sandbox(**place, record="none") as bare:
        folder = sandtrail.home / "live" / bare.name
        command = [
            runsc.path,
            "--root=state",
            f"--platform={runsc.platform}",
            "--ignore-cgroups",
            "exec",
            bare.id,
            "/usr/bin/true",
        ]
        pairs = [
            (
                timed(lambda: recorded.run(["true"])),
                timed(lambda: subprocess.run(command, cwd=folder, check=True)),
            )
            for _ in range(6 * ROUNDS)
        ]
    report("`box.run` against `runsc exec`", pairs)


with tempfile.TemporaryDirectory() as folder:
    (workspace := Path(folder, "workspace")).mkdir()
    runtime = {"SANDTRAIL_RUNSC": os.environ.setdefault("SANDTRAIL_RUNSC", runsc_under_test())}
    report_pool(own := Sandtrail(Path(folder, "home"), workspace, runtime))
    report_exec(own)
