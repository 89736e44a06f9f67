"""How the daemon's HTTP servers are set up."""

from typing import Any

import uvicorn
from starlette.types import ASGIApp

from sandtrail_collector.sandboxes.connections import WatchedProtocol
from sandtrail_collector.sandboxes.ports import MAX_MESSAGE_BYTES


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
    return uvicorn.Server(uvicorn.Config(app, **usual | options))
