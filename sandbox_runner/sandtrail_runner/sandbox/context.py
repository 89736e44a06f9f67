"""Runs one context's cells one after another, on a kernel that is started when it is needed."""

import json
import os
import re
import socket
from collections import deque
from collections.abc import Callable, Iterator
from typing import Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import COMMAND_IN_SANDBOX, TOOLS_IN_SANDBOX
from sandtrail.model.text import decode, encode, printable, shorten
from sandtrail.protocol import control
from sandtrail.protocol.contexts import CodeContext, Contexts
from sandtrail.protocol.control import STDERR, STDIN, CallResult, Message
from sandtrail.protocol.frames import Frame
from sandtrail_probes.init_protocol import InitFrame
from sandtrail_probes.state.processes import Process
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.rootfs import kernel_packages
from sandtrail_runner.sandbox.calls import Calls
from sandtrail_runner.sandbox.parts import Parts

_START_SECONDS: Final = 300
_MAX_WAITING: Final = 100
_NOT_FOUND: Final = 127
_SOCKET_SUFFIX: Final = b"SANDTRAIL_KERNEL"  # the variable, which the kernels and `cell` read
_RELAY: Final = f"{TOOLS_IN_SANDBOX}/relay"
# Terminating a cell skips Node's own bookkeeping, whose check would then end the kernel.
_NODE: Final = (_RELAY, "node", "--no-force-async-hooks-checks", f"{TOOLS_IN_SANDBOX}/kernel.cjs")


