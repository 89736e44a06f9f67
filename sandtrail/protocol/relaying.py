"""Carries a byte stream over a WebSocket. An empty message says that its sender has no more."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from sandtrail.protocol.frames import CHUNK_BYTES


async def read_some(connection: socket.socket) -> bytes:
    """Not through a stream, which drops what it has received when a write fails."""
    await asyncio.sleep(0)  # a flood must not starve other tasks
    try:
        return await asyncio.get_running_loop().sock_recv(connection, 4 * CHUNK_BYTES)
    except ConnectionError:
        return b""


async def send_all(connection: socket.socket, send: Callable[[bytes], Awaitable[None]]) -> None:
    while data := await read_some(connection):
        await send(data)


async def write_all(messages: AsyncIterator[bytes], connection: socket.socket) -> None:
    """Ends with the messages, or when the connection takes no more."""
    async for message in messages:
        try:
            if message:
                await asyncio.get_running_loop().sock_sendall(connection, message)
            else:
                connection.shutdown(socket.SHUT_WR)
        except OSError:
            return


async def until_one_ends(*directions: Awaitable[Any]) -> None:
    """Cancels the others, and raises what ended that one."""
    tasks = [asyncio.ensure_future(direction) for direction in directions]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
