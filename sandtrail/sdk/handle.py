"""What `Sandbox` and `AsyncSandbox` share: starting a sandbox once, and reaching it."""

import contextlib
import socket
import threading
import warnings
from collections.abc import Iterable, Mapping
from typing import Self

from sandtrail.home import daemon_control
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import printable
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.sandbox import StrPath, checked_seconds
from sandtrail.options.snapshots import Snapshot, restoring_options
from sandtrail.protocol import control
from sandtrail.protocol.client import Link, ask, connect_to_recorder, start_sandbox


class Handle:
    def __init__(
        self,
        workspace: StrPath = ".",
        *,
        backend: str | None = None,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        mounts: Iterable[str] = (),
        image: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        memory: int | str | None = None,
        cpus: float | None = None,
        pids: int | None = None,
        record: str = "all",
        redact: Iterable[str] = (),
        allow_broad_mount: bool = False,
        allow_git_hooks: bool = False,
        intake: bool = True,
        probes: Iterable[StrPath] = (),
        network: str | None = None,
        allow: Iterable[str] = (),
        inspect: Iterable[str] = (),
        secrets: Iterable[str] = (),
        policy: StrPath | None = None,
        rules: Iterable[StrPath] = (),
        read_only: Iterable[str] = (),
        hidden: Iterable[str] = (),
        diff: bool = True,
        lend: bool = True,
        agent: StrPath | None = None,
        template: str | None = None,
        idle_timeout: float | None = None,
        home: StrPath | None = None,
    ) -> None:
        """The options are those of `sandtrail create`. The sandbox starts when it is first used,
        and ends with its `with` block, with `stop()`, or with this process."""
        options = sandbox_options(
            Home.open(home),
            workspace=workspace, backend=backend, name=name, labels=labels, mounts=mounts,
            image=image, env=env, memory=memory, cpus=cpus, pids=pids, record=record,
            redact=redact, allow_broad_mount=allow_broad_mount, intake=intake, probes=probes,
            network=network, allow=allow, inspect=inspect, secrets=secrets, policy=policy,
            rules=rules, read_only=read_only, hidden=hidden, diff=diff, agent=agent,
            template=template, lend=lend, allow_git_hooks=allow_git_hooks,
        )  # fmt: skip
        self._set_up(
            home, control.Start(options, False, checked_seconds(idle_timeout, "idle_timeout"))
        )

    @classmethod
    def connect(cls, name: str, *, home: StrPath | None = None) -> Self:
        """A sandbox that is already running. Leaving its `with` block does not stop it."""
        handle = cls.__new__(cls)
        handle._set_up(home, None)
        handle._record = ask(handle._home, name, control.Describe())
        return handle

    @classmethod
    def from_snapshot(
        cls,
        snapshot: str,
        workspace: StrPath | None = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        idle_timeout: float | None = None,
        home: StrPath | None = None,
    ) -> Self:
        """A copy, with the snapshot's processes, files and options. Its files go into
        `workspace`, which must be empty, or else into one that ends with the sandbox."""
        options = restoring_options(
            opened := Home.open(home), snapshot, workspace, name, labels or {}
        )
        seconds = checked_seconds(idle_timeout, "idle_timeout")
        return cls._of(opened, control.Start(options, False, seconds))

    @classmethod
    def _of(cls, home: Home, start: control.Start) -> Self:
        handle = cls.__new__(cls)
        handle._set_up(home, start)
        return handle

    def _set_up(self, home: Home | StrPath | None, start: control.Start | None) -> None:
        self._home = home if isinstance(home, Home) else Home.open(home)
        self._start = start
        self._starting = threading.Lock()
        self._record: SandboxRecord | None = None
        self._owner: Link | None = None
        self._told: set[str] = set()

    @property
    def name(self) -> str:
        return self._started().name

    @property
    def id(self) -> str:
        return self._started().id

    def _started(self) -> SandboxRecord:
        with self._starting:
            if self._record is None:
                assert self._start
                self._record, self._owner = start_sandbox(self._home, self._start)
                self._warn(self._record)
                with contextlib.suppress(OSError):
                    if load_config(self._home.config).sends_records:
                        daemon_control.start_unless_running(self._home)
            return self._record

    def _connection(self) -> socket.socket:
        sandbox = self._started()
        try:
            return connect_to_recorder(self._home, sandbox.id)  # its name may have passed on
        except NotFoundError as error:
            raise SandtrailError(
                f"the sandbox {sandbox.name} has ended; `sandtrail show {sandbox.id}` says why"
            ) from error

    def _order(self, request: control.Request) -> SandboxRecord:
        with Link(self._connection(), request) as link:
            return link.reply(SandboxRecord)

    def _snapshot(self, name: str | None) -> Snapshot:
        with Link(self._connection(), control.Save(name or "")) as link:
            return link.reply(Snapshot)

    def _sync(self) -> None:
        self._warn(self._order(control.Sync()))

    def _warn(self, sandbox: SandboxRecord) -> None:
        for note in sandbox.notes:
            if note not in self._told:
                self._told.add(note)
                warnings.warn(f"{sandbox.name}: {printable(note)}", RuntimeWarning, stacklevel=2)

    def _stop(self) -> None:
        with self._starting:
            record, owner = self._record, self._owner
        if record:
            with contextlib.suppress(SandtrailError), owner or contextlib.nullcontext():
                self._warn(ask(self._home, record.id, control.Stop()))

    def _let_go(self) -> None:
        """Of a sandbox that is detached, and so goes on."""
        with self._owner or contextlib.nullcontext():
            self._owner = None

    def _leave(self) -> None:
        if self._start:
            self._stop()
