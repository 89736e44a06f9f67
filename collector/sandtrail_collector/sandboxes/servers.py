"""How the daemon's HTTP servers are set up."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final

import uvicorn
from starlette.types import ASGIApp

from sandtrail_collector.sandboxes.connections import WatchedProtocol
from sandtrail_collector.sandboxes.ports import MAX_MESSAGE_BYTES

_THREADS: Final = 128  # asyncio has 6 on two cores, which a few starts of sandboxes would hold


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await super().startup(sockets)


def server_for(app: ASGIApp, **options: Any) -> uvicorn.Server:
    usual: dict[str, Any] = {
        "http": WatchedProtocol,
        "log_level": "warning",
        "proxy_headers": False,
        "timeout_graceful_shutdown": 5,
        "lifespan": "off",
        "ws": "websockets-sansio",
        "ws_max_size": MAX_MESSAGE_BYTES,
        "ws_per_message_deflate": False,
        "ws_ping_timeout": None,  # an answer can wait behind output that is read slowly
    }
    return _Server(uvicorn.Config(app, **usual | options))
