"""Starts one sandbox when it is first needed, and sends requests to its recorder."""

import abc
import contextlib
import socket
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from sandtrail.home import daemon_control
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.account import Account
from sandtrail.model.api import Expose, Exposure
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import printable
from sandtrail.options.snapshots import Snapshot
from sandtrail.protocol import control
from sandtrail.protocol.client import Link, connect_to_recorder, start_sandbox
from sandtrail.sdk.call_account import account_of_call

if TYPE_CHECKING:
    from sandtrail.sdk.client import Client
    from sandtrail.sdk.transport import Transport


class Lifeline(Protocol):
    """Unless the sandbox is detached, it ends when this is closed."""

    def close(self) -> None: ...


class Handle(abc.ABC):
    """The way to one sandbox's recorder. Without a record, it starts and owns the sandbox."""

    def __init__(self, sandbox: SandboxRecord | None) -> None:
        self._sandbox = sandbox
        self._is_owner = sandbox is None
        self._starting = threading.Lock()
        self._lifeline: Lifeline | None = None
        self._warned: set[str] = set()
        self.before_stop: list[Callable[[], None]] = []  # so that a last action gets its page

    @abc.abstractmethod
    def connection(self) -> socket.socket:
        """A new one, for one request."""

    @abc.abstractmethod
    def account(self, result: control.CallResult) -> Account: ...

    @abc.abstractmethod
    def _launch(self) -> tuple[SandboxRecord, Lifeline]: ...

    @abc.abstractmethod
    def _transport(self) -> "Transport":
        """To the daemon that has this sandbox's record."""

    @property
    def has_started(self) -> bool:
        return self._sandbox is not None

    def start(self) -> SandboxRecord:
        """Start it, unless it has started."""
        with self._starting:
            if self._sandbox is None:
                self._sandbox, self._lifeline = self._launch()
                self._warn(self._sandbox)
            return self._sandbox

    def client(self) -> "Client":
        from sandtrail.sdk.client import Client  # start-up time counts

        return Client.over(self._transport())

    def request(self, request: control.Request) -> SandboxRecord:
        with Link(self.connection(), request) as link:
            self._sandbox = link.reply(SandboxRecord)
            return self._sandbox

    def snapshot(self, name: str | None) -> Snapshot:
        with Link(self.connection(), control.Save(name or "")) as link:
            return link.reply(Snapshot)

    def expose(self, port: int) -> str:
        return self._exposure(port).url

    def sync(self) -> None:
        self._warn(self.request(control.Sync()))

    def stop(self) -> None:
        with self._starting:
            has_started = self.has_started
        try:
            with contextlib.suppress(SandtrailError):
                if has_started:
                    for close in self.before_stop[:] * (self.start().state != "paused"):
                        close()
                    self._warn(self.request(control.Stop()))
        finally:
            self.disconnect()

    def stop_if_owner(self) -> None:
        if self._is_owner:
            self.stop()

    def disconnect(self) -> None:
        """Close our lifeline. A detached sandbox goes on without it."""
        lifeline, self._lifeline = self._lifeline, None
        if lifeline:
            lifeline.close()

    def _exposure(self, port: int) -> Exposure:
        return self._transport().post(Exposure, f"sandboxes/{self.start().id}/expose", Expose(port))

    def _warn(self, sandbox: SandboxRecord) -> None:
        for note in sandbox.notes:
            if note not in self._warned:
                self._warned.add(note)
                warnings.warn(f"{sandbox.name}: {printable(note)}", RuntimeWarning, stacklevel=2)


class LocalHandle(Handle):
    """Made from a request to start a sandbox on this machine, or the record of one that runs."""

    def __init__(self, home: Home, sandbox: control.Start | SandboxRecord) -> None:
        super().__init__(sandbox if isinstance(sandbox, SandboxRecord) else None)
        self.home = home
        self._asked = sandbox

    def connection(self) -> socket.socket:
        sandbox = self.start()
        try:
            return connect_to_recorder(self.home, sandbox.id)  # its name may have passed on
        except NotFoundError as error:
            raise SandtrailError(ending_of(sandbox)) from error

    def account(self, result: control.CallResult) -> Account:
        return account_of_call(self.home, result)

    def expose(self, port: int) -> str:
        if self.home.owner.behind_sudo and not self.home.system:
            raise SandtrailError(
                "the daemon runs without root, so it cannot expose a port of a sandbox that was "
                "started with sudo; use connect_port(), or system mode"
            )
        return super().expose(port)

    def _launch(self) -> tuple[SandboxRecord, Lifeline]:
        assert isinstance(self._asked, control.Start)
        sandbox, link = start_sandbox(self.home, self._asked)
        with contextlib.suppress(OSError):
            if load_config(self.home.config).sends_records:
                daemon_control.start_unless_running(self.home)
        return sandbox, link.connection

    def _transport(self) -> "Transport":
        from sandtrail.sdk.transport import Transport  # start-up time counts

        return Transport(self.home, None, None)


def ending_of(sandbox: SandboxRecord) -> str:
    return f"the sandbox {sandbox.name} has ended; `sandtrail show {sandbox.id}` says why"
