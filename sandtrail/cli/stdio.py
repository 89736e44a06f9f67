"""Connects this process's input, output, terminal and signals to a command in a sandbox."""

import contextlib
import os
import queue
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from typing import Final

import msgspec

from sandtrail.protocol import control
from sandtrail.protocol.client import Link
from sandtrail.protocol.control import STDIN, STDOUT, CallResult, Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame

_FORWARDED: Final = (
    signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2,
)  # fmt: skip
_INTERRUPTS_TO_KILL: Final = 3


def terminal_size() -> int | None:
    """The window's size if the command should get a terminal, as with `docker run -it`."""
    if not (os.isatty(STDIN) and os.isatty(STDOUT) and _may_read_stdin()):
        return None
    columns, rows = os.get_terminal_size(STDOUT)
    return control.window_size(rows, columns)


def _may_read_stdin() -> bool:
    """A background job that reads its terminal is stopped."""
    try:
        return os.tcgetpgrp(STDIN) == os.getpgrp()
    except OSError:
        return True


def relay(link: Link, *, on_terminal: bool) -> CallResult:
    input_wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()
    with _forwarding_signals(link, on_terminal), _raw_terminal(on_terminal):
        threading.Thread(target=_send_input, args=(link, input_wanted), daemon=True).start()
        while (frame := link.receive()).type != Message.REPLY:
            if frame.type == Message.DATA:
                try:
                    _write_all(frame.subject, frame.payload)
                except OSError:  # the command gets SIGPIPE, as it would without a sandbox
                    link.send(Frame(Message.CLOSE, frame.subject))
            else:
                input_wanted.put(frame.type == Message.ACK)
    return msgspec.msgpack.decode(frame.payload, type=CallResult)


def _write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _send_input(link: Link, input_wanted: queue.SimpleQueue[bool]) -> None:
    while _may_read_stdin():
        try:
            chunk = os.read(STDIN, CHUNK_BYTES)
        except BlockingIOError:
            select.select([STDIN], [], [])
            continue
        except OSError:
            break
        if not chunk:
            break
        link.send(Frame(Message.DATA, STDIN, chunk))
        if not input_wanted.get():
            return
    link.send(Frame(Message.CLOSE, STDIN))


@contextlib.contextmanager
def _forwarding_signals(link: Link, on_terminal: bool) -> Iterator[None]:
    """Forward signals from a thread, as Python runs no handler for one just before a read."""
    numbers = {*_FORWARDED, *([signal.SIGWINCH] if on_terminal else [])}
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # nohup
        numbers.remove(signal.SIGHUP)
    caught, notify = os.pipe()
    os.set_blocking(notify, False)

    def forward() -> None:
        interrupts = 0
        with open(caught, "rb", buffering=0) as pipe:
            while byte := pipe.read(1):
                if (number := byte[0]) not in numbers:
                    continue
                if number == signal.SIGWINCH:
                    link.send(Frame(Message.RESIZE, terminal_size() or 0))
                    continue
                interrupts += number == signal.SIGINT
                gives_up = interrupts >= _INTERRUPTS_TO_KILL
                link.send(Frame(Message.SIGNAL, signal.SIGKILL if gives_up else number))

    notified_before = signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
    before = {number: signal.signal(number, lambda *_: None) for number in numbers}
    threading.Thread(target=forward, daemon=True).start()
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(notified_before)
        os.close(notify)


@contextlib.contextmanager
def _raw_terminal(wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSANOW)
    try:
        yield
    finally:
        with contextlib.suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(STDIN, termios.TCSADRAIN, before)
