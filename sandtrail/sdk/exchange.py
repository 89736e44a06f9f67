"""One call's conversation with the recorder, free of I/O so that both sandboxes can drive it."""

import codecs
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Final, TypedDict, cast

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import COMMAND_IN_SANDBOX
from sandtrail.model.text import encode
from sandtrail.options.checks import StrPath, checked_command, checked_env, checked_seconds
from sandtrail.protocol import control
from sandtrail.protocol.client import frames_in, raise_if_error
from sandtrail.protocol.control import RESULTS, STDERR, STDIN, STDOUT, CallResult, Message
from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameReader
from sandtrail.sdk.ambient import traceparent_for
from sandtrail.sdk.call_account import account_of_call
from sandtrail.sdk.result import CodeResult, Result

DEFAULT_MAX_OUTPUT: Final = 8 * 1024 * 1024
MAX_FILE_BYTES: Final = 256 * 1024 * 1024
MAX_CELL_BYTES: Final = 127 * 1024
MAX_RESULT_BYTES: Final = 64 * 1024 * 1024
_TRANSFER_SECONDS: Final = 600
_READ: Final = [COMMAND_IN_SANDBOX.encode(), b"read"]

Command = str | Sequence[StrPath]


class CodeOptions(TypedDict, total=False):
    timeout: float | None
    traceparent: str | None
    on_stdout: Callable[[str], object] | None
    on_stderr: Callable[[str], object] | None
    max_output: int


class RunOptions(CodeOptions, total=False):
    stdin: str | bytes | None
    env: Mapping[str, str] | None
    cwd: StrPath | None


class _Output:
    """Keeps both ends of a stream, and passes all of it to a listener."""

    def __init__(self, limit: int, listener: Callable[[str], object] | None) -> None:
        self.head, self._tail, self.left_out = bytearray(), bytearray(), 0
        self._head_limit, self._tail_limit = limit - limit // 2, limit // 2
        self._listener = listener
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, chunk: bytes, *, last: bool = False) -> None:
        room = self._head_limit - len(self.head)
        self.head += chunk[:room]
        self._tail += chunk[room:]
        if (excess := len(self._tail) - self._tail_limit) > 0:
            del self._tail[:excess]
            self.left_out += excess
        if self._listener and (text := self._decoder.decode(chunk, last)):
            self._listener(text)

    def content(self) -> bytes:
        mark = f"\n[… {self.left_out:,} bytes left out …]\n".encode() if self.left_out else b""
        return bytes(self.head + mark + self._tail)


class Exchange:
    """The frames of one call, from its request to its result. The caller does the I/O."""

    def __init__(self, command: Command, options: RunOptions) -> None:
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"run() takes no argument {min(unknown)!r}")
        if (limit := options.get("max_output", DEFAULT_MAX_OUTPUT)) < 0:
            raise SandtrailError("max_output is a number of bytes, 0 or more")
        self._request = control.Exec(
            argv=checked_command(["sh", "-c", command] if isinstance(command, str) else command),
            timeout=checked_seconds(options.get("timeout"), "timeout"),
            traceparent=traceparent_for(options.get("traceparent")),
            env=checked_env(options.get("env") or {}),
            cwd=checked_command([options.get("cwd") or "."])[0],
        )
        stdin = options.get("stdin") or b""
        self._input = memoryview(encode(stdin) if isinstance(stdin, str) else stdin)
        self._outputs = {
            STDOUT: _Output(limit, options.get("on_stdout")),
            STDERR: _Output(limit, options.get("on_stderr")),
        }
        self._also: dict[int, _Output] = {}  # for a cell: its text in order, and its results
        self._reader = FrameReader()
        self.outcome: CallResult | None = None

    @classmethod
    def of_cell(cls, code: str, options: CodeOptions) -> "Exchange":
        if unknown := options.keys() - CodeOptions.__annotations__.keys():
            raise TypeError(f"run_code() takes no argument {min(unknown)!r}")
        if len(source := code.encode(errors="replace")) > MAX_CELL_BYTES:
            raise SandtrailError(
                "a cell holds up to 127 KiB, so that its record is whole; use a file"
            )
        exchange = cls(["cell"], cast(RunOptions, options))
        exchange._request.cell = source
        in_order = _Output(options.get("max_output", DEFAULT_MAX_OUTPUT), None)
        exchange._also = {
            STDOUT: in_order,
            STDERR: in_order,
            RESULTS: _Output(MAX_RESULT_BYTES, None),
        }
        return exchange

    @classmethod
    def to_read(cls, path: StrPath, traceparent: str | None) -> "Exchange":
        options = RunOptions(
            timeout=_TRANSFER_SECONDS, max_output=MAX_FILE_BYTES, traceparent=traceparent
        )
        return cls([COMMAND_IN_SANDBOX, "read", path], options)

    @classmethod
    def to_write(cls, path: StrPath, content: str | bytes, traceparent: str | None) -> "Exchange":
        options = RunOptions(timeout=_TRANSFER_SECONDS, stdin=content, traceparent=traceparent)
        return cls([COMMAND_IN_SANDBOX, "write", path], options)

    def opening(self) -> bytes:
        return control.request_frame(self._request).pack() + self._next_input()

    def receive(self, data: bytes) -> bytes:
        """Take what was read, or nothing at the end of the connection. Returns what to send."""
        answer = b""
        for frame in frames_in(data, self._reader):
            if raise_if_error(frame).type == Message.REPLY:
                self.outcome = msgspec.msgpack.decode(frame.payload, type=CallResult)
                for output in self._outputs.values():
                    output.add(b"", last=True)
                return b""
            if frame.type == Message.DATA:
                for table in (self._outputs, self._also):
                    if frame.subject in table:
                        table[frame.subject].add(frame.payload)
            elif frame.type == Message.ACK:
                answer += self._next_input()
        if self._request.argv[:2] == _READ and self._outputs[STDOUT].left_out:
            raise SandtrailError("that file is larger than 256 MiB; move it into the workspace")
        return answer

    def result(self, home: Home) -> Result:
        outcome = self.outcome
        assert outcome
        call = outcome.call
        stdout, stderr = (out.content().decode(errors="replace") for out in self._outputs.values())
        return Result(
            exit_code=call.exit_code or 0,
            stdout=stdout,
            stderr=stderr,
            truncated=any(output.left_out for output in self._outputs.values()),
            ended_by=call.ended_by,
            trace_id=call.trace_id,
            span_id=call.span_id,
            call=call.id,
            _read_account=lambda: account_of_call(home, outcome),
        )

    def code_result(self, home: Home) -> CodeResult:
        text, results = self._also[STDOUT], self._also[RESULTS]
        return CodeResult.of(
            self.result(home),
            text.content().decode(errors="replace"),
            results.content(),
            is_cut=bool(text.left_out or results.left_out),
        )

    def transferred(self) -> bytes:
        """A file transfer's content, or its error as the built-in functions would raise it."""
        assert self.outcome
        status, path = self.outcome.call.exit_code or 0, os.fsdecode(self._request.argv[-1])
        if status >= 124:
            raise SandtrailError(f"the transfer of {path} was cut off, with status {status}")
        if status:
            raise OSError(status, os.strerror(status), path)
        return self._outputs[STDOUT].content()

    def _next_input(self) -> bytes:
        chunk, self._input = bytes(self._input[:CHUNK_BYTES]), self._input[CHUNK_BYTES:]
        return Frame(Message.DATA if chunk else Message.CLOSE, STDIN, chunk).pack()
