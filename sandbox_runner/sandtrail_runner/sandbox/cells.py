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
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.rootfs import kernel_packages
from sandtrail_runner.sandbox.calls import Calls
from sandtrail_runner.sandbox.parts import Parts

_START_SECONDS: Final = 300
_MAX_WAITING: Final = 100
_NOT_FOUND: Final = 127


class Cells:
    """Queues cells, and runs each as a call once the kernel is free."""

    def __init__(self, parts: Parts, calls: Calls) -> None:
        self._launch, self._backend, self._calls = parts.launch, parts.backend, calls
        restored = (p for p in parts.launch.processes.by_pid.values() if p.is_idle)
        self._kernel: Process | None = next(restored, None)
        self._waiting: deque[tuple[Channel, control.Exec]] = deque()
        self.is_busy = False

    def add(self, client: Channel, request: control.Exec) -> None:
        if len(self._waiting) >= _MAX_WAITING:
            client.send(control.error_frame(f"{_MAX_WAITING} cells are waiting already"))
            return
        self._waiting.append((client, request))
        if not self.is_busy:
            self._next()

    def _next(self) -> None:
        while self._waiting and self._waiting[0][0].closed:
            self._waiting.popleft()
        self.is_busy = bool(self._waiting)
        if not self._waiting:
            return
        self._backend.catch_up()
        kernel = self._kernel
        if not (kernel and self._launch.processes.by_pid.get(kernel.pid) is kernel):
            self._start_a_kernel()
            return
        client, request = self._waiting.popleft()
        request.argv = [COMMAND_IN_SANDBOX.encode(), b"cell"]
        self._calls.start(client, request, kernel, then=self._next)

    def _start_a_kernel(self) -> None:
        """Start it as a call with its own trace, so that no caller is charged with its start."""
        launch, stderr = self._launch, bytearray()
        if not launch.options.recorded:
            self._fail("cells need the record to find their kernel; drop --record none")
            return
        lent: list[str] = []
        try:
            if launch.options.has_the_hosts_root:
                lent = [kernel_packages.VERSION, *kernel_packages.lend(launch.home)]
        except (SandtrailError, OSError, ImportError) as error:
            self._fail(str(error))
            return

        def on_frame(frame: Frame) -> None:
            if frame.type == Message.DATA and frame.subject == STDERR:
                stderr[:] = (stderr + frame.payload)[-2000:]
            elif frame.type in (Message.REPLY, Message.ERROR):
                reader.close()
                self._started(frame, stderr.decode(errors="replace"))

        reader, client = (Channel(launch.loop, end) for end in socket.socketpair())
        reader.on_frame = on_frame
        python = lent[1] if lent and not os.path.exists("/usr/bin/python3") else "python3"
        program = f"{TOOLS_IN_SANDBOX}/{'kernel' if lent else 'plain_kernel'}.py"
        argv = [word.encode() for word in (python, program, *lent)]
        self._calls.start(client, control.Exec(argv=argv, timeout=_START_SECONDS))
        reader.send(Frame(Message.CLOSE, STDIN))

    def _started(self, answer: Frame, stderr: str) -> None:
        if answer.type == Message.ERROR:
            self._fail(answer.payload.decode())
            return
        call = msgspec.msgpack.decode(answer.payload, type=CallResult).call
        living = self._launch.processes.by_pid.values()
        left = [process for process in living if process.call and process.call.id == call.id]
        if call.exit_code or not left:
            last_line = printable(shorten(stderr.strip().rpartition("\n")[2], 300))
            if call.exit_code == _NOT_FOUND and self._launch.options.image:
                last_line = "the image has no python3; use one that has, such as python:3.12-slim"
            self._fail(f"it hit the {call.ended_by} limit" if call.ended_by else last_line)
            return
        if notice := re.search(r"(?m)^note: (.*)", stderr):
            self._launch.note(notice[1])
        self._kernel = left[0]
        self._kernel.is_idle = True
        self._next()

    def _fail(self, reason: str) -> None:
        for client, _ in self._waiting:
            client.send(control.error_frame(f"the kernel did not start: {reason}"))
        self._waiting.clear()
        self.is_busy = False
