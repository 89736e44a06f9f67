"""Answers that take their time, and end when their caller hangs up."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, Self, TypeVar, cast

import msgspec
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.text import printable
from sandtrail.protocol.relaying import until_one_ends
from sandtrail_collector.sandboxes.types import Piece, RunAnswer

T = TypeVar("T")
Listener = Callable[[str], None]

log = logging.getLogger(__name__)


class Stream(Response):
    """If its source fails, the connection is cut, so that a part cannot pass for the whole."""

    def __init__(self, chunks: AsyncIterator[bytes], media_type: str, first: bytes = b"") -> None:
        super().__init__(media_type=media_type)
        del self.headers["content-length"]
        self._chunks, self._first = cast(AsyncGenerator[bytes], chunks), first

    @classmethod
    async def once_begun(cls, chunks: AsyncIterator[bytes], media_type: str) -> Self:
        """Waits for the first chunk, so that a failure until then gets its own status."""
        return cls(chunks, media_type, await anext(chunks, b""))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def pass_on() -> None:
            more = {"type": "http.response.body", "more_body": True}
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send(more | {"body": self._first})
            async for chunk in self._chunks:
                await send(more | {"body": chunk})
            await send({"type": "http.response.body"})

        async def hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        try:
            async with contextlib.aclosing(self._chunks):
                await until_one_ends(pass_on(), hang_up())
        except (SandtrailError, OSError) as error:
            log.warning("an answer was cut off: %s", printable(describe(error)))


async def while_it_waits(request: Request, running: Awaitable[T]) -> T:
    """A caller that hangs up ends its command."""
    work = asyncio.ensure_future(running)
    hang_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([work, hang_up], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise SandtrailError("the caller hung up")
        return work.result()
    finally:
        work.cancel()
        hang_up.cancel()


async def pieces(
    run: Callable[[Listener, Listener], Awaitable[RunAnswer]], most_chars: int
) -> AsyncIterator[bytes]:
    """Past `most_chars` only the result follows, so that a slow caller costs bounded memory."""
    waiting, room = asyncio.Queue[Piece](), most_chars

    def listener(stream: str) -> Listener:
        def hear(text: str) -> None:
            nonlocal room
            if kept := text[:room]:
                room -= len(kept)
                waiting.put_nowait(msgspec.convert({stream: kept}, Piece))

        return hear

    async def work() -> None:
        last = Piece(detail="the daemon failed; see its log")
        try:
            last = Piece(result=await run(listener("stdout"), listener("stderr")))
        except SandtrailError as error:
            last = Piece(detail=str(error))
        finally:
            waiting.put_nowait(last)

    working = asyncio.ensure_future(work())
    try:
        while True:
            yield msgspec.json.encode(piece := await waiting.get()) + b"\n"
            if piece.result or piece.detail:
                return
    finally:
        working.cancel()
