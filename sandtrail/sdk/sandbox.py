"""The sandbox for code that blocks. Any number of threads may use one at once."""

import contextlib
from collections.abc import Callable
from typing import Self, Unpack

from sandtrail.options.checks import StrPath
from sandtrail.protocol import control
from sandtrail.protocol.frames import CHUNK_BYTES
from sandtrail.sdk.base import BaseSandbox
from sandtrail.sdk.exchange import CodeOptions, Command, Exchange, RunOptions
from sandtrail.sdk.result import CodeResult, Result


class Sandbox(BaseSandbox):
    """A recorded sandbox, in which to run commands and cells and to read and write files."""

    def __enter__(self) -> Self:
        self._handle.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._handle.stop_if_owner()

    @property
    def files(self) -> "Files":
        return Files(self._exchange)

    def run(self, command: Command, **options: Unpack[RunOptions]) -> Result:
        """Run a string with `sh -c`, or a list as it is, under the current OpenTelemetry span.

        A command that fails or times out is a result, not an exception. If this call is
        interrupted, the command's processes are killed.
        """
        return self._exchange(Exchange(command, options)).result(self._handle.home)

    def run_code(self, code: str, **options: Unpack[CodeOptions]) -> CodeResult:
        """Run a cell on the sandbox's Jupyter kernel. Variables last, also through a timeout."""
        return self._exchange(Exchange.of_cell(code, options)).code_result(self._handle.home)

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

    def _exchange(self, exchange: Exchange) -> Exchange:
        with self._handle.connection() as connection:
            outgoing = exchange.opening()
            while exchange.outcome is None:
                incoming = b""
                with contextlib.suppress(ConnectionError):  # what it said last tells why
                    connection.sendall(outgoing)
                with contextlib.suppress(ConnectionError):
                    incoming = connection.recv(4 * CHUNK_BYTES)
                outgoing = exchange.receive(incoming)
        return exchange


class Files:
    """Transfers are commands in the sandbox: recorded, and unable to reach anything outside it."""

    def __init__(self, exchange: Callable[[Exchange], Exchange]) -> None:
        self._exchange = exchange

    def read(self, path: StrPath, *, traceparent: str | None = None) -> str:
        return self.read_bytes(path, traceparent=traceparent).decode()

    def read_bytes(self, path: StrPath, *, traceparent: str | None = None) -> bytes:
        return self._exchange(Exchange.to_read(path, traceparent)).transferred()

    def write(self, path: StrPath, content: str | bytes, *, traceparent: str | None = None) -> None:
        """Missing folders are made."""
        self._exchange(Exchange.to_write(path, content, traceparent)).transferred()
