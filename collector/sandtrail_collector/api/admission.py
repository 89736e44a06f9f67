"""Counts the requests that are under way, and cuts those whose token is no longer good."""

import asyncio
import contextlib
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import Final

import msgspec
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sandtrail.model.api import Identity, Refusal
from sandtrail.model.errors import BusyError, SandtrailError, TokenError

MAX_OF_ONE_CALLER: Final = 1000
MAX_OF_ALL: Final = 4000
CHECK_SECONDS: Final = 1.0
_POLICY_VIOLATION: Final = 1008

_under_way = Counter[str]()
_counting = threading.Lock()  # each port has its own event loop


@contextlib.contextmanager
def counted(caller: Identity) -> Iterator[None]:
    """An administrator gets in even when all others together are at the limit, to revoke one."""
    with _counting:
        if _under_way[caller.name] >= MAX_OF_ONE_CALLER:
            raise BusyError(f"{MAX_OF_ONE_CALLER:,} requests of yours are under way; end some")
        if caller.role != "administrator" and _under_way.total() >= MAX_OF_ALL:
            raise BusyError(f"the daemon has {MAX_OF_ALL:,} requests under way; try again")
        _under_way[caller.name] += 1
    try:
        yield
    finally:
        with _counting:
            _under_way[caller.name] -= 1
            if not _under_way[caller.name]:
                del _under_way[caller.name]


def while_allowed(
    app: ASGIApp, check: Callable[[], object], refuse: Callable[[TokenError], ASGIApp]
) -> ASGIApp:
    """`app`, until `check` raises. `refuse` makes the answer, if none has begun by then."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        exchange = _Exchange(scope, receive, send, check, refuse)
        try:
            await app(scope, exchange.receive, exchange.send)
        except (SandtrailError, OSError, ClientDisconnect):
            if not exchange.cut:  # or else it has had its answer
                raise
        finally:
            await exchange.finish()

    return serve


class _Exchange:
    """To the handler, a cut is a caller who has hung up. Cancelling it instead could part an act
    from its entry in the audit log."""

    def __init__(
        self,
        scope: Scope,
        receive: Receive,
        send: Send,
        check: Callable[[], object],
        refuse: Callable[[TokenError], ASGIApp],
    ) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._check, self._refuse = check, refuse
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(CHECK_SECONDS, self._look)
        self._last_sent: str | None = None  # the type of message
        self._waits: set[asyncio.Timeout] = set()
        self.cut: asyncio.Task[None] | None = None

    async def receive(self) -> Message:
        gone = {"type": f"{self._scope['type']}.disconnect", "code": _POLICY_VIOLATION}
        return await self._unless_cut(self._receive) or gone

    async def send(self, message: Message) -> None:
        if not self.cut:
            self._last_sent = message["type"]
        await self._unless_cut(lambda: self._send(message))

    async def finish(self) -> None:
        """The server closes a connection whose answer is unfinished."""
        self._timer.cancel()
        if self.cut:
            await self.cut

    async def _unless_cut(self, begin: Callable[[], Awaitable[Message | None]]) -> Message | None:
        if not self.cut:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None) as wait:
                    self._waits.add(wait)
                    try:
                        return await begin()
                    finally:
                        self._waits.remove(wait)
        return None

    def _look(self) -> None:
        self._timer = self._loop.call_later(CHECK_SECONDS, self._look)
        try:
            self._check()
        except SandtrailError as error:
            self._timer.cancel()
            self.cut = self._loop.create_task(self._say_why(TokenError(str(error))))
            for wait in self._waits:
                wait.reschedule(0)

    async def _say_why(self, error: TokenError) -> None:
        with contextlib.suppress(OSError, TimeoutError):  # the caller has left, or does not read
            async with asyncio.timeout(CHECK_SECONDS):
                if not self._last_sent:
                    await self._refuse(error)(self._scope, self._receive, self._send)
                elif self._last_sent in ("websocket.accept", "websocket.send"):
                    if "caller" in self._scope.get("state", ()):  # the SDK's, not a sandbox's own
                        refusal = msgspec.json.encode(Refusal(401, str(error))).decode()
                        await self._send({"type": "websocket.send", "text": refusal})
                    await self._send({"type": "websocket.close", "code": _POLICY_VIOLATION})
