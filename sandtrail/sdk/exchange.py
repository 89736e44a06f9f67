"""One call's conversation with the recorder: a command's, or a cell's."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from typing import Final, TypedDict, TypeVar, cast

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import encode
from sandtrail.options.checks import StrPath, checked_command, checked_env, checked_seconds, listed
from sandtrail.protocol import control
from sandtrail.protocol.control import RESULTS, STDERR, STDIN, STDOUT, CallResult, Message
from sandtrail.protocol.frames import Frame
from sandtrail.sdk.ambient import traceparent_for
from sandtrail.sdk.conversation import Conversation
from sandtrail.sdk.handle import Handle
from sandtrail.sdk.result import CodeResult, Result

DEFAULT_MAX_OUTPUT: Final = 8 * 1024 * 1024
MAX_FILE_BYTES: Final = 256 * 1024 * 1024
MAX_RESULT_BYTES: Final = 64 * 1024 * 1024
_MAX_OPERATION_BYTES: Final = 256 * 1024  # the recorder redacts it, and then cuts it further

T = TypeVar("T")
Command = str | Sequence[StrPath]


class CallOptions(TypedDict, total=False):
    timeout: float | None
    traceparent: str | None
    env: Mapping[str, str] | None
    cwd: StrPath | None


class CommandOptions(CallOptions, total=False):
    user: str | int | None
    operation: Sequence[StrPath] | None


class OutputOptions(TypedDict, total=False):
    on_stdout: Callable[[str], object] | None
    on_stderr: Callable[[str], object] | None
    max_output: int


class CodeOptions(CallOptions, OutputOptions, total=False):
    language: str | None
    context: str | None
    operation: Sequence[StrPath] | None


class RunOptions(CommandOptions, OutputOptions, total=False):
    stdin: str | bytes | None


def check_names(options: Mapping[str, object], allowed: type, method: str) -> None:
    if unknown := options.keys() - allowed.__annotations__.keys():
        raise TypeError(f"{method}() takes no argument {min(unknown)!r}")


def call_request(command: Command, options: CallOptions) -> control.Exec:
    return control.Exec(
        argv=checked_command(["sh", "-c", command] if isinstance(command, str) else command),
        timeout=checked_seconds(options.get("timeout"), "timeout"),
        traceparent=traceparent_for(options.get("traceparent")),
        env=checked_env(options.get("env") or {}),
        cwd=checked_command([options.get("cwd") or "."])[0],
    )


def command_request(command: Command, options: CommandOptions) -> control.Exec:
    request, user = call_request(command, options), options.get("user")
    if user is not None:
        request.user = str(user)
        if not (isinstance(user, str | int) and request.user.isprintable() and request.user):
            raise SandtrailError(f"user takes a name or a number, not {user!r}")
    if words := listed(options.get("operation") or []):
        joined = b"\0".join(encode(word.replace("\0", " ")) for word in words)
        request.operation = joined[:_MAX_OPERATION_BYTES].split(b"\0")
    return request


class Output:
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


class Exchange(Conversation[T]):
    """The frames of one call, up to its result. With no `stdin`, `give` supplies the input."""

    outcome: CallResult

    def __init__(
        self, request: control.Request, options: OutputOptions, stdin: str | bytes | None
    ) -> None:
        super().__init__(request)
        if (limit := options.get("max_output", DEFAULT_MAX_OUTPUT)) < 0:
            raise SandtrailError("max_output is a number of bytes, 0 or more")
        self._outputs = {
            STDOUT: Output(limit, options.get("on_stdout")),
            STDERR: Output(limit, options.get("on_stderr")),
        }
        self._input = memoryview(encode(stdin) if isinstance(stdin, str) else stdin or b"")
        self._has_all_input = stdin is not None
        self.wants_input = False
        self._send_input()

    def give(self, chunk: bytes | None) -> None:
        """The next input, or None at its end."""
        if not isinstance(chunk, bytes | bytearray | memoryview | None):
            raise TypeError(f"a stream takes bytes, not {type(chunk).__name__}")
        self._input, self._has_all_input = memoryview(bytes(chunk or b"")), chunk is None
        self._send_input()

    def _send_input(self) -> None:
        most = control.MAX_INPUT_BYTES
        chunk, self._input = bytes(self._input[:most]), self._input[most:]
        self.wants_input = not (chunk or self._has_all_input)
        if not self.wants_input:
            self.outgoing += Frame(Message.DATA if chunk else Message.CLOSE, STDIN, chunk).pack()

    def _take(self, frame: Frame) -> None:
        if frame.type == Message.REPLY:
            self.outcome, self.is_over = (
                msgspec.msgpack.decode(frame.payload, type=CallResult),
                True,
            )
            for output in self._outputs.values():
                output.add(b"", last=True)
        elif frame.type == Message.DATA:
            self._add(frame.subject, frame.payload)
        elif frame.type == Message.ACK:
            self._send_input()

    def _add(self, stream: int, chunk: bytes) -> None:
        if stream in self._outputs:
            self._outputs[stream].add(chunk)

    def _result(self, handle: Handle, *, is_cut: bool = False) -> Result:
        outcome, call = self.outcome, self.outcome.call
        stdout, stderr = (output.content() for output in self._outputs.values())
        return Result(
            exit_code=outcome.exit_code,
            stdout=stdout.decode(errors="replace"),
            stderr=stderr.decode(errors="replace"),
            stdout_bytes=stdout,
            stderr_bytes=stderr,
            truncated=is_cut or any(output.left_out for output in self._outputs.values()),
            ended_by=call.ended_by,
            trace_id=call.trace_id,
            span_id=call.span_id,
            call=call.id,
            _read_account=lambda: handle.account(outcome),
        )


class Run(Exchange[Result]):
    def __init__(self, command: Command, options: RunOptions) -> None:
        check_names(options, RunOptions, "run")
        super().__init__(command_request(command, options), options, options.get("stdin") or b"")

    def value(self, handle: Handle) -> Result:
        return self._result(handle)


class Cell(Exchange[CodeResult]):
    def __init__(self, code: str, options: CodeOptions) -> None:
        check_names(options, CodeOptions, "run_code")
        request = command_request(["cell"], cast(CommandOptions, options))
        request.cell = code.encode(errors="replace")
        request.language, request.context = options.get("language"), options.get("context")
        if len(request.cell) > control.MAX_CELL_BYTES:
            raise SandtrailError(
                "a cell holds up to 1 MiB, so that its record is whole; use a file"
            )
        super().__init__(request, options, b"")
        self._text = Output(options.get("max_output", DEFAULT_MAX_OUTPUT), None)  # in its order
        self._results = Output(MAX_RESULT_BYTES, None)

    def _add(self, stream: int, chunk: bytes) -> None:
        super()._add(stream, chunk)
        (self._results if stream == RESULTS else self._text).add(chunk)

    def value(self, handle: Handle) -> CodeResult:
        return CodeResult.of(
            self._result(handle),
            self._text.content().decode(errors="replace"),
            self._results.content(),
            is_cut=bool(self._text.left_out or self._results.left_out),
        )
