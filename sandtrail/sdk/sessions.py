"""Holds a conversation over a connection, and blocks. async_sessions.py is the same for asyncio."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, Generic, Self, TypeVar

from sandtrail.sdk.conversation import Conversation
from sandtrail.sdk.exchange import Exchange
from sandtrail.sdk.handle import Handle

T = TypeVar("T")


class Session(Generic[T]):
    def __init__(self, handle: Handle, conversation: Conversation[T]) -> None:
        self._handle, self._conversation = handle, conversation
        self.connection = handle.connection()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    def step(self) -> None:
        conversation, incoming = self._conversation, b""
        outgoing, conversation.outgoing = conversation.outgoing, b""
        with contextlib.suppress(ConnectionError):  # what it said last tells why
            if outgoing:
                self.connection.sendall(outgoing)
        with contextlib.suppress(ConnectionError):
            incoming = self.connection.recv(conversation.read_bytes)
        conversation.receive(incoming)

    def finish(self) -> T:
        while not self._conversation.is_over:
            self.step()
        return self._conversation.value(self._handle)


def finish(handle: Handle, conversation: Conversation[T]) -> T:
    with Session(handle, conversation) as session:
        return session.finish()


def pieces_of(handle: Handle, conversation: Conversation[Any]) -> Iterator[Any]:
    """Nothing is read ahead, so a slow caller slows the sandbox."""
    with Session(handle, conversation) as session:
        while not conversation.is_over:
            session.step()
            while conversation.pieces:
                yield conversation.next_piece()
        session.finish()


def feed(handle: Handle, exchange: Exchange[T], chunks: Iterable[bytes]) -> T:
    source = iter(chunks)
    with Session(handle, exchange) as session:
        while not exchange.is_over:
            while exchange.wants_input:
                exchange.give(next(source, None))
            session.step()
        return session.finish()
