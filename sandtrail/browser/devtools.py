"""Shares the one DevTools pipe. Each listener gets the messages of its own sessions.

All that comes from the browser is the sandbox's word, so it is read through `part`.
"""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Awaitable, Callable
from typing import Any, Final, TypeVar

from sandtrail.browser.pipe import Pipe
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import printable, shorten, well_formed

MAX_SESSIONS: Final = 10_000
T = TypeVar("T")
Json = dict[str, Any]
Listener = Callable[[Json, bytes], Awaitable[None]]  # a message, and its text


def part(value: object, kind: type[T], *path: str) -> T:
    """What lies at `path` in a message, or an empty `kind` if it is missing or something else."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, str):
        value = well_formed(value)
    return value if isinstance(value, kind) else kind()


def parsed(text: bytes | str) -> Json:
    with contextlib.suppress(ValueError, RecursionError):
        return part(json.loads(text), dict)
    return {}


class DevTools:
    def __init__(self, pipe: Pipe) -> None:
        self.pipe = pipe
        self.listeners: dict[str, Listener] = {}  # by session; the pipe's own is ""
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Json]] = {}
        self._own: set[str] = {""}
        self.reading = asyncio.create_task(self._read())

    async def call(
        self, method: str, session: str = "", *, seconds: float = 30, **params: object
    ) -> Json:
        """Run a command of our own, in one of our own sessions."""
        message = {"id": (number := next(self._ids)), "method": method, "params": params}
        answer = self._waiting[number] = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.timeout(seconds):
                await self.send(message | ({"sessionId": session} if session else {}))
                reply = await answer
        except TimeoutError:
            raise SandtrailError(f"the browser did not answer within {seconds:g} s") from None
        finally:
            del self._waiting[number]
        if "error" in reply:
            raise SandtrailError(printable(shorten(part(reply, str, "error", "message"), 400)))
        return part(reply, dict, "result")

    async def send(self, message: Json) -> None:
        await self.pipe.send(json.dumps(message).encode())

    async def attach(self, target: str, listener: Listener) -> str:
        attached = await self.call("Target.attachToTarget", targetId=target, flatten=True)
        self._own.add(session := part(attached, str, "sessionId"))
        self.listen(session, listener)
        return session

    def listen(self, session: str, listener: Listener) -> None:
        if len(self.listeners) >= MAX_SESSIONS:
            self.pipe.close(f"the browser opened over {MAX_SESSIONS:,} sessions")
        elif session:
            self.listeners.setdefault(session, listener)

    def forget(self, session: str) -> None:
        if session:
            self.listeners.pop(session, None)
            self._own.discard(session)

    async def _read(self) -> None:
        try:
            async for text in self.pipe.messages():
                session = part(message := parsed(text), str, "sessionId")
                answer = self._waiting.get(part(message, int, "id"))
                if answer and session in self._own and not answer.done():
                    answer.set_result(message)
                elif message and (listener := self.listeners.get(session)):
                    await listener(message, text)
        finally:
            self.pipe.close()
            for answer in self._waiting.values():
                if not answer.done():
                    answer.set_result({"error": {"message": self.pipe.ending}})
