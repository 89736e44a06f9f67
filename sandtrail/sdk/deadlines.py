"""Waits for a daemon that is busy, and gives up on one that hangs.

While an answer is awaited, a health check on a second connection tells the two apart.
"""

import io
import socket
from collections.abc import Callable
from typing import Any, Final

HEALTH_SECONDS: Final = 25.0  # a daemon that passes no health check in this time hangs
_CHECK_SECONDS: Final = 5.0
_SEND_BYTES: Final = 2**16


class SilenceError(Exception):
    def __init__(self, seconds: float, *, is_alive: bool) -> None:
        self.seconds, self.is_alive = seconds, is_alive


class WatchedSocket:
    """What `http.client` needs of a socket. No read or write waits for more than `timeout`.

    `is_healthy` gets the seconds that it may take, and raises TimeoutError after them.
    """

    def __init__(
        self, connected: socket.socket, timeout: float, is_healthy: Callable[[float], bool]
    ) -> None:
        self._socket, self._timeout, self._is_healthy = connected, timeout, is_healthy
        self._step = min(_CHECK_SECONDS, timeout / 4)
        connected.settimeout(self._step)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._patiently(self._socket.send, rest[:_SEND_BYTES]) :]

    def makefile(self, _: str) -> io.BufferedReader:
        return io.BufferedReader(_Reader(self._socket, self._patiently), _SEND_BYTES)

    def close(self) -> None:
        self._socket.close()

    def _patiently(self, transfer: Callable[[Any], int], buffer: Any) -> int:
        """Counts its waits and reads no clock, since this process may be suspended meanwhile."""
        waited = unwell = 0.0
        while True:
            try:
                return transfer(buffer)
            except TimeoutError:
                waited += self._step
            if waited >= self._timeout or unwell >= HEALTH_SECONDS:
                raise SilenceError(waited, is_alive=not unwell)
            seconds = min(HEALTH_SECONDS, self._timeout - waited)
            try:
                unwell = 0 if self._is_healthy(seconds) else unwell + self._step
            except TimeoutError:
                waited += seconds
                self._socket.settimeout(0.01)  # the answer may have come meanwhile
                try:
                    return transfer(buffer)
                except TimeoutError:
                    raise SilenceError(waited, is_alive=False) from None
                finally:
                    self._socket.settimeout(self._step)


class _Reader(io.RawIOBase):
    """A socket's own file cannot be read again after a timeout."""

    def __init__(self, connected: socket.socket, patiently: Callable[..., int]) -> None:
        self._socket, self._patiently = connected, patiently
        self._file = connected.makefile("rb", 0)  # keeps the socket open for as long as this is

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._patiently(self._socket.recv_into, buffer)

    def close(self) -> None:
        self._file.close()
        super().close()
