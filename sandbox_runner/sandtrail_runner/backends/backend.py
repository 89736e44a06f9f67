"""What the recorder needs from a kind of sandbox."""

import abc
import importlib
import math
import signal
import socket
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.protocol.frames import Frame
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_probes.state.processes import Process
from sandtrail_runner.host.cgroups import Cgroups
from sandtrail_runner.host.loop import Channel, Loop
from sandtrail_runner.rootfs.layout import Layout

if TYPE_CHECKING:
    from sandtrail_runner.backends.snapshots import Restoring, Saving
    from sandtrail_runner.network.access import Access

Actor = tuple[Process | None, str, int | None]  # with its own kind of event, and an open's flags
Done = Callable[[str | None], None]  # called later, with what went wrong, if anything


class Guarding(Protocol):
    """What checks and saves each change to the host's files."""

    has_failed: bool

    def supervisors_option(self) -> tuple[str, list[int]]: ...

    def supervisor_started(self) -> None: ...

    def supervisor_ends(self) -> None: ...

    def returning(self) -> AbstractContextManager[None]: ...

    def changing(
        self, folder: int, name: bytes, path: str, act: str, draft: str = ""
    ) -> AbstractContextManager[None]: ...


@dataclass
class Launch:
    """All that a back end is given. It puts its events into `processes`."""

    sandbox_id: str
    options: SandboxOptions
    config: Config
    home: Home
    folder: Path
    cgroups: Cgroups
    loop: Loop
    processes: ProcessTable
    note: Callable[[str], None]  # tell the user, and keep it with the record
    layout: Layout = field(init=False)  # planned once the gateway and the workspace exist
    access: "Access | None" = None
    restoring: "Restoring | None" = None
    guard: Guarding | None = None
    has_other_users: bool = False  # commands may run as them, and the guard lets them own no file
    empty_folder: str = ""  # which the guard shows for a hidden one

    @property
    def network_namespace(self) -> str | None:
        return self.access.namespace if self.access else None


def own_uid(sandbox_id: str) -> int:
    """For a runtime that is jailed. It lies above every account and subordinate range."""
    return 0x6000_0000 + int(sandbox_id[:7], 16)


class FrameSink(Protocol):
    def send(self, frame: Frame) -> None: ...


class Backend(abc.ABC):
    """One kind of sandbox. The attributes say how it differs from the usual."""

    runtime: str  # its name and version, for the record
    counts_processes_by_cgroup = False  # and not by RLIMIT_NPROC
    explains_its_death = False  # its `error_message` is a cause, and not just a line of a log
    start_seconds = 60
    stop_seconds = 10
    report_seconds = 1  # the longest that a syscall's report may lag behind its packets
    connects_in_order = True  # connections reach the gateway in the order of their connects

    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    @abc.abstractmethod
    def start(self) -> socket.socket:
        """Set the limits, launch the init, and return the connection to it."""

    @abc.abstractmethod
    def prove_tracing(self) -> None:
        """Raise unless the init's first steps were seen."""

    @abc.abstractmethod
    def set_paused(self, paused: bool, done: Done) -> None: ...

    @abc.abstractmethod
    def end(self, timeout: float) -> None:
        """Return when the sandbox is gone and its last event is decoded. May be called again."""

    @abc.abstractmethod
    def error_message(self) -> str:
        """After `end`, what the runtime said went wrong."""

    def record_the_kill(self) -> None:
        """After `end` has killed a paused sandbox. A kernel that died with it reported no exits."""
        processes = self._launch.processes
        for pid in list(processes.by_pid):
            processes.exit(pid, time.time_ns(), signal.SIGKILL)

    def catch_up(self) -> None:
        """Decode everything that happened before the init's last frame."""
        return

    def refresh_files(self, *, idle: bool) -> None:
        """Take note of what the host has done to the writable mounts."""
        return

    def before_a_change(self, host_path: str) -> bool:
        """Told of the first change in a folder. Returns whether to be told of the next one too."""
        return False

    def actors(self, thread: int, kind: str) -> list[Actor]:
        """Who may be behind a syscall of that kind, which the guard has from that host thread."""
        return []

    def sync(self, done: Done) -> None:
        """Bring the sandbox's changes to the host's folders, if it works on copies."""
        done(None)

    def save(self, saving: "Saving") -> socket.socket | None:
        """Fill a snapshot, and go on. Returns the init's new connection, if the old one ended."""
        raise SandtrailError("only gVisor and Firecracker take snapshots; use one of them")

    def sink_for_terminal(self, init: Channel, number: int, window: int) -> FrameSink:
        """Where the frames of a call with a terminal go. The answers come as if from `init`."""
        return init

    def memory_kills(self) -> int:
        return self._launch.cgroups.memory_kills()

    def _outcome_of(self, start: Callable[[Done], None], seconds: float = math.inf) -> str | None:
        """Start an operation, and turn the loop until it is done. Returns what went wrong."""
        outcomes: list[str | None] = []
        start(outcomes.append)
        return outcomes[0] if self._launch.loop.turn_until(lambda: outcomes, seconds) else "timeout"


def backend_class(name: str) -> type[Backend]:
    """Find the class by its name. Only the chosen one is imported, as start-up time counts."""
    module = importlib.import_module(f"{__package__}.{name}")
    if hasattr(module, "__path__"):
        module = importlib.import_module(f"{module.__name__}.backend")
    found: type[Backend] = getattr(module, name.capitalize())
    return found
