"""The host's side: its resolver, its proxy, and the authorities that it trusts."""

import asyncio
import base64
import errno
import functools
import os
import socket
import ssl
import urllib.parse
import urllib.request
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Final

from pyroute2 import IPRoute

from sandtrail.model.errors import SandtrailError
from sandtrail.options.network_policy import HOST_ALIAS, as_address
from sandtrail_runner.network.gateway.pipes import SocketPipe

CONNECT_SECONDS: Final = 30
_MAX_HEAD_BYTES: Final = 64 * 1024
_TRUST_VARIABLES: Final = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


@dataclass(frozen=True)
class Proxy:
    host: str
    port: int
    authorization: bytes | None

    @classmethod
    def parse(cls, url: str) -> "Proxy":
        try:
            parts = urllib.parse.urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme != "http" or not parts.hostname:
                raise ValueError
            login = urllib.parse.unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            authorization = b"Basic " + base64.b64encode(login) if parts.username else None
            return cls(parts.hostname, parts.port or 80, authorization)
        except ValueError as error:
            raise SandtrailError(
                "$https_proxy and $http_proxy must have the form http://[USER:PASSWORD@]HOST:PORT"
            ) from error


class Upstream:
    def __init__(self) -> None:
        self._variables = urllib.request.getproxies_environment()
        self._proxies = {
            scheme: Proxy.parse(url)
            for scheme, url in self._variables.items()
            if scheme in ("http", "https")
        }
        files = [ssl.get_default_verify_paths().cafile, *map(os.environ.get, _TRUST_VARIABLES)]
        self._bundles = dict.fromkeys(Path(file) for file in files if file and os.path.isfile(file))
        self._contexts: dict[tuple[str | None, bool], ssl.SSLContext] = {}
        self.authorities = b"\n".join(path.read_bytes() for path in self._bundles)

    @functools.cached_property
    def tls(self) -> ssl.SSLContext:
        return self.tls_for("http/1.1")

    def tls_for(self, protocol: str | None, *, is_verified: bool = True) -> ssl.SSLContext:
        if (context := self._contexts.get((protocol, is_verified))) is None:
            context = self._contexts[protocol, is_verified] = ssl.create_default_context()
            for file in self._bundles:
                context.load_verify_locations(file)
            if protocol:
                context.set_alpn_protocols([protocol])
            if not is_verified:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def proxy_for(self, host: str, port: int | None = None) -> Proxy | None:
        address = as_address(host)
        if host == HOST_ALIAS or (address and address.is_loopback):
            return None
        if urllib.request.proxy_bypass_environment(host, self._variables):  # type: ignore[attr-defined]
            return None
        return self._proxies.get("http" if port == 80 else "https")

    async def resolve(self, name: str) -> list[IPv4Address]:
        if name == HOST_ALIAS:
            return [IPv4Address("127.0.0.1")]
        found = await asyncio.get_running_loop().getaddrinfo(
            name.encode(), None, family=socket.AF_INET, type=socket.SOCK_STREAM
        )
        return list(dict.fromkeys(IPv4Address(entry[4][0]) for entry in found))

    async def connect(self, host: str, port: int) -> SocketPipe:
        connection = socket.socket()
        try:
            connection.setblocking(False)
            async with asyncio.timeout(CONNECT_SECONDS):
                await asyncio.get_running_loop().sock_connect(connection, (host, port))
        except BaseException:
            connection.close()
            raise
        return SocketPipe(connection)

    @staticmethod
    async def tunnel(pipe: SocketPipe, proxy: Proxy, host: str, port: int) -> None:
        login = b"Proxy-Authorization: %s\r\n" % proxy.authorization if proxy.authorization else b""
        request = f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n".encode()
        await pipe.write(request + login + b"\r\n")
        async with asyncio.timeout(CONNECT_SECONDS):
            head = await pipe.read_until(b"\r\n\r\n", _MAX_HEAD_BYTES)
        if head[8:10] != b" 2":
            said = head[9:80].partition(b"\r")[0].decode("ascii", "replace")
            raise OSError(errno.ECONNREFUSED, f"the host's proxy answered: {said or 'nothing'}")
        pipe.waiting = pipe.waiting[len(head) :]


class OwnAddresses:
    """The host's addresses, listed again now and then, since a laptop moves between networks."""

    def __init__(self) -> None:
        self._addresses = self._list()

    def __contains__(self, address: IPv4Address | None) -> bool:
        return address in self._addresses

    async def keep_up(self) -> None:
        while True:
            await asyncio.sleep(2)
            self._addresses = await asyncio.to_thread(self._list)

    @staticmethod
    def _list() -> set[IPv4Address]:
        with IPRoute() as routes:
            found = routes.get_addr(family=socket.AF_INET)
            return {IPv4Address(entry.get("local") or entry.get("address")) for entry in found}
