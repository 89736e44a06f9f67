"""What the recorder needs from a kind of sandbox."""

import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sandtrail.config import Config
from sandtrail.frames import Frame
from sandtrail.home import Home
from sandtrail.options import SandboxOptions
from sandtrail_probes.processes import ProcessTable
from sandtrail_runner.cgroups import Cgroups
from sandtrail_runner.layout import Layout
from sandtrail_runner.loop import Channel, Loop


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


class FrameSink(Protocol):
    def send(self, frame: Frame) -> None: ...


class Backend(Protocol):
    counts_processes_by_cgroup: bool  # and not by RLIMIT_NPROC
    runtime: str  # its name and version, for the record

    def start(self) -> socket.socket:
        """Launch the init, and return the line to it."""

    def prove_tracing(self) -> None:
        """Raise unless the init's first steps were seen."""

    def refresh_files(self, *, idle: bool) -> None:
        """Take note of what the host has done to the writable mounts."""

    def line_for_terminal(self, init: Channel, number: int, window: int) -> FrameSink:
        """Where the frames of a call with a terminal go. The answers come as if from `init`."""

    def catch_up(self) -> None:
        """Decode everything that has happened until now."""

    def set_paused(self, paused: bool, done: Callable[[str | None], None]) -> None:
        """Return at once, and later call `done` with what went wrong, if anything."""

    def end(self, patience: float) -> None:
        """Return when the sandbox is gone and its last event is decoded. May be called again."""

    def complaint(self) -> str:
        """After `end`, what the runtime said went wrong."""
