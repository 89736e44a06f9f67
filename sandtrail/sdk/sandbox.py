"""The sandbox for code that blocks. Any number of threads may use one at once."""

import contextlib
import socket
from typing import TYPE_CHECKING, Self, Unpack

from sandtrail.model.records import SandboxRecord
from sandtrail.options.checks import StrPath
from sandtrail.protocol import control
from sandtrail.sdk.contexts import WithContexts
from sandtrail.sdk.conversation import PortOpening, for_the_deadline, to_set_the_lifetime
from sandtrail.sdk.exchange import Cell, CodeOptions, Command, Run, RunOptions
from sandtrail.sdk.files import Files
from sandtrail.sdk.process import Process
from sandtrail.sdk.process_requests import StartOptions, to_find, to_list, to_start
from sandtrail.sdk.result import CodeResult, Result
from sandtrail.sdk.sessions import Session, finish

if TYPE_CHECKING:
    from sandtrail.sdk.browser import Browser


class Sandbox(WithContexts):
    """A recorded sandbox, in which to run commands and cells and to read and write files."""

    def __enter__(self) -> Self:
        self._handle.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.stop_if_owner()

    @property
    def files(self) -> Files:
        return Files(self._handle)

    def run(self, command: Command, **options: Unpack[RunOptions]) -> Result:
        """Run a string with `sh -c`, or a list as it is, under the current OpenTelemetry span.

        A command that fails or times out is a result, not an exception. If this call is
        interrupted, the command's processes are killed.
        """
        return finish(self._handle, Run(command, options))

    def run_code(self, code: str, **options: Unpack[CodeOptions]) -> CodeResult:
        """Run a cell on the sandbox's Jupyter kernel. Variables last, also through a timeout."""
        return finish(self._handle, Cell(code, options))

    def start(self, command: Command, **options: Unpack[StartOptions]) -> Process:
        """Start a command in the background."""
        return Process(self._handle, finish(self._handle, to_start(command, options)))

    def processes(self) -> list[control.ProcessInfo]:
        """Those from `start` that still run."""
        return finish(self._handle, to_list())

    def process(self, id_or_pid: str | int) -> Process:
        return Process(self._handle, finish(self._handle, to_find(id_or_pid)))

    def connect_port(self, port: int, traceparent: str | None = None) -> socket.socket:
        """A recorded byte stream to that port on the sandbox's loopback."""
        with contextlib.ExitStack() as on_failure:
            opening = PortOpening(port, traceparent)
            (session := on_failure.enter_context(Session(self._handle, opening))).finish()
            on_failure.pop_all()
        return session.connection

    def expose(self, port: int) -> str:
        """A URL, with its token, for an HTTP server in the sandbox."""
        return self._handle.expose(port)

    def browser(
        self, executable: StrPath | None = None, traceparent: str | None = None
    ) -> "Browser":
        """Start Chromium in the sandbox. Playwright connects to its `endpoint`."""
        from sandtrail.sdk.browser import Browser  # start-up time counts

        return Browser(self._handle, executable, traceparent).wait_for_start()

    def set_lifetime(self, seconds: float | None) -> None:
        """Stop the sandbox that long from now, whatever runs."""
        finish(self._handle, to_set_the_lifetime(seconds))

    def deadline_ns(self) -> int | None:
        """When its lifetime ends, since the epoch."""
        return finish(self._handle, for_the_deadline())

    def describe(self) -> SandboxRecord:
        return self._handle.request(control.Describe())

    def pause(self) -> None:
        self._handle.request(control.Pause())

    def resume(self) -> None:
        self._handle.request(control.Resume())

    def sync(self) -> None:
        """Bring a microVM's changes to the workspace now. Other back ends share it anyway."""
        self._handle.sync()

    def snapshot(self, name: str | None = None) -> str:
        """Save its memory and files, and go on. Returns the name for `from_snapshot`."""
        return self._handle.snapshot(name).name

    def stop(self) -> None:
        self._handle.stop()
