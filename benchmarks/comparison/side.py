"""One version of Sandtrail, which takes measurements in a process of its own."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.comparison.revision import CHECKOUT


class Side:
    def __init__(self, worker: subprocess.Popen[str]) -> None:
        self._worker = worker

    def ask(self, method: str, *arguments: object) -> Any:
        """Call that method of its `Worker`."""
        print(json.dumps([method, *arguments]), file=self._worker.stdin, flush=True)
        if not (answer := self._worker.stdout.readline()):
            sys.exit(f"{self._worker.args[0]} failed at {method}{arguments}")
        return json.loads(answer)


@contextlib.contextmanager
def started(python: Path, code: Path, runsc: str | None) -> Iterator[Side]:
    """`code` is the folder in which that Python must find Sandtrail."""
    with tempfile.TemporaryDirectory() as folder:
        # Both sides run these benchmarks, but the checkout must not be on the old side's path.
        Path(folder, "benchmarks").symlink_to(CHECKOUT / "benchmarks")
        environment = os.environ | ({"SANDTRAIL_RUNSC": runsc} if runsc else {})
        environment.pop("PYTHONPATH", None)
        command = [python, "-m", "benchmarks.comparison.worker", code]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as worker:
            yield Side(worker)
