"""A command's output as it comes, in JSON lines."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail_collector.sandboxes.types import Piece, RunAnswer

Listener = Callable[[str], None]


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
