"""The WebSockets behind `Sandbox(url=…)`. They are the SDK's own, and no public interface."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import AsyncIterator

import msgspec
from fastapi import FastAPI, WebSocket, WebSocketDisconnect

from sandtrail.model.api import Refusal
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import well_formed
from sandtrail.protocol import control
from sandtrail.protocol.frames import FrameError, FrameReader
from sandtrail.protocol.relaying import send_all, until_one_ends, write_all
from sandtrail_collector.api.access import OPERATORS, Caller, require
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import decoded, status_of
from sandtrail_collector.sandboxes.permitted import action_of
from sandtrail_collector.sandboxes.requests import template_of
from sandtrail_collector.sandboxes.types import Create


def add_tunnel_routes(app: FastAPI, daemon: Daemon) -> None:
    launcher = daemon.launcher
    route = functools.partial(app.websocket, dependencies=[require(OPERATORS)])

    @route("/api/v1/sandboxes")
    async def own(client: WebSocket, caller: Caller) -> None:
        """Takes the body of `POST /sandboxes`. The sandbox ends with this connection."""
        async with _accepted(client) as messages:
            asked = decoded(body := await anext(messages, b""), Create)
            if "idle_timeout" not in decoded(body, dict):
                asked.idle_timeout = None
            handle = await asyncio.to_thread(launcher.launch, asked, caller, detached=False)
            try:
                daemon.audit(caller, "create", handle.start().id, template_of(asked))
                await client.send_bytes(msgspec.json.encode(handle.start()))
                await anext(messages, None)
            finally:
                handle.disconnect()

    @route("/api/v1/sandboxes/{ref}/recorder")
    async def recorder(client: WebSocket, caller: Caller, ref: str) -> None:
        """The first message is a request. A recorder takes no second one on a connection."""
        async with _accepted(client) as messages:
            request = _request_in(await anext(messages, b""))
            handle, action = (
                await asyncio.to_thread(launcher.reach, ref, caller),
                action_of(request),
            )
            with handle.connection() as connection:
                if action:
                    daemon.audit(caller, action, handle.start().id)
                await _relay(client, messages, connection, control.request_frame(request).pack())

    @route("/api/v1/sandboxes/{ref}/expose/{port}")
    async def visit(client: WebSocket, caller: Caller, ref: str, port: int) -> None:
        """To where an exposed port is on this machine's loopback."""
        async with _accepted(client) as messages:
            sandbox = (await asyncio.to_thread(launcher.reach, ref, caller)).start()
            address = daemon.exposures.address_of(sandbox.id, port)
            with await asyncio.to_thread(socket.create_connection, address) as connection:
                await _relay(client, messages, connection, b"")


@contextlib.asynccontextmanager
async def _accepted(client: WebSocket) -> AsyncIterator[AsyncIterator[bytes]]:
    has_left = False

    async def messages() -> AsyncIterator[bytes]:
        nonlocal has_left
        while (message := await client.receive())["type"] == "websocket.receive":
            if message.get("bytes") is None:
                raise SandtrailError("this WebSocket takes only binary messages")
            yield message["bytes"]
        has_left = True

    with contextlib.suppress(WebSocketDisconnect):
        await client.accept()
        try:
            yield messages()
        except SandtrailError as error:
            if not has_left:
                refusal = Refusal(status_of(error), well_formed(str(error)))
                await client.send_text(msgspec.json.encode(refusal).decode())
        if not has_left:
            await client.close()


def _request_in(message: bytes) -> control.Request:
    try:
        (frame,) = FrameReader().feed(message)
    except (FrameError, ValueError) as error:
        raise SandtrailError("the first message must be one request, of up to 4 MiB") from error
    return control.parse_request(frame)


async def _relay(
    client: WebSocket, messages: AsyncIterator[bytes], connection: socket.socket, first: bytes
) -> None:
    async def inward() -> None:
        with contextlib.suppress(OSError):
            await asyncio.get_running_loop().sock_sendall(connection, first)
            await write_all(messages, connection)
        async for _ in messages:  # it takes no more, but what it said last is still on its way
            pass

    connection.setblocking(False)
    await until_one_ends(inward(), send_all(connection, client.send_bytes))
