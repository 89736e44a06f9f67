"""The WebSocket on loopback that Playwright connects to. Its path is its token."""

import asyncio
import contextlib
import hmac
import http
import logging
import secrets
from typing import Final

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.http11 import Request, Response

from sandtrail.browser.pipe import MAX_MESSAGE_BYTES
from sandtrail.browser.relay import Relay, Services
from sandtrail.model.errors import SandtrailError

MAX_CLIENTS: Final = 16
_LOG: Final = logging.getLogger(__name__)
_LOG.addHandler(logging.NullHandler())


async def open_endpoint(services: Services) -> tuple[Server, str]:
    """The server, and its URL."""
    path = f"/{secrets.token_urlsafe(32)}"

    def check(connection: ServerConnection, request: Request) -> Response | None:
        is_known = hmac.compare_digest(request.path.encode(errors="replace"), path.encode())
        if not is_known or "Origin" in request.headers:  # which a web page would send
            return connection.respond(http.HTTPStatus.FORBIDDEN, "use `endpoint` as it is\n")
        if len(server.connections) >= MAX_CLIENTS:
            busy = f"{MAX_CLIENTS} clients are connected already\n"
            return connection.respond(http.HTTPStatus.SERVICE_UNAVAILABLE, busy)
        return None

    server = await serve(
        lambda connection: _serve(services, connection), "127.0.0.1", 0, process_request=check,
        compression=None, max_size=MAX_MESSAGE_BYTES, ping_interval=None, close_timeout=1,
        logger=_LOG,
    )  # fmt: skip
    services.devtools.reading.add_done_callback(lambda _: server.close())
    return server, f"ws://127.0.0.1:{next(iter(server.sockets)).getsockname()[1]}{path}"


async def _serve(services: Services, connection: ServerConnection) -> None:
    async def deliver(text: str) -> None:
        with contextlib.suppress(ConnectionClosed):
            await connection.send(text)

    relay = Relay(services, deliver)
    sending = asyncio.create_task(relay.pass_on())
    try:
        with contextlib.suppress(ConnectionClosed, SandtrailError):
            await relay.open()
            async for text in connection:
                await relay.from_client(text)
    finally:
        async with services.actions.turn:  # not halfway through an action's start
            sending.cancel()
        await relay.close()
