"""Gives each exposed port a host of its own, since browsers share cookies between a host's ports.

That is a name below `expose_url`, which the API's TCP port serves, or else an address on loopback.
"""

import asyncio
import hmac
import re
import socket
import threading
import urllib.parse
from typing import Final, NamedTuple

import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from sandtrail.home.layout import Home
from sandtrail.home.listening import listen_on_an_own_address
from sandtrail.model.api import Exposure
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.events import INTAKE_PORT, PROXY_PORT
from sandtrail.protocol import control
from sandtrail.protocol.client import ask
from sandtrail.sdk.handle import Handle, LocalHandle
from sandtrail_collector.sandboxes import ports
from sandtrail_collector.sandboxes.servers import server_for
from sandtrail_collector.sandboxes.visitors import PREFIX, Door, OnVisit

MAX_PORTS: Final = 16  # of one sandbox, on loopback
_LABEL: Final = re.compile(r"([1-9]\d{0,4})-([0-9a-f]{20})", re.ASCII)


class _Listening(NamedTuple):
    origin: str
    address: tuple[str, int]
    server: uvicorn.Server
    thread: threading.Thread


class Exposures:
    def __init__(self, home: Home, url: str | None, on_visit: OnVisit) -> None:
        """`url` is like https://*.example.com, and is given only if the daemon is on TCP."""
        self._home, self._url = home, url and url.lower().rstrip("/")
        self._domain = (urllib.parse.urlsplit(url or "").hostname or "").removeprefix("*")
        self._listening: dict[tuple[str, int], _Listening] = {}
        self._on_visit, self._lock = on_visit, threading.Lock()

    def expose(self, handle: Handle, port: int) -> Exposure:
        if port in (INTAKE_PORT, PROXY_PORT):  # a visitor could use the gateway and its secrets
            raise SandtrailError(f"port {port} is Sandtrail's own; have the server use another")
        sandbox_id = handle.start().id
        if self._url:
            origin = self._url.replace("*", f"{port}-{sandbox_id}")
        else:
            origin = self._listen(handle, port).origin
        return Exposure(origin + PREFIX + self._token(sandbox_id, port), not self._url)

    def address_of(self, sandbox_id: str, port: int) -> tuple[str, int]:
        if not (listening := self._listening.get((sandbox_id, port))):
            raise NotFoundError(f"port {port} is not exposed; expose it again")
        return listening.address

    def in_front_of(self, api: ASGIApp) -> ASGIApp:
        """No name below the domain leads to the API."""

        async def route(scope: Scope, receive: Receive, send: Send) -> None:
            host = Headers(scope=scope).get("host", "").lower().partition(":")[0].rstrip(".")
            if not host.endswith(self._domain):
                await api(scope, receive, send)
            elif door := await asyncio.to_thread(self._door_at, host.removesuffix(self._domain)):
                await door(scope, receive, send)
            else:
                await ports.refuse(scope, receive, send, 404, "no sandbox is running at this name")

        return route if self._url else api

    def close(self) -> None:
        everything = list(self._listening.values())
        for listening in everything:
            listening.server.should_exit = True
        for listening in everything:
            listening.thread.join()

    def _token(self, sandbox_id: str, port: int) -> str:
        key = self._home.secret("expose.key")
        return hmac.digest(key, f"{sandbox_id}:{port}".encode(), "sha256")[:20].hex()

    def _door_at(self, label: str) -> Door | None:
        if not (found := _LABEL.fullmatch(label)):
            return None
        try:
            sandbox, port = ask(self._home, found[2], control.Describe()), int(found[1])
        except SandtrailError:
            return None
        if sandbox.id != found[2]:  # it only has that id as its name
            return None
        handle, is_secure = LocalHandle(self._home, sandbox), str(self._url).startswith("https")
        return Door(
            handle, port, self._token(sandbox.id, port), self._on_visit, is_secure=is_secure
        )

    def _listen(self, handle: Handle, port: int) -> _Listening:
        key = (sandbox_id := handle.start().id, port)
        with self._lock:
            if known := self._listening.get(key):
                return known
            if sum(other == sandbox_id for other, _ in self._listening) >= MAX_PORTS:
                raise SandtrailError(f"a sandbox can expose up to {MAX_PORTS} ports")
            listener, origin = listen_on_an_own_address()
            door = Door(handle, port, self._token(*key), self._on_visit, is_secure=False)

            async def end_with_the_sandbox() -> None:
                server.should_exit |= not self._home.switch_of(sandbox_id).exists()

            server = server_for(door, callback_notify=end_with_the_sandbox, timeout_notify=0)
            thread = threading.Thread(target=self._serve, args=(key, server, listener))
            self._listening[key] = made = _Listening(origin, listener.getsockname(), server, thread)
            thread.start()
            return made

    def _serve(self, key: tuple[str, int], server: uvicorn.Server, listener: socket.socket) -> None:
        try:
            server.run([listener])
        finally:
            with self._lock:
                del self._listening[key]
