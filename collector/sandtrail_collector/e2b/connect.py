"""The Connect protocol with JSON, in which the SDKs ask for processes and files.

A unary call is a plain POST. In a stream, each message follows a flag byte and its length in four
bytes, and the last has the flag 2 and holds any error. The library for it needs generated code.
"""

import asyncio
import contextlib
import struct
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from typing import Any, Final, TypeVar

import msgspec
from starlette.responses import Response

from sandtrail_collector.api.routing import MAX_JSON_BYTES
from sandtrail_collector.api.shares import held_body
from sandtrail_collector.e2b import wire
from sandtrail_collector.e2b.calls import Call
from sandtrail_collector.e2b.wire import Refusal

T = TypeVar("T")
Message = dict[str, Any]
Emit = Callable[[Message], Awaitable[None]]
Handler = Callable[[Call], Awaitable[Response]]
_STREAM: Final = "application/connect+json"
_HEADER: Final = struct.Struct(">BI")
_END: Final = 2
_PING_SECONDS: Final = 30
_MAX_TIMEOUT_DIGITS: Final = 10
_CODES: Final = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    408: "deadline_exceeded",
    409: "already_exists",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    504: "deadline_exceeded",
}


def unary(kind: type[T], method: Callable[[Call, T], Awaitable[Message | None]]) -> Handler:
    async def serve(call: Call) -> Response:
        _expect(call, wire.JSON)
        try:
            return wire.as_json(await method(call, await wire.body_as(call.request, kind)) or {})
        except wire.FAILURES as error:
            return wire.as_json(_problem(error), wire.status_of(error))

    return serve


def server_stream(
    kind: type[T], method: Callable[[Call, T, Emit], Awaitable[None]], ping: Message
) -> Handler:
    """After its first message, `ping` keeps proxies from closing a silent stream."""

    async def serve(call: Call) -> Response:
        _expect(call, _STREAM)
        async with held_body(call.request, _HEADER.size + MAX_JSON_BYTES) as body:
            frames = frames_in(_as_one_chunk(body))
        if (first := await anext(frames, None)) is None or await anext(frames, None) is not None:
            raise Refusal(400, "this method takes one message")

        async def produce(write: wire.Write) -> None:
            has_begun = False

            async def emit(message: Message) -> None:
                nonlocal has_begun
                has_begun = True
                await write(_frame(message))

            async def keep_alive() -> None:
                while True:
                    await asyncio.sleep(_PING_SECONDS)
                    if has_begun:
                        await emit(ping)

            pinging, end = asyncio.create_task(keep_alive()), {}
            try:
                await method(call, wire.decoded(first, kind), emit)
            except wire.FAILURES as error:
                end = {"error": _problem(error)}
            finally:
                pinging.cancel()
            await write(_frame(end, _END))

        return wire.Stream(_STREAM, produce)

    return serve


def client_stream(
    kind: type[T], method: Callable[[Call, AsyncIterator[T]], Awaitable[None]]
) -> Handler:
    async def serve(call: Call) -> Response:
        _expect(call, _STREAM)
        try:
            frames = frames_in(call.request.stream())
            await method(call, (wire.decoded(frame, kind) async for frame in frames))
            answer = _frame({}) + _frame({}, _END)
        except wire.FAILURES as error:
            answer = _frame({"error": _problem(error)}, _END)
        return Response(answer, media_type=_STREAM)

    return serve


async def _as_one_chunk(body: bytes) -> AsyncIterator[bytes]:
    yield body


async def frames_in(chunks: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    waiting = bytearray()
    async for chunk in chunks:
        waiting += chunk
        while len(waiting) >= _HEADER.size:
            flags, size = _HEADER.unpack_from(waiting)
            if flags:
                raise wire.unsupported("compressed messages")
            if size > MAX_JSON_BYTES:
                raise Refusal(400, f"a message holds up to {MAX_JSON_BYTES // 2**20} MiB")
            if len(waiting) < (end := _HEADER.size + size):
                break
            yield bytes(waiting[_HEADER.size : end])
            del waiting[:end]
    if waiting:
        raise Refusal(400, "the request ends within a message")


def timeout_of(call: Call) -> float | None:
    given = call.request.headers.get("connect-timeout-ms", "0")
    if not (given.isdecimal() and len(given) <= _MAX_TIMEOUT_DIGITS):
        raise Refusal(400, "Connect-Timeout-Ms is a number of up to 10 digits")
    return int(given) / 1000 or None


@contextlib.asynccontextmanager
async def deadline(call: Call) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(timeout_of(call)):
            yield
    except TimeoutError as error:
        raise Refusal(504, "the request has reached its timeout") from error


def _expect(call: Call, media_type: str) -> None:
    if call.request.headers.get("content-type", "").partition(";")[0].strip() != media_type:
        raise Refusal(415, f"Sandtrail takes this method only as {media_type}")


def _frame(message: Message, flags: int = 0) -> bytes:
    payload = msgspec.json.encode(message)
    return _HEADER.pack(flags, len(payload)) + payload


def _problem(error: Exception) -> Message:
    code = _CODES.get(wire.status_of(error), "internal")
    return {"code": code, "message": wire.message_of(error)}
