"""What the recorder needs from a kind of sandbox."""

import abc
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from sandtrail.errors import SandtrailError
from sandtrail.home import Home
from sandtrail.settings.config import Config
from sandtrail.settings.options import SandboxOptions
from sandtrail.wire.frames import Frame
from sandtrail_probes.processes import ProcessTable
from sandtrail_runner.backends.cgroups import Cgroups
from sandtrail_runner.loop import Channel, Loop
from sandtrail_runner.roots.layout import Layout

if TYPE_CHECKING:
    from sandtrail_runner.launched.snapshots import Restoring, Saving
    from sandtrail_runner.network.access import Access

Done = Callable[[str | None], None]  # called later, with what went wrong, if anything


@dataclass
class Launch:
    """All that a back end is given. It puts its events into `processes`."""

    sandbox_id: str
    options: SandboxOptions
    config: Config
    home: Home
    folder: Path
    layout: Layout
    cgroups: Cgroups
    loop: Loop
    processes: ProcessTable
    note: Callable[[str], None]  # tell the user, and keep it with the record
    access: "Access | None" = None
    restoring: "Restoring | None" = None

    @property
    def network_namespace(self) -> str | None:
        return self.access.namespace if self.access else None


def own_uid(sandbox_id: str) -> int:
    """For a runtime that is jailed. It lies above every account and subordinate range."""
    return 0x6000_0000 + int(sandbox_id[:7], 16)


class FrameSink(Protocol):
    def send(self, frame: Frame) -> None: ...


class Backend(abc.ABC):
    runtime: str  # its name and version, for the record
    counts_processes_by_cgroup = False  # and not by RLIMIT_NPROC
    shares_files = True  # and does not work on copies
    start_seconds = 60
    stop_seconds = 10
    report_seconds = 1  # the longest that a call's report may lag behind its packets
    connects_in_order = True  # connections reach the gateway in the order of their connects

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    @abc.abstractmethod
    def start(self) -> socket.socket:
        """Set the limits, launch the init, and return the line to it."""

    @abc.abstractmethod
    def prove_tracing(self) -> None:
        """Raise unless the init's first steps were seen."""

    @abc.abstractmethod
    def set_paused(self, paused: bool, done: Done) -> None: ...

    @abc.abstractmethod
    def end(self, patience: float) -> None:
        """Return when the sandbox is gone and its last event is decoded. May be called again."""

    @abc.abstractmethod
    def complaint(self) -> str:
        """After `end`, what the runtime said went wrong."""

    def catch_up(self) -> None:
        """Decode everything that happened before the init's last frame."""
        return

    def refresh_files(self, *, idle: bool) -> None:
        """Take note of what the host has done to the writable mounts."""
        return

    def sync(self, done: Done) -> None:
        """Bring the sandbox's changes to the host's folders, if it works on copies."""
        done(None)

    def save(self, saving: "Saving") -> socket.socket | None:
        """Fill a snapshot, and go on. Returns the new line to the init, if the old one ended."""
        raise SandtrailError("only gVisor and Firecracker take snapshots; use one of them")

    def line_for_terminal(self, init: Channel, number: int, window: int) -> FrameSink:
        """Where the frames of a call with a terminal go. The answers come as if from `init`."""
        return init

    def memory_kills(self) -> int:
        return self._launch.cgroups.memory_kills()
