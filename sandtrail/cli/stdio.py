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

from sandtrail.recorder_link import Link
from sandtrail.wire import control
from sandtrail.wire.control import STDIN, STDOUT, CallResult, Message
from sandtrail.wire.frames import CHUNK_BYTES, Frame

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
    """A thread does the sending: a handler could interrupt a send and wait for itself."""
    caught: queue.SimpleQueue[int] = queue.SimpleQueue()

    def forward() -> None:
        interrupts = 0
        while number := caught.get():
            if number == signal.SIGWINCH:
                link.send(Frame(Message.RESIZE, terminal_size() or 0))
                continue
            interrupts += number == signal.SIGINT
            gives_up = interrupts >= _INTERRUPTS_TO_KILL
            link.send(Frame(Message.SIGNAL, signal.SIGKILL if gives_up else number))

    numbers = [*_FORWARDED, *([signal.SIGWINCH] if on_terminal else [])]
    before = {
        number: signal.signal(number, lambda number, _: caught.put(number))
        for number in numbers
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN)  # nohup
    }
    threading.Thread(target=forward, daemon=True).start()
    try:
        yield
    finally:
        caught.put(0)
        for number, handler in before.items():
            signal.signal(number, handler)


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
