"""A gVisor command on one of the host's terminals, through `runsc exec`.

gVisor's own terminals lack signal keys, end of file and mode changes, in one version or another.
To the rest of the recorder this looks like the init: it takes and gives the same frames.
"""

import contextlib
import fcntl
import os
import signal
import struct
import subprocess
import termios
import tty
from pathlib import Path

from sandtrail.protocol.control import STDIN, STDOUT
from sandtrail.protocol.frames import CHUNK_BYTES, Frame
from sandtrail_probes.init_protocol import NUMBER, InitFrame, call_and_fd, stream_of
from sandtrail_probes.linux import pidfd_open
from sandtrail_runner.host.loop import Channel, Loop

_GREETING = Frame(InitFrame.SPAWNED, 0, NUMBER.pack(0)).pack()
_GO = Frame(InitFrame.GO).pack()
_MAX_CHUNKS_AFTER_EXIT = 64  # more than a terminal holds: past it, a background process writes


class HostTerminal:
    """Translates between one call's frames and a pseudo-terminal."""

    def __init__(
        self, command: list[str], folder: Path, loop: Loop, init: Channel, number: int, window: int
    ) -> None:
        self._loop, self._init, self._number = loop, init, number
        self._request = b""
        self._preamble: bytes | None = b""  # the helper's output, until the command's begins
        self._pid = 0
        self._unwritten = b""
        self._typed: bytes | None = None
        self._awaiting_ack = False
        self._chunks_after_exit = 0
        self._master, self._replica = os.openpty()
        os.set_blocking(self._master, False)
        tty.setraw(self._replica)
        self._resize(window)
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env={"PATH": os.defpath},
            stdin=self._replica,
            stdout=self._replica,
            stderr=self._replica,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self._exit_notice = pidfd_open(self._process.pid)
        loop.watch(self._exit_notice, self._exited)
        self._watch()

    def send(self, frame: Frame) -> None:
        if self._master < 0:
            return
        if frame.type == InitFrame.SPAWN:
            self._request = frame.pack()
        elif frame.type == InitFrame.GO:
            self._unwritten = self._request
        elif frame.type == InitFrame.DATA:
            self._typed = frame.payload
        elif frame.type == InitFrame.ACK:
            self._awaiting_ack = False
        elif frame.type == InitFrame.RESIZE:
            self._resize(int.from_bytes(frame.payload, "little"))
        elif frame.type == InitFrame.SIGNAL:
            self._signal(*NUMBER.unpack(frame.payload))
        elif frame.type == InitFrame.CLOSE and call_and_fd(frame.subject)[1] == STDOUT:
            self._signal(signal.SIGHUP)
        self._loop.after(0, self._serve)

    def _signal(self, number: int) -> None:
        if self._pid and number == signal.SIGKILL:
            self._init.send(Frame(InitFrame.KILL, self._pid))
        elif number in signal.valid_signals():
            self._process.send_signal(number)  # runsc passes it to the foreground group

    def _resize(self, window: int) -> None:
        size = struct.pack("4H", window >> 16, window & 0xFFFF, 0, 0)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, size)

    def _exited(self) -> None:
        if self._process.poll() is not None:
            self._loop.forget(self._exit_notice)
            self._serve()

    def _serve(self) -> None:
        if self._master < 0:
            return
        with contextlib.suppress(BlockingIOError):
            self._write()
        if not self._awaiting_ack:
            has_exited = self._process.returncode is not None
            self._chunks_after_exit += has_exited
            more = self._read() and self._chunks_after_exit < _MAX_CHUNKS_AFTER_EXIT
            if has_exited and not more:
                self._finish()
                return
        self._watch()

    def _write(self) -> None:
        if self._unwritten:
            self._unwritten = self._unwritten[os.write(self._master, self._unwritten) :]
        elif self._typed and self._preamble is None:
            self._typed = self._typed[os.write(self._master, self._typed) :]
            if not self._typed:
                self._init.on_frame(Frame(InitFrame.ACK, stream_of(self._number, STDIN)))

    def _read(self) -> bool:
        try:
            data = os.read(self._master, CHUNK_BYTES)
        except BlockingIOError:
            return False
        if self._preamble is not None:
            self._preamble += data
            greeted = self._preamble.startswith(_GREETING[: -NUMBER.size])
            if greeted and not self._pid and len(self._preamble) >= len(_GREETING):
                pid = self._preamble[len(_GREETING) - NUMBER.size : len(_GREETING)]
                (self._pid,) = NUMBER.unpack(pid)
                self._init.on_frame(Frame(InitFrame.SPAWNED, self._number, pid))
            if not greeted or len(self._preamble) < len(_GREETING + _GO):
                self._loop.after(0, self._serve)
                return True
            data, self._preamble = self._preamble[len(_GREETING + _GO) :], None
        if data:
            self._awaiting_ack = True
            self._init.on_frame(Frame(InitFrame.DATA, stream_of(self._number, STDOUT), data))
        return True

    def _watch(self) -> None:
        writable = bool(self._unwritten or (self._typed and self._preamble is None))
        self._loop.watch(
            self._master, self._serve, readable=not self._awaiting_ack, writable=writable
        )

    def _finish(self) -> None:
        self._loop.forget(self._master)
        for fd in (self._master, self._replica, self._exit_notice):
            os.close(fd)
        self._master = -1
        if self._preamble and not self._pid:  # runsc's error message
            self._init.on_frame(
                Frame(InitFrame.DATA, stream_of(self._number, STDOUT), self._preamble)
            )
        status = self._process.returncode
        status = -status if status < 0 else status << 8 if self._pid else 125 << 8
        self._init.on_frame(Frame(InitFrame.EXITED, self._number, NUMBER.pack(status)))
