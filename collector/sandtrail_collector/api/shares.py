"""Each caller's share of the daemon's threads and memory. One who uses it up delays only itself."""

import asyncio
import contextlib
import contextvars
import functools
import threading
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable
from typing import Any, Final, TypeVar

import anyio.to_thread
from starlette.requests import Request

from sandtrail.model.errors import BusyError, SandtrailError

T = TypeVar("T")
QUERIES_AT_ONCE: Final = 16
UPLOADS_AT_ONCE: Final = 2  # that are being unpacked and stored
HELD_BYTES: Final = 512 * 2**20
STALL_SECONDS: Final = 20.0
SLOWEST_BYTES_A_SECOND: Final = 8192

caller_name = contextvars.ContextVar[str | None]("caller_name", default=None)
_limiters = weakref.WeakValueDictionary[tuple[Any, str | None, int], anyio.CapacityLimiter]()
_held = Counter[str]()
_holding = threading.Lock()  # each port has its own event loop


class StalledError(SandtrailError):
    pass


class TooLargeError(SandtrailError):
    pass


async def in_turn(at_once: int, work: Callable[..., T], /, *given: Any, **named: Any) -> T:
    """Run `work` in a thread, when the caller has fewer than `at_once` such threads."""
    key = asyncio.get_running_loop(), caller_name.get(), at_once
    limiter = _limiters.setdefault(key, anyio.CapacityLimiter(at_once))
    return await anyio.to_thread.run_sync(functools.partial(work, *given, **named), limiter=limiter)


@contextlib.asynccontextmanager
async def held_body(request: Request, most: int) -> AsyncIterator[bytes]:
    """The whole body. What has arrived of it counts against its sender until the block ends."""
    sender = caller_name.get() or (request.client.host if request.client else "")
    loop, chunks, size = asyncio.get_running_loop(), list[bytes](), 0
    began = loop.time()
    try:
        try:
            async with asyncio.timeout(STALL_SECONDS) as deadline:
                async for chunk in request.stream():
                    chunks.append(chunk)
                    size += len(chunk)
                    is_over_the_share = _hold(sender, len(chunk)) > HELD_BYTES
                    if size > most:
                        raise TooLargeError(f"this request holds up to {most // 2**20} MiB")
                    if is_over_the_share:
                        raise BusyError("too much of yours waits to be stored; try again")
                    due = min(loop.time(), began + size / SLOWEST_BYTES_A_SECOND)
                    deadline.reschedule(due + STALL_SECONDS)
        except TimeoutError:
            raise StalledError("the request's body came too slowly; send it again") from None
        body = b"".join(chunks)
        chunks.clear()
        yield body
    finally:
        _hold(sender, -size)


def _hold(sender: str, more: int) -> int:
    with _holding:
        _held[sender] += more
        return _held[sender] or _held.pop(sender)
