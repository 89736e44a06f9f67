"""Routes for background processes. They live in the recorder, so any request can reach them."""

import asyncio
import base64
import codecs
from collections.abc import AsyncGenerator
from typing import Annotated

import msgspec
from fastapi import Request, Response

from sandtrail import AsyncProcess, SandtrailError
from sandtrail_collector.api.access import OPERATORS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import BYTES, JSON_LINES, Routes, Traceparent
from sandtrail_collector.api.streaming import Stream, while_it_waits
from sandtrail_collector.sandboxes import types
from sandtrail_collector.sandboxes.types import Encoding, ProcessState, as_plain

_PROCESSES = "/api/v1/sandboxes/{ref}/processes"
_ONE = f"{_PROCESSES}/{{process}}"


def add_process_routes(routes: Routes, daemon: Daemon) -> None:
    async def find(ref: str, process: str, caller: Caller, action: str = "") -> AsyncProcess:
        """By its id, or by its pid. An id is longer than any pid."""
        box = await daemon.reach(ref, caller)
        is_a_pid = process.isascii() and process.isdecimal() and len(process) < 10
        found = await box.process(int(process) if is_a_pid else process)
        if action:
            daemon.audit(caller, action, box.id, found.id)
        return found

    @routes.post(_PROCESSES, OPERATORS)
    async def start_process(
        caller: Caller, ref: str, asked: types.Start, traceparent: Traceparent = None
    ) -> ProcessState:
        """It goes on after this request, and after the daemon."""
        box = await daemon.reach(ref, caller)
        size = (asked.pty.rows, asked.pty.columns) if asked.pty else None
        process = await box.start(
            asked.command, stdin=asked.stdin, pty=size,
            env=asked.env, cwd=asked.cwd, user=asked.user, timeout=asked.timeout, tag=asked.tag,
            traceparent=traceparent,
        )  # fmt: skip
        daemon.audit(caller, "start", box.id, process.id)
        return as_plain(ProcessState, process.info)

    @routes.get(_PROCESSES, OPERATORS)
    async def list_processes(caller: Caller, ref: str) -> list[ProcessState]:
        """Those that are running."""
        box = await daemon.reach(ref, caller)
        return [as_plain(ProcessState, info) for info in await box.processes()]

    @routes.get(_ONE, OPERATORS)
    async def poll_process(caller: Caller, ref: str, process: str) -> ProcessState:
        return as_plain(ProcessState, (await find(ref, process, caller)).info)

    @routes.get(f"{_ONE}/output", OPERATORS)
    async def read_output(
        caller: Caller, ref: str, process: str, replay: bool = True, encoding: Encoding = "utf-8"
    ) -> Annotated[Response, JSON_LINES]:
        """A line with `stdout` or `stderr` for each piece. The last has `exit_code` and `dropped`,
        which counts the bytes that were no longer kept, or else `detail`."""
        return Stream(_lines(await find(ref, process, caller), replay, encoding), JSON_LINES)

    @routes.post(f"{_ONE}/input", OPERATORS, BYTES)
    async def write_input(
        request: Request, caller: Caller, ref: str, process: str, close: bool = False
    ) -> None:
        """With `close`, its input ends after this."""
        found = await find(ref, process, caller)
        try:
            async for chunk in request.stream():
                if chunk:
                    await found.write(chunk)
            if close:
                await found.close_stdin()
        except BrokenPipeError as error:
            raise SandtrailError("that process takes no input; start it with `stdin`") from error

    @routes.post(f"{_ONE}/signal", OPERATORS)
    async def send_signal(caller: Caller, ref: str, process: str, asked: types.Signal) -> None:
        await (await find(ref, process, caller, "signal")).signal(asked.number)

    @routes.post(f"{_ONE}/kill", OPERATORS)
    async def kill_process(caller: Caller, ref: str, process: str) -> None:
        await (await find(ref, process, caller, "kill")).kill()

    @routes.post(f"{_ONE}/resize", OPERATORS)
    async def resize_terminal(caller: Caller, ref: str, process: str, asked: types.Size) -> None:
        await (await find(ref, process, caller)).resize(asked.rows, asked.columns)

    @routes.post(f"{_ONE}/wait", OPERATORS)
    async def wait_for_process(
        request: Request, caller: Caller, ref: str, process: str, asked: types.Wait
    ) -> types.RunAnswer:
        """The answer of `run`. If the timeout comes first, this fails and the process goes on."""
        found, box = await find(ref, process, caller), await daemon.reach(ref, caller)
        try:
            result = await while_it_waits(request, found.wait(asked.timeout))
        except TimeoutError as error:
            raise SandtrailError("that process is still running; wait again") from error
        return await asyncio.to_thread(types.answer_of, result, box.id, asked.encoding)


async def _lines(process: AsyncProcess, replay: bool, encoding: Encoding) -> AsyncGenerator[bytes]:
    decoders = {
        name: codecs.getincrementaldecoder("utf-8")("replace") for name in ("stdout", "stderr")
    }

    def line(stream: str, data: bytes) -> bytes:
        is_text = encoding == "utf-8"
        text = (
            decoders[stream].decode(data, not data) if is_text else base64.b64encode(data).decode()
        )
        return msgspec.json.encode({stream: text}) + b"\n" if text else b""

    try:
        async for stream, data in process.output(replay=replay):
            yield line(stream, data)
        last = {"exit_code": await process.poll(), "dropped": process.dropped}
        yield line("stdout", b"") + line("stderr", b"") + msgspec.json.encode(last) + b"\n"
    except SandtrailError as error:
        yield msgspec.json.encode({"detail": str(error)}) + b"\n"
