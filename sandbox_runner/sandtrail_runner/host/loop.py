"""The recorder's one thread: descriptors, timers, and framed connections that never block it."""

import contextlib
import heapq
import math
import select
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from sandtrail.protocol.frames import CHUNK_BYTES, Frame, FrameError, FrameReader

Callback = Callable[[], object]


@dataclass(order=True)
class Timer:
    due: float
    callback: Callback | None = field(compare=False)

    def cancel(self) -> None:
        self.callback = None


class Loop:
    def __init__(self) -> None:
        self._poller = select.epoll()
        self._callbacks: dict[int, Callback] = {}
        self._timers: list[Timer] = []
        self._resting: set[int] = set()

    def watch(
        self, fd: int, callback: Callback, *, readable: bool = True, writable: bool = False
    ) -> None:
        """The callback may also run when nothing is ready."""
        change = self._poller.modify if fd in self._callbacks else self._poller.register
        change(fd, select.EPOLLIN * readable | select.EPOLLOUT * writable)
        self._callbacks[fd] = callback

    def forget(self, fd: int) -> None:
        if self._callbacks.pop(fd, None):
            self._poller.unregister(fd)

    def rest(self, fds: list[int], seconds: float) -> None:
        """Ignore these descriptors for that long. One that is resting already keeps its time."""
        awake = self._callbacks.keys() - self._resting
        resting = {fd: self._callbacks[fd] for fd in fds if fd in awake}
        if not resting:
            return

        def set_events(events: int) -> None:
            for fd, callback in resting.items():
                if self._callbacks.get(fd) is callback:
                    self._poller.modify(fd, events)

        def wake() -> None:
            self._resting.difference_update(resting)
            set_events(select.EPOLLIN)

        self._resting.update(resting)
        set_events(select.EPOLLONESHOT)
        self.after(seconds, wake)

    def after(self, seconds: float, callback: Callback) -> Timer:
        timer = Timer(time.monotonic() + seconds, callback)
        heapq.heappush(self._timers, timer)
        return timer

    def turn_until(self, is_done: Callable[[], object], seconds: float = math.inf) -> bool:
        """Returns False if the time ran out."""
        timer = self.after(seconds, lambda: timer.cancel())
        while not is_done() and timer.callback:
            self.turn()
        timer.cancel()
        return bool(is_done())

    def turn(self) -> None:
        wait = min(max(0, self._timers[0].due - time.monotonic()), 3600) if self._timers else None
        for fd, _ in self._poller.poll(wait):
            if callback := self._callbacks.get(fd):
                callback()
        now = time.monotonic()  # fixed, or a timer that sets itself again would starve all else
        while self._timers and self._timers[0].due < now:
            if callback := heapq.heappop(self._timers).callback:
                callback()


class Scope(Loop):
    """A share of a loop, for a part that ends before the process. Closing ends its callbacks."""

    def __init__(self, loop: Loop) -> None:
        self._poller, self._callbacks, self._timers = loop._poller, loop._callbacks, loop._timers  # noqa: SLF001
        self._resting = set()
        self._watched: dict[int, Callback] = {}
        self._is_open = True

    def watch(
        self, fd: int, callback: Callback, *, readable: bool = True, writable: bool = False
    ) -> None:
        super().watch(fd, callback, readable=readable, writable=writable)
        self._watched[fd] = callback

    def after(self, seconds: float, callback: Callback) -> Timer:
        return super().after(seconds, lambda: self._is_open and callback())

    def close(self) -> None:
        """Call it before the descriptors are closed."""
        self._is_open = False
        for fd, callback in self._watched.items():
            if self._callbacks.get(fd) is callback:
                self.forget(fd)


class Channel:
    """A framed connection. Its owner sets the three callbacks."""

    def __init__(self, loop: Loop, connection: socket.socket) -> None:
        self.on_frame: Callable[[Frame], object] = lambda frame: None
        self.on_close: Callback = lambda: None
        self.on_sent: Callback = lambda: None  # a backlog has cleared
        self._loop = loop
        self._held: list[Frame] | None = None
        self.open(connection)

    def open(self, connection: socket.socket) -> None:
        """Take a connection, perhaps in place of one that has closed."""
        self.closed = False
        self._is_reading = True
        self._connection = connection
        self._reader = FrameReader()
        self._unsent = bytearray()
        connection.setblocking(False)
        self._watch()

    def set_reading(self, is_reading: bool) -> None:
        if not self.closed and is_reading != self._is_reading:
            self._is_reading = is_reading
            self._watch()

    def hold(self) -> None:
        """Stop reading, and keep the frames that were read already, until `release`."""
        self._held = self._held or []
        self.set_reading(False)

    def release(self) -> None:
        held, self._held = self._held or [], None
        self.set_reading(True)
        self._deliver(held)

    def _deliver(self, frames: list[Frame]) -> None:
        for frame in frames:
            if self._held is not None:
                self._held.append(frame)
            elif not self.closed:
                self.on_frame(frame)

    def _watch(self) -> None:
        fd, has_backlog = self._connection.fileno(), bool(self._unsent)
        self._loop.watch(fd, self._serve, readable=self._is_reading, writable=has_backlog)

    @property
    def backlog(self) -> int:
        return len(self._unsent)

    def send(self, frame: Frame) -> None:
        if self.closed:
            return
        had_backlog = bool(self._unsent)
        self._unsent += frame.pack()
        if not had_backlog and not self._send_some():
            self._watch()

    def close_when_read(self) -> None:
        """Deliver the frames that have already arrived, then close."""
        with contextlib.suppress(OSError):
            self._connection.shutdown(socket.SHUT_RD)
        while not self.closed:
            self._serve()

    def detach(self) -> socket.socket:
        """Give up the connection, for bytes that are no frames."""
        self.closed = True
        self._loop.forget(self._connection.fileno())
        return self._connection

    def close_when_sent(self) -> None:
        self.on_sent = self.close
        if not self._unsent:
            self.close()

    def close(self, timeout: float = 0) -> None:
        if self.closed:
            return
        self.closed = True
        self._loop.forget(self._connection.fileno())
        with self._connection:
            if self._unsent and timeout:
                self._connection.settimeout(timeout)
                while not self._send_some():
                    pass
        self.on_close()

    def _send_some(self) -> bool:
        try:
            del self._unsent[: self._connection.send(self._unsent)]
        except BlockingIOError:
            return False
        except OSError:
            self._unsent.clear()  # the peer is gone, which reading will show
        return not self._unsent

    def _serve(self) -> None:
        if self._unsent and self._send_some():
            self._watch()
            self.on_sent()
        if self.closed:
            return
        try:
            data = self._connection.recv(2 * CHUNK_BYTES)
            frames = self._reader.feed(data)
        except BlockingIOError:
            return
        except (OSError, FrameError):
            data, frames = b"", []
        self._deliver(frames)
        if not data:
            self.close()
