"""TCP for the daemon and the dashboard: loopback, or else TLS."""

import argparse
import ipaddress
import os
import socket
import ssl
from typing import NamedTuple

from sandtrail.model.errors import SandtrailError, describe


class Address(NamedTuple):
    host: str
    port: int
    certificate: str | None
    key: str | None

    @classmethod
    def asked_in(cls, arguments: argparse.Namespace, flag: str = "--port") -> "Address":
        files = (name and os.path.abspath(name) for name in (arguments.tls_cert, arguments.tls_key))
        address = cls(arguments.host, getattr(arguments, flag[2:].replace("-", "_")), *files)
        if not 0 <= address.port <= 65535:
            raise SandtrailError(f"{flag} takes a number up to 65535, not {address.port}")
        if address.certificate or address.key:
            address._check_certificate()
        elif not is_loopback(address.host):
            raise SandtrailError(
                f"{address.host!r} is not loopback, so tokens would travel in the clear; "
                "give --tls-cert and --tls-key"
            )
        return address

    @classmethod
    def from_words(cls, words: list[str]) -> "Address":
        return cls(words[0], int(words[1]), words[2] or None, words[3] or None)

    def words(self) -> list[str]:
        return [self.host, str(self.port), self.certificate or "", self.key or ""]

    def listen(self) -> socket.socket:
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        try:
            return socket.create_server((self.host, self.port), family=family)
        except OSError as error:
            raise SandtrailError(
                f"cannot listen on {self.host}:{self.port} ({os.strerror(error.errno or 0)}); "
                "choose another --port or --host"
            ) from error

    def url(self, listener: socket.socket) -> str:
        host = socket.gethostname() if self.host in ("", "0.0.0.0", "::") else self.host
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.certificate else 'http'}://{host}:{listener.getsockname()[1]}"

    def _check_certificate(self) -> None:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate or "", self.key, password="")
        except OSError as error:
            raise SandtrailError(
                f"cannot use that certificate ({describe(error)}); give --tls-cert and --tls-key "
                "as PEM files that belong together, the key without a password"
            ) from error


def listen_on_an_own_address() -> tuple[socket.socket, str]:
    """On loopback, with an origin whose host, and so whose cookies, nothing else has."""
    first, second, third = os.urandom(3)
    host = f"127.{1 + first % 254}.{second}.{1 + third % 254}"
    try:
        listener = socket.create_server((host, 0))
    except OSError:  # macOS has only the one address. Browsers take every such name for it
        listener, host = socket.create_server(("127.0.0.1", 0)), f"{os.urandom(8).hex()}.localhost"
    return listener, f"http://{host}:{listener.getsockname()[1]}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
