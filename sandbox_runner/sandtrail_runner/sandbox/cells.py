"""Runs cells one after another, on a kernel that is started when it is needed."""

import os
import re
import socket
from collections import deque
from typing import Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import COMMAND_IN_SANDBOX, TOOLS_IN_SANDBOX
from sandtrail.model.text import printable, shorten
from sandtrail.protocol import control
from sandtrail.protocol.control import STDERR, STDIN, CallResult, Message
from sandtrail.protocol.frames import Frame
from sandtrail_probes.state.processes import Process
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.rootfs import kernel_packages
from sandtrail_runner.sandbox.calls import Calls

_START_SECONDS: Final = 300
_MAX_WAITING: Final = 100


class Cells:
    def __init__(self, launch: Launch, calls: Calls) -> None:
        self._launch = launch
        self._calls = calls
        restored = (process for process in launch.processes.by_pid.values() if process.is_idle)
        self._kernel: Process | None = next(restored, None)
        self._waiting: deque[tuple[Channel, control.Exec]] = deque()
        self._is_busy = False

    @property
    def are_waiting(self) -> bool:
        return self._is_busy

    def add(self, client: Channel, request: control.Exec) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            client.send(control.error_frame(f"{_MAX_WAITING} cells are waiting already"))
            return
        self._waiting.append((client, request))
        if not self._is_busy:
            self._next()

    def _next(self) -> None:
        while self._waiting and self._waiting[0][0].closed:
            self._waiting.popleft()
        self._is_busy = bool(self._waiting)
        if not self._waiting:
            return
        self._calls.catch_up()
        kernel = self._kernel
        if not (kernel and self._launch.processes.by_pid.get(kernel.pid) is kernel):
            self._start_a_kernel()
            return
        client, request = self._waiting.popleft()
        request.argv = [COMMAND_IN_SANDBOX.encode(), b"cell"]
        self._calls.start(client, request, kernel, then=self._next)

    def _start_a_kernel(self) -> None:
        """As a call with a trace of its own, so that its start is charged to no caller."""
        launch, complaint = self._launch, bytearray()
        try:
            lent: list[str] = []
            if not launch.options.recorded:
                raise SandtrailError(
                    "cells need the record to find their kernel; drop --record none"
                )
            if kernel_packages.can_lend(launch.options):
                lent = [kernel_packages.VERSION, *kernel_packages.lend(launch.home)]
        except (SandtrailError, OSError, ImportError) as error:
            self._fail(str(error))
            return

        def hear(frame: Frame) -> None:
            if frame.type == Message.DATA and frame.subject == STDERR:
                complaint[:] = (complaint + frame.payload)[-2000:]
            elif frame.type in (Message.REPLY, Message.ERROR):
                listener.close()
                self._started(frame, complaint.decode(errors="replace"))

        listener, speaker = (Channel(launch.loop, end) for end in socket.socketpair())
        listener.on_frame = hear
        python = lent[1] if lent and not os.path.exists("/usr/bin/python3") else "python3"
        argv = [word.encode() for word in (python, f"{TOOLS_IN_SANDBOX}/kernel.py", *lent)]
        self._calls.start(speaker, control.Exec(argv=argv, timeout=_START_SECONDS))
        listener.send(Frame(Message.CLOSE, STDIN))

    def _started(self, answer: Frame, complaint: str) -> None:
        if answer.type == Message.ERROR:
            self._fail(answer.payload.decode())
            return
        call = msgspec.msgpack.decode(answer.payload, type=CallResult).call
        living = self._launch.processes.by_pid.values()
        left = [process for process in living if process.call and process.call.id == call.id]
        if call.exit_code or not left:
            last_line = printable(shorten(complaint.strip().rpartition("\n")[2], 300))
            self._fail(f"it hit the {call.ended_by} limit" if call.ended_by else last_line)
            return
        if notice := re.search(r"(?m)^note: (.*)", complaint):
            self._launch.note(notice[1])
        self._kernel = left[0]
        self._kernel.is_idle = True
        self._next()

    def _fail(self, reason: str) -> None:
        while self._waiting:
            self._waiting.popleft()[0].send(
                control.error_frame(f"the kernel did not start: {reason}")
            )
        self._is_busy = False
