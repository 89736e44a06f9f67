"""The two sockets to the guard in the supervisor: one for orders, and one for its questions."""

import contextlib
import os
import select
import socket
import struct
from collections.abc import Callable
from typing import Final, NamedTuple

from sandtrail.model.text import decode, encode
from sandtrail_runner.host.loop import Loop

_MAX_QUESTION_BYTES: Final = 512 * 1024
_MAX_ORDER_BYTES: Final = 2**20


class Question(NamedTuple):
    """The sandbox waits for the answer, and none of its names can change meanwhile."""

    act: str
    path: str  # on the host
    new_path: str = ""  # of a rename or a link
    open_inodes: str = ""  # of the files that the sandbox has open for writing, or `any`
    detail: str = ""

    def is_open(self, status: os.stat_result) -> bool:
        return not {str(status.st_ino), "any"}.isdisjoint(self.open_inodes.split())


class GuardLink:
    def __init__(
        self, loop: Loop, answer: Callable[[Question], int], on_end: Callable[[], object]
    ) -> None:
        self._loop, self._answer, self._on_end = loop, answer, on_end
        self._orders, far_orders = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._questions, far_questions = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._orders.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _MAX_ORDER_BYTES)
        self.far_ends = [far_orders, far_questions]
        self.is_open = True
        loop.watch(self._questions.fileno(), self._serve)

    def order(self, *words: object) -> None:
        with contextlib.suppress(ConnectionError):  # its end shows on the other socket
            if self.is_open:
                self._orders.send(b"".join(encode(str(word)) + b"\0" for word in words))

    def wait(self) -> None:
        """Until it has carried out all orders, or has ended."""
        self.order("confirm")
        while self.is_open:
            poller = select.poll()
            for each in (self._orders, self._questions):
                poller.register(each, select.POLLIN)
            if self._orders.fileno() not in dict(poller.poll()):
                self._serve()
                continue
            with contextlib.suppress(ConnectionError):
                self._orders.recv(1)
            return

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._loop.forget(self._questions.fileno())
            self._orders.close()
            self._questions.close()

    def _serve(self) -> None:
        try:
            message = self._questions.recv(_MAX_QUESTION_BYTES, socket.MSG_DONTWAIT)
            if message:
                answer = self._answer(Question(*decode(message).split("\0")[:5]))
                self._questions.send(struct.pack("i", answer))
                return
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self.close()
        self._on_end()
