"""Reads one rule source in a process of its own: with a local user's rights, and not the
recorder's, and without holding up its events. Usage: rule_reader PATH [--may-be-empty]"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail.home.spawning import python_module
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.rule_sources import RuleSource
from sandtrail.model.rules import RuleSet
from sandtrail.options.sandbox import Caller
from sandtrail.rules.files import load_rules
from sandtrail_runner.host.loop import Loop

_MAX_SECONDS: Final = 60
_MAX_BYTES: Final = 32 * 2**20
_MAY_BE_EMPTY: Final = "--may-be-empty"
Outcome = RuleSet | str  # or why it could not be read


class Reading:
    """Calls `done` once, from the loop, unless it is closed before."""

    def __init__(
        self, loop: Loop, source: RuleSource, caller: Caller | None, done: Callable[[Outcome], None]
    ) -> None:
        self._loop, self._done, self._output = loop, done, bytearray()
        rights: dict[str, Any] = {}
        if caller:
            rights = {"user": caller.uid, "group": caller.gid, "extra_groups": caller.groups}
        command = python_module(__name__, source.path, *[_MAY_BE_EMPTY] * source.may_be_empty)
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL,
            cwd="/", env={}, **rights,
        )  # fmt: skip
        assert self._process.stdout
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        loop.watch(self._pipe.fileno(), self._read)

    def close(self) -> None:
        if not self._pipe.closed:
            self._loop.forget(self._pipe.fileno())
            self._pipe.close()
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # on a file system that hangs
                self._process.wait(1)

    def _read(self) -> None:
        try:
            data = os.read(self._pipe.fileno(), 2**20)
        except BlockingIOError:
            return
        self._output += data
        if data and len(self._output) <= _MAX_BYTES:
            return
        self.close()
        try:
            outcome: Outcome = msgspec.msgpack.decode(self._output, type=Outcome)
        except (ValueError, RecursionError):
            outcome = (
                "reading it failed or took over a minute; try it with `sandtrail scan --rules`"
            )
        self._done(outcome)


def _main(path: Path, may_be_empty: bool) -> None:
    signal.alarm(_MAX_SECONDS)
    try:
        outcome: Outcome = load_rules([], usual=path) if may_be_empty else load_rules([path])
    except (SandtrailError, OSError) as error:
        outcome = describe(error).encode(errors="backslashreplace").decode()
    sys.stdout.buffer.write(msgspec.msgpack.encode(outcome))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), _MAY_BE_EMPTY in sys.argv[2:])
