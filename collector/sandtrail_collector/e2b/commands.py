"""E2B's service for processes: commands and terminals. Each is a call."""

import signal
from collections.abc import AsyncIterator
from typing import Annotated, Final, Literal

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.sdk.async_process import AsyncProcess
from sandtrail_collector.e2b import connect
from sandtrail_collector.e2b.calls import SHELL_COMMAND, Call, absolute
from sandtrail_collector.e2b.connect import Emit, Message
from sandtrail_collector.e2b.wire import Refusal

_Cells = Annotated[int, msgspec.Meta(ge=0, le=65535)]
_WRAPPER: Final = ["/bin/bash", "-l", "-c"]  # that the SDKs put around every command
_PING: Final[Message] = {"event": {"keepalive": {}}}


class _Size(msgspec.Struct):
    rows: _Cells = 24
    cols: _Cells = 80


class _Terminal(msgspec.Struct):
    size: _Size = msgspec.field(default_factory=_Size)


class _Command(msgspec.Struct):
    cmd: str
    args: list[str] = []
    envs: dict[str, str] = {}
    cwd: str = ""


class _Start(msgspec.Struct):
    process: _Command
    pty: _Terminal | None = None
    tag: str | None = None
    stdin: bool = True


class _Selector(msgspec.Struct):
    pid: int | None = None
    tag: str | None = None


class _Chosen(msgspec.Struct):
    process: _Selector


class _Resize(_Chosen):
    pty: _Terminal


class _Signal(_Chosen):
    signal: Literal["SIGNAL_SIGTERM", "SIGNAL_SIGKILL"]


class _Bytes(msgspec.Struct):
    stdin: bytes = b""
    pty: bytes = b""


class _Data(msgspec.Struct):
    input: _Bytes


class _Input(_Chosen):
    input: _Bytes


class _InputEvent(msgspec.Struct):
    start: _Chosen | None = None
    data: _Data | None = None


def process_methods() -> dict[str, connect.Handler]:
    return {
        "Start": connect.server_stream(_Start, _start, _PING),
        "Connect": connect.server_stream(_Chosen, _connect, _PING),
        "List": connect.unary(dict, _list),
        "Update": connect.unary(_Resize, _resize),
        "SendSignal": connect.unary(_Signal, _send_signal),
        "SendInput": connect.unary(_Input, _send_input),
        "StreamInput": connect.client_stream(_InputEvent, _stream_input),
        "CloseStdin": connect.unary(_Chosen, _close_stdin),
    }


async def _start(call: Call, asked: _Start, emit: Emit) -> None:
    """The process outlasts this request, but not the request's timeout."""
    command, env = asked.process, dict(asked.process.envs)
    argv, traceparent = [command.cmd, *command.args], call.traceparent(env)
    process = await call.box.start(
        argv,
        stdin=asked.stdin or bool(asked.pty),
        pty=(asked.pty.size.rows, asked.pty.size.cols) if asked.pty else None,
        env=env,
        cwd=absolute(command.cwd or ("~" if call.user in (None, "root") else "/")),
        user=call.user,
        timeout=connect.timeout_of(call),
        traceparent=traceparent,
        tag=asked.tag,
        operation=[*SHELL_COMMAND, argv[-1]] if argv[:-1] == _WRAPPER else None,
    )
    call.audit(process.id)
    await _follow(process, emit, replay=True)


async def _connect(call: Call, asked: _Chosen, emit: Emit) -> None:
    async with connect.deadline(call):
        await _follow(await _find(call, asked), emit, replay=False)


async def _follow(process: AsyncProcess, emit: Emit, *, replay: bool) -> None:
    await emit({"event": {"start": {"pid": process.pid}}})
    try:
        async for stream, data in process.output(replay=replay):
            await emit({"event": {"data": {"pty" if process.info.has_pty else stream: data}}})
        if process.dropped:
            note = f"\n[… {process.dropped:,} bytes at the start were left out …]\n"
            await emit({"event": {"data": {"stderr": note.encode()}}})
        result = await process.wait()
    except SandtrailError as error:  # the SDKs then ask whether the sandbox still runs
        raise Refusal(502, str(error)) from error
    if result.timed_out:
        raise Refusal(504, "the command was killed at its timeout")
    end: Message = {"exitCode": result.exit_code, "exited": True}
    end["status"] = f"exit status {result.exit_code}"
    if result.exit_code:
        end["error"] = end["status"] + (
            f" (ended by: {result.ended_by})" if result.ended_by else ""
        )
    await emit({"event": {"end": end}})


async def _list(call: Call, _: object) -> Message:
    listed = []
    for running in await call.box.processes():
        argv = [*_WRAPPER, running.argv[-1]] if running.argv[:-1] == SHELL_COMMAND else running.argv
        config = {"cmd": argv[0], "args": argv[1:], "cwd": running.cwd}
        listed.append({"pid": running.pid, "config": config, "tag": running.tag})
    return {"processes": listed}


async def _find(call: Call, chosen: _Chosen) -> AsyncProcess:
    pid, tag = chosen.process.pid, chosen.process.tag
    for running in await call.box.processes():
        if running.pid == pid or (tag and running.tag == tag):
            return await call.box.process(running.id)
    raise Refusal(404, f"no command runs with the {f'tag {tag[:100]}' if tag else f'pid {pid}'}")


async def _resize(call: Call, asked: _Resize) -> None:
    await (await _find(call, asked)).resize(asked.pty.size.rows, asked.pty.size.cols)


async def _send_signal(call: Call, asked: _Signal) -> None:
    await (await _find(call, asked)).signal(signal.Signals[asked.signal.removeprefix("SIGNAL_")])


async def _send_input(call: Call, asked: _Input) -> None:
    await _write(await _find(call, asked), asked.input)


async def _stream_input(call: Call, events: AsyncIterator[_InputEvent]) -> None:
    process = None
    async for event in events:
        if event.start:
            process = await _find(call, event.start)
        elif event.data:
            if not process:
                raise Refusal(400, "name the process before its input")
            await _write(process, event.data.input)


async def _write(process: AsyncProcess, data: _Bytes) -> None:
    try:
        await process.write(data.stdin + data.pty)
    except BrokenPipeError as error:
        raise Refusal(400, "that command's stdin is closed; start it with stdin true") from error


async def _close_stdin(call: Call, asked: _Chosen) -> None:
    await (await _find(call, asked)).close_stdin()