class Context:
    """Queues cells, and runs each as a call once the kernel is free."""

    def __init__(self, parts: Parts, calls: Calls, about: CodeContext) -> None:
        self._launch, self._backend, self._init = parts.launch, parts.backend, parts.init
        self._calls, self.about = calls, about
        self._kernel: Process | None = None
        self._suffix = ""  # of its socket's name; new for each kernel, as the last may linger
        self._waiting: deque[tuple[Channel, control.Exec | None]] = deque()
        self._is_closed = False
        self.is_busy = False
        self.on_failed_creation: Callable[[], None] | None = None  # until a kernel has started

    @classmethod
    def restored(cls, parts: Parts, calls: Calls, workspace: str) -> Iterator["Context"]:
        """Those whose kernels a snapshot has brought."""
        for process in parts.launch.processes.by_pid.values():
            if process.context:
                name, language, cwd, suffix = process.context
                folder = os.path.normpath(os.path.join(workspace, cwd))
                context = cls(parts, calls, CodeContext(name, language, folder))
                context._kernel, context._suffix = process, suffix
                yield context

    def add(self, client: Channel, cell: control.Exec | None) -> None:
        """Without a cell, the client is told when there is a kernel."""
        if len(self._waiting) >= _MAX_WAITING:
            raise SandtrailError(f"{_MAX_WAITING} cells are waiting already")
        self._waiting.append((client, cell))
        if not self.is_busy:
            self._next()

    def restart(self, client: Channel) -> None:
        self._end_the_kernel()
        self.add(client, None)

    def close(self, reason: str) -> None:
        self._is_closed = True
        self._end_the_kernel()
        self._refuse(f"the cell did not run: {reason}")

    def _living_kernel(self) -> Process | None:
        self._backend.catch_up()
        kernel = self._kernel
        return (
            kernel if kernel and self._launch.processes.by_pid.get(kernel.pid) is kernel else None
        )

    def _end_the_kernel(self) -> None:
        if kernel := self._living_kernel():
            self._init.send(Frame(InitFrame.KILL, kernel.pid))
            kernel.context = None  # so that no snapshot takes it for a kernel
        self._kernel = None

    def _next(self) -> None:
        self.is_busy = True
        while self._waiting:
            if self._waiting[0][0].closed:
                self._waiting.popleft()
            elif not (kernel := self._living_kernel()):
                self._start_a_kernel()
                return
            else:
                client, cell = self._waiting.popleft()
                if cell:
                    self._run(client, cell, kernel)
                    return
                client.send(control.reply_frame(Contexts([self.about])))
        self.is_busy = False

    def _run(self, client: Channel, cell: control.Exec, kernel: Process) -> None:
        env = {decode(name): decode(value) for name, value in cell.env.items()}
        cwd = "" if cell.cwd == b"." else decode(cell.cwd)
        # No source begins with a zero byte, so that marks a line of settings before it.
        settings = b"\0%s\n" % json.dumps({"env": env, "cwd": cwd}).encode()
        cell.argv, cell.cwd = [COMMAND_IN_SANDBOX.encode(), b"cell"], b""
        cell.env[_SOCKET_SUFFIX], cell.language = self._suffix.encode(), self.about.language
        self._calls.start(client, cell, kernel, then=self._next, before_the_code=settings)

    def _start_a_kernel(self) -> None:
        """Start it as a call with its own trace, so that no caller is charged with its start."""
        stderr = bytearray()
        try:
            argv = [encode(word) for word in self._command()]
        except (SandtrailError, OSError, ImportError) as error:
            self._fail(str(error))
            return

        def on_frame(frame: Frame) -> None:
            if frame.type == Message.DATA and frame.subject == STDERR:
                stderr[:] = (stderr + frame.payload)[-2000:]
            elif frame.type in (Message.REPLY, Message.ERROR):
                reader.close()
                self._started(frame, stderr.decode(errors="replace"))

        reader, client = (Channel(self._launch.loop, end) for end in socket.socketpair())
        reader.on_frame = on_frame
        self._suffix = f"-{os.urandom(4).hex()}"
        env, cwd = {_SOCKET_SUFFIX: self._suffix.encode()}, encode(self.about.cwd)
        self._calls.start(client, control.Exec(argv=argv, timeout=_START_SECONDS, env=env, cwd=cwd))
        reader.send(Frame(Message.CLOSE, STDIN))

    def _command(self) -> list[str]:
        options = self._launch.options
        if not options.recorded:
            raise SandtrailError("cells need the record to find their kernel; drop --record none")
        if self.about.language != "python":
            return [*_NODE, self.about.language]
        if not options.has_the_hosts_root:
            return ["python3", f"{TOOLS_IN_SANDBOX}/plain_kernel.py"]
        lent = kernel_packages.lend(self._launch.home)
        python = "python3" if os.path.exists("/usr/bin/python3") else lent[0]
        return [python, f"{TOOLS_IN_SANDBOX}/kernel.py", kernel_packages.VERSION, *lent]

    def _started(self, answer: Frame, stderr: str) -> None:
        if answer.type == Message.ERROR:
            self._fail(answer.payload.decode())
            return
        call = msgspec.msgpack.decode(answer.payload, type=CallResult).call
        living = self._launch.processes.by_pid.values()
        left = [process for process in living if process.call and process.call.id == call.id]
        if call.exit_code or not left:
            last_line = printable(shorten(stderr.strip().rpartition("\n")[2], 300))
            if call.exit_code == _NOT_FOUND:
                last_line = self._how_to_get_it() or last_line
            self._fail(f"it hit the {call.ended_by} limit" if call.ended_by else last_line)
            return
        if notice := re.search(r"(?m)^note: (.*)", stderr):
            self._launch.note(notice[1])
        # A version manager's shim may stand between the relay and Node.
        self._kernel = kernel = left[0 if self.about.language == "python" else -1]
        for process in left:
            process.is_idle = process is kernel or process.exe == _RELAY
        workspace = self._launch.layout.host_path  # a copy has another
        cwd = self.about.cwd
        if workspace and os.path.commonpath([workspace, cwd]) == workspace:
            cwd = os.path.relpath(cwd, workspace)
        kernel.context = (self.about.name, self.about.language, cwd, self._suffix)
        self.on_failed_creation = None
        if self._is_closed:
            self._end_the_kernel()
        self._next()

    def _how_to_get_it(self) -> str | None:
        image = self._launch.options.image
        if self.about.language == "python":
            return image and "the image has no python3; use one that has, such as python:3.12-slim"
        if self._launch.options.has_the_hosts_root:
            return "there is no node here; install Node 18 or later, as `apt install nodejs` does"
        return "the sandbox's root has no node; use an image that has, such as node:24-slim"

    def _fail(self, reason: str) -> None:
        self._refuse(f"the kernel did not start: {reason}")
        self.is_busy = False
        if self.on_failed_creation:
            self.on_failed_creation()

    def _refuse(self, message: str) -> None:
        while self._waiting:
            self._waiting.popleft()[0].send(control.error_frame(message))
