"""Closes the connections that only hold a descriptor or a buffer."""

import asyncio
import time
from typing import Final
from weakref import WeakKeyDictionary

from uvicorn.protocols.http.h11_impl import H11Protocol

REQUEST_SECONDS: Final = 30.0  # for a request's headers to arrive
READER_SECONDS: Final = 600.0  # for a client to read more of its answer; it may be a pager
MAX_UNUSED: Final = 256  # on each port: connections that have not asked anything yet
_LOOK_SECONDS: Final = 5.0

_unused = WeakKeyDictionary[asyncio.AbstractEventLoop, dict["WatchedProtocol", None]]()


class WatchedProtocol(H11Protocol):
    """uvicorn limits only the wait between two requests, and a single byte ends that limit."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._drains = 0
        self._progress: object = (None, False, 0, 0)
        self._since = time.monotonic()
        self._timer = self.loop.call_later(_LOOK_SECONDS, self._look)
        self._unused = _unused.setdefault(self.loop, {})
        self._unused[self] = None
        if len(self._unused) > MAX_UNUSED:  # not at once: in a burst, requests may just be unread
            self.loop.call_later(1, self._close_the_oldest)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle or self not in self.connections:
            self._unused.pop(self, None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._unused.pop(self, None)
        super().connection_lost(exc)

    def _close_the_oldest(self) -> None:
        while len(self._unused) > MAX_UNUSED:
            del self._unused[oldest := next(iter(self._unused))]
            oldest.transport.abort()

    def _look(self) -> None:
        if self not in self.connections:  # it has become a WebSocket
            return
        unsent, now = self.transport.get_write_buffer_size(), time.monotonic()
        is_answering = bool(self.cycle) and not self.cycle.response_complete
        progress = (self.cycle, is_answering, unsent, self._drains)
        if progress != self._progress or (is_answering and not unsent):
            self._progress, self._since = progress, now
        between = self.timeout_keep_alive if self.cycle else 0
        if now - self._since > (READER_SECONDS if unsent else between + REQUEST_SECONDS):
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(_LOOK_SECONDS, self._look)

    def resume_writing(self) -> None:
        self._drains += 1
        super().resume_writing()
