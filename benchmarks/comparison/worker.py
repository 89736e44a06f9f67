"""Takes single measurements with whichever Sandtrail its Python has, as a `Side` asks for them."""

import contextlib
import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from benchmarks import measuring
from benchmarks.measuring import LONGEST_WORKLOAD_SECONDS, SYSTEM_PYTHON, WORKLOADS, cpu_seconds
from sandtrail import Client, Sandbox
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.protocol import control
from sandtrail_runner.backends.gvisor.runsc import find_runsc

PACKAGES = ["sandtrail", "sandtrail_probes", "sandtrail_runner", "sandtrail_collector"]
ORIGINS = f"import importlib.util as u\nfor name in {PACKAGES}: print(u.find_spec(name).origin)"
UNGUARDED = {"diff": False, "allow_git_hooks": True}  # then it has nothing to do, and is left out
MODES = {"unrecorded": {"record": "none", **UNGUARDED}, "recorded": UNGUARDED, "guarded": {}}


class Worker:
    def __init__(self, code: Path, cleanup: contextlib.ExitStack) -> None:
        self._code, self._cleanup = code, cleanup
        self._home, _ = cleanup.enter_context(measuring.new_home())
        self._checked: set[str] = set()

    def runsc(self) -> str:
        home = Home.open(self._home)
        return find_runsc(load_config(home.config), home).path

    def run(self, backend: str, mode: str, workload: str) -> dict[str, Any] | None:
        """None if the record has a gap. The daemon loads the events meanwhile, as in real use."""
        daemon = self._daemon
        with (
            tempfile.TemporaryDirectory() as workspace,
            Sandbox(workspace, backend=backend, home=self._home, **MODES[mode]) as box,
        ):
            recorder = self._own(measuring.recorder_of(box, self._home))
            idle_megabytes = measuring.megabytes(recorder)
            events, cpu = box._handle.request(control.Describe()).events, cpu_seconds(recorder)
            command = [*SYSTEM_PYTHON, "-c", WORKLOADS, workload]
            result = box.run(command, timeout=LONGEST_WORKLOAD_SECONDS)
            record = box._handle.request(control.Describe())
            events, cpu = record.events - events, cpu_seconds(recorder) - cpu
        if result.exit_code != 0:
            sys.exit(f"{workload} failed in {backend}: {result.stderr}")
        # Waits until the daemon has loaded them.
        has_gap = mode != "unrecorded" and not self._client.account(box.id).complete
        _wait_until_idle(daemon)
        if has_gap:
            return None
        seconds = float(result.stdout)
        return {"seconds": seconds, "events": events, "rate": events / cpu, "idle": idle_megabytes}

    def database(self, measure: str, *arguments: int) -> float:
        """One figure, from that method of `Storage`."""
        return getattr(self._storage, measure)(*arguments)

    @functools.cached_property
    def _client(self) -> Client:
        return Client(home=self._home)

    @functools.cached_property
    def _daemon(self) -> psutil.Process:
        daemon = self._own(psutil.Process(self._client.describe().pid))
        _wait_until_idle(daemon)
        return daemon

    @functools.cached_property
    def _storage(self) -> Any:
        from benchmarks.storage import Storage  # brings ClickHouse into this process

        return self._cleanup.enter_context(Storage())

    def _own(self, process: psutil.Process) -> psutil.Process:
        """Stops unless that process, which Sandtrail started, runs this side's code."""
        python = process.cmdline()[0]
        if python not in self._checked:
            origins = subprocess.check_output([python, "-P", "-E", "-c", ORIGINS], text=True)
            for origin in origins.splitlines():
                if not Path(origin).resolve().is_relative_to(self._code.resolve()):
                    sys.exit(f"{python} runs {origin}, and not the code in {self._code}")
            self._checked.add(python)
        return process


def _wait_until_idle(process: psutil.Process) -> None:
    """Or the next run, of either side, would share the cores with it."""
    for _ in range(100):
        before = cpu_seconds(process)
        time.sleep(0.1)
        if cpu_seconds(process) - before < 0.02:
            return


def main() -> None:
    answers = sys.stdout
    with contextlib.redirect_stdout(sys.stderr), contextlib.ExitStack() as cleanup:
        worker = Worker(Path(sys.argv[1]), cleanup)
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
