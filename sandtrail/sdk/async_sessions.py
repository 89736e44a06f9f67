"""Holds a conversation over a connection, in asyncio. Waiting takes no thread."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterable, AsyncIterator
from typing import Any, Generic, Self, TypeVar

from sandtrail.sdk.conversation import Conversation
from sandtrail.sdk.exchange import Exchange
from sandtrail.sdk.handle import Handle, LocalHandle

T = TypeVar("T")


class AsyncSession(Generic[T]):
    def __init__(
        self, handle: Handle, conversation: Conversation[T], connection: socket.socket
    ) -> None:
        self._handle, self._conversation, self.connection = handle, conversation, connection
        connection.setblocking(False)

    @classmethod
    async def open(cls, handle: Handle, conversation: Conversation[T]) -> Self:
        if handle.has_started and isinstance(handle, LocalHandle):
            return cls(handle, conversation, handle.connection())
        return cls(handle, conversation, await asyncio.to_thread(handle.connection))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.connection.close()

    async def step(self) -> None:
        loop, conversation, incoming = asyncio.get_running_loop(), self._conversation, b""
        await asyncio.sleep(0)  # a flood of output must not starve other tasks
        outgoing, conversation.outgoing = conversation.outgoing, b""
        with contextlib.suppress(ConnectionError):  # what it said last tells why
            if outgoing:
                await loop.sock_sendall(self.connection, outgoing)
        with contextlib.suppress(ConnectionError):
            incoming = await loop.sock_recv(self.connection, conversation.read_bytes)
        conversation.receive(incoming)

    async def finish(self) -> T:
        while not self._conversation.is_over:
            await self.step()
        return self._conversation.value(self._handle)


async def finish(handle: Handle, conversation: Conversation[T]) -> T:
    with await AsyncSession.open(handle, conversation) as session:
        return await session.finish()


async def pieces_of(handle: Handle, conversation: Conversation[Any]) -> AsyncIterator[Any]:
    with await AsyncSession.open(handle, conversation) as session:
        while not conversation.is_over:
            await session.step()
            while conversation.pieces:
                yield conversation.next_piece()
        await session.finish()


async def feed(handle: Handle, exchange: Exchange[T], chunks: AsyncIterable[bytes]) -> T:
    source = aiter(chunks)
    with await AsyncSession.open(handle, exchange) as session:
        while not exchange.is_over:
            while exchange.wants_input:
                exchange.give(await anext(source, None))
            await session.step()
        return await session.finish()
