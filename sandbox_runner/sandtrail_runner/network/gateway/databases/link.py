"""A connection to a database: its two ends, and what the sandbox's connections share."""

import asyncio
import functools
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Final

from sandtrail.model.events import Event
from sandtrail.options.network_policy import Refusal
from sandtrail_runner.network.gateway.outflow import RefusedError
from sandtrail_runner.network.gateway.pipes import Pipe, TlsPipe
from sandtrail_runner.network.gateway.reporter import Flow

_HANDSHAKE_SECONDS: Final = 30


@dataclass
class Memory:
    """What the sandbox's connections have learnt about one server."""

    created: set[tuple[str, ...]] = field(default_factory=set)
    flushing_scripts: dict[bytes, str] = field(default_factory=dict)
    needs_tls: bool = False  # a client's try with TLS failed in the gateway


@dataclass
class Link:
    flow: Flow
    connection: Event
    client: Pipe
    server: Pipe
    host: str
    find_memory: Callable[[], Memory]  # most connections are to no database, and need none
    keeps_literals: bool = False
    # These two only if the host is inspected.
    inner_tls: Callable[[], ssl.SSLContext] | None = None
    outer_tls: Callable[[str | None], ssl.SSLContext] | None = None  # by application protocol
    sent_early: int = 0  # bytes that were carried before the protocol was known

    @functools.cached_property
    def memory(self) -> Memory:
        return self.find_memory()

    @property
    def why_tls_is_unread(self) -> str:
        return f"it is encrypted; to read it, add --inspect {self.host}:{self.connection.port}"

    async def encrypt_to_server(self, protocol: str | None = None) -> None:
        assert self.outer_tls
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            self.server = await TlsPipe(
                self.server, self.outer_tls(protocol), self.host
            ).handshake()

    async def encrypt_to_client(self) -> None:
        assert self.inner_tls
        async with asyncio.timeout(_HANDSHAKE_SECONDS):
            self.client = await TlsPipe(self.client, self.inner_tls(), None).handshake()

    def why_untrusted(self, error: ssl.SSLCertVerificationError) -> str:
        return (
            f"the gateway does not trust the certificate of {self.host} ({error.verify_message}); "
            "name its authority in SSL_CERT_FILE outside the sandbox"
        )


class ResumedPipe(Pipe):
    """Reads again what was read before, and leaves out of its writes what was written before."""

    def __init__(self, pipe: Pipe, read: bytes, written: bytes) -> None:
        super().__init__()
        self._pipe, self._written, self.waiting = pipe, written, read

    async def _receive(self) -> bytes:
        return await self._pipe.read()

    async def write(self, data: bytes) -> None:
        if size := min(len(data), len(self._written)):
            if data[:size] != self._written[:size]:
                raise RefusedError(Refusal("a refused statement had begun, and was cut off"))
            data, self._written = data[size:], self._written[size:]
        if data:
            await self._pipe.write(data)

    async def write_end(self) -> None:
        await self._pipe.write_end()
