"""Starts one sandbox when it is first needed, and sends requests to its recorder."""

import contextlib
import socket
import threading
import warnings

from sandtrail.home import daemon_control
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import printable
from sandtrail.options.snapshots import Snapshot
from sandtrail.protocol import control
from sandtrail.protocol.client import Link, ask, connect_to_recorder, start_sandbox


class Handle:
    """Made from a request to start a sandbox, or from the record of one that already runs."""

    def __init__(self, home: Home, sandbox: control.Start | SandboxRecord) -> None:
        self.home = home
        self._sandbox = sandbox
        self._is_owner = isinstance(sandbox, control.Start)
        self._starting = threading.Lock()
        self._lifeline: Link | None = None  # unless it is detached, the sandbox ends with this
        self._warned: set[str] = set()

    @property
    def has_started(self) -> bool:
        return isinstance(self._sandbox, SandboxRecord)

    def start(self) -> SandboxRecord:
        """Start it, unless it has started."""
        with self._starting:
            if isinstance(self._sandbox, control.Start):
                self._sandbox, self._lifeline = start_sandbox(self.home, self._sandbox)
                self._warn(self._sandbox)
                with contextlib.suppress(OSError):
                    if load_config(self.home.config).sends_records:
                        daemon_control.start_unless_running(self.home)
            return self._sandbox

    def connection(self) -> socket.socket:
        sandbox = self.start()
        try:
            return connect_to_recorder(self.home, sandbox.id)  # its name may have passed on
        except NotFoundError as error:
            raise SandtrailError(
                f"the sandbox {sandbox.name} has ended; `sandtrail show {sandbox.id}` says why"
            ) from error

    def request(self, request: control.Request) -> SandboxRecord:
        with Link(self.connection(), request) as link:
            self._sandbox = link.reply(SandboxRecord)
            return self._sandbox

    def snapshot(self, name: str | None) -> Snapshot:
        with Link(self.connection(), control.Save(name or "")) as link:
            return link.reply(Snapshot)

    def sync(self) -> None:
        self._warn(self.request(control.Sync()))

    def stop(self) -> None:
        with self._starting:
            sandbox, lifeline = self._sandbox, self._lifeline
        if isinstance(sandbox, SandboxRecord):
            with contextlib.suppress(SandtrailError), lifeline or contextlib.nullcontext():
                self._warn(ask(self.home, sandbox.id, control.Stop()))

    def stop_if_owner(self) -> None:
        if self._is_owner:
            self.stop()

    def disconnect(self) -> None:
        """Close our connection to a detached sandbox, without stopping it."""
        with self._lifeline or contextlib.nullcontext():
            self._lifeline = None

    def _warn(self, sandbox: SandboxRecord) -> None:
        for note in sandbox.notes:
            if note not in self._warned:
                self._warned.add(note)
                warnings.warn(f"{sandbox.name}: {printable(note)}", RuntimeWarning, stacklevel=2)
