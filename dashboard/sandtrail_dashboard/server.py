"""Serves the Streamlit app so that its page can reach nothing but this server."""

import base64
import hashlib
import logging
import os
import re
import socket
import urllib.parse
from pathlib import Path
from typing import Final

import streamlit as st
import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from streamlit.web.bootstrap import load_config_options

from sandtrail import SandtrailError
from sandtrail.home.listening import Address

_OPTIONS: Final = {
    "browser.gatherUsageStats": False,
    "client.showErrorDetails": "none",
    "client.showErrorLinks": False,
    "client.toolbarMode": "minimal",
    "global.developmentMode": False,
    "global.minCachedMessageSize": 2**40,  # none: a refresh can evict what a later run needs
    "logger.level": "warning",
    "runner.magicEnabled": False,
    "runner.postScriptGC": False,  # it would take longer than a refresh
    "server.fileWatcherType": "none",
    "server.headless": True,
    "server.maxUploadSize": 1,
    "server.runOnSave": False,
    "theme.baseFontSize": 15,
    "theme.light.primaryColor": "#1f6fd0",
    "theme.dark.primaryColor": "#3b82e0",
}
_POLICY: Final = (
    "default-src 'self'; script-src 'self' blob: {}; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; font-src 'self' data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)


def serve(listener: socket.socket, address: Address) -> None:
    load_config_options(_OPTIONS)
    logging.getLogger("streamlit.runtime.backend_operation_handler").addFilter(_is_unexplained)
    settings = uvicorn.Config(
        _confined(st.App(Path(__file__).with_name("app.py"))),
        log_level="warning",
        proxy_headers=False,
        timeout_graceful_shutdown=2,
        ws_max_size=2**20,
        ssl_certfile=address.certificate,
        ssl_keyfile=address.key,
    )
    print("ready", flush=True)
    os.dup2(2, 1)
    uvicorn.Server(settings).run([listener])


def _is_unexplained(record: logging.LogRecord) -> bool:
    """The page says why a download failed, so the terminal needs no traceback."""
    error = record.exc_info[1] if record.exc_info else None
    return not (error and isinstance(error.__cause__, SandtrailError))


def _confined(app: ASGIApp) -> ASGIApp:
    page = Path(st.__file__).with_name("static").joinpath("index.html").read_bytes()
    digests = (hashlib.sha256(s).digest() for s in re.findall(rb"(?s)<script>(.*?)</script>", page))
    own_scripts = " ".join(f"'sha256-{base64.b64encode(digest).decode()}'" for digest in digests)
    headers = {
        "Content-Security-Policy": _POLICY.format(own_scripts),
        "Referrer-Policy": "no-referrer",
        "X-Content-Type-Options": "nosniff",
    }

    async def confined(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(headers)
            await send(message)

        # Given another origin, Streamlit would ask a public service for this machine's address.
        if scope["type"] == "lifespan" or _is_own_origin(Headers(scope=scope)):
            await app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            await send({"type": "http.response.start", "status": 403})
            await send({"type": "http.response.body"})

    return confined


def _is_own_origin(headers: Headers) -> bool:
    origin = headers.get("origin")
    return origin is None or urllib.parse.urlsplit(origin).netloc == headers.get("host")
