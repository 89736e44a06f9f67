"""The conversations about background processes, and what both kinds of handle share."""

import errno
import signal
from collections.abc import Iterator
from typing import Any, Final, Literal

from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.text import encode
from sandtrail.protocol import control
from sandtrail.protocol.control import STDERR, Message, ProcessInfo
from sandtrail.protocol.frames import Frame
from sandtrail.sdk.conversation import Question
from sandtrail.sdk.exchange import (
    Command,
    CommandOptions,
    Exchange,
    OutputOptions,
    check_names,
    command_request,
)
from sandtrail.sdk.handle import Handle
from sandtrail.sdk.result import Result

_TERMINAL: Final = {b"TERM": b"xterm-256color"}
_LAST_SIGNAL: Final = 64  # Linux's, whatever the client runs on
Piece = tuple[Literal["stdout", "stderr"], bytes]


class StartOptions(CommandOptions, total=False):
    stdin: bool
    pty: tuple[int, int] | None
    tag: str | None


def to_start(command: Command, options: StartOptions) -> Question[ProcessInfo]:
    check_names(options, StartOptions, "start")
    request = command_request(command, options)
    if not isinstance(has_input := options.get("stdin") or False, bool):
        raise TypeError("start() takes stdin=True; then give the input to write()")
    if size := options.get("pty"):
        request.terminal, request.env = _window(*size), _TERMINAL | request.env
    asked = control.StartProcess(request, has_input, options.get("tag"))
    return Question(asked, ProcessInfo, lambda info: info)


def to_list() -> Question[list[ProcessInfo]]:
    return Question(control.ListProcesses(), control.Processes, lambda found: found.processes)


def to_find(id_or_pid: str | int) -> Question[ProcessInfo]:
    def the_one(found: control.Processes) -> ProcessInfo:
        if not found.processes:
            raise NotFoundError(f"no process {id_or_pid!r} is known; processes() lists them")
        return found.processes[0]

    return Question(control.FindProcess(id_or_pid), control.Processes, the_one)


def _window(rows: int, columns: int) -> int:
    if not all(isinstance(size, int) and 0 < size < 2**16 for size in (rows, columns)):
        raise SandtrailError("a terminal has 1 to 65535 rows, and as many columns")
    return control.window_size(rows, columns)


class BaseProcess:
    def __init__(self, handle: Handle, info: ProcessInfo) -> None:
        self._handle, self.info = handle, info
        self.offset = info.output_bytes  # how far `output` has read
        self.dropped = 0  # bytes that the last `output` came too late for

    @property
    def id(self) -> str:
        return self.info.id

    @property
    def pid(self) -> int:
        return self.info.pid

    def _to_write(self, data: str | bytes) -> Iterator[Question[None]]:
        def check(driven: control.Driven) -> None:
            if not driven.took_the_input:
                why = "the process takes no input: it has ended or closed it, or lacks stdin=True"
                raise BrokenPipeError(errno.EPIPE, why)

        data, most = encode(data) if isinstance(data, str) else data, control.MAX_INPUT_BYTES
        for start in range(0, len(data), most):
            request = control.DriveProcess(self.id, bytes(data[start : start + most]))
            yield Question(request, control.Driven, check)

    def _to_close_stdin(self) -> Question[None]:
        return _to_drive(control.DriveProcess(self.id, closes_input=True))

    def _to_signal(self, number: int) -> Question[None]:
        if not (isinstance(number, int) and 0 < number <= _LAST_SIGNAL):
            raise SandtrailError(f"a signal is a number from 1 to {_LAST_SIGNAL}, not {number!r}")
        return _to_drive(control.DriveProcess(self.id, signal=int(number)))

    def _to_kill(self) -> Question[None]:
        return self._to_signal(signal.SIGKILL)

    def _to_resize(self, rows: int, columns: int) -> Question[None]:
        if not self.info.has_pty:
            raise SandtrailError("that process has no terminal; start it with pty=(rows, columns)")
        return _to_drive(control.DriveProcess(self.id, window=_window(rows, columns)))


def _to_drive(request: control.DriveProcess) -> Question[None]:
    return Question(request, control.Driven, lambda _: None)


class Waiting(Exchange[Result]):
    """Collects a process's output until it ends, or the time is up."""

    def __init__(self, process: BaseProcess, timeout: float | None, offset: int = 0) -> None:
        super().__init__(control.ReadProcess(process.id, offset, timeout), OutputOptions(), None)
        self._process = process
        self._skipped, self._is_late = 0, False

    def _take(self, frame: Frame) -> None:
        if frame.type == Message.SKIPPED:
            self._skip(int(frame.payload))
        elif frame.type == Message.CLOSE:
            self.is_over = self._is_late = True
        else:
            super()._take(frame)

    def _skip(self, size: int) -> None:
        self._skipped = size

    def value(self, handle: Handle) -> Result:
        if self._is_late:
            raise TimeoutError(f"the process {self._process.pid} still runs")
        return self._result(handle, is_cut=bool(self._skipped))


class Following(Waiting):
    """Its `pieces` are the output."""

    def __init__(self, process: BaseProcess, replay: bool) -> None:
        process.offset, process.dropped = 0 if replay else process.offset, 0
        super().__init__(process, None, process.offset)

    def _skip(self, size: int) -> None:
        self._process.dropped = size
        self._process.offset += size

    def _add(self, stream: int, chunk: bytes) -> None:
        self.pieces.append(("stderr" if stream == STDERR else "stdout", chunk))

    def next_piece(self) -> Any:
        """Only now is it read: the caller may leave its loop before the next."""
        piece = super().next_piece()
        self._process.offset += len(piece[1])
        return piece
