"""Holds the bytes that a sandbox sends, until the rules have seen them."""

import contextlib
import zlib
from typing import Final

from sandtrail.options.network_policy import Refusal
from sandtrail_runner.network.gateway.reporter import Clearance

PIECE_BYTES: Final = 256 * 1024
OVERLAP_BYTES: Final = 8 * 1024  # seen twice, so that a secret across two pieces is seen whole
_MAX_INFLATION: Final = 32  # pieces for one; what a bomb holds beyond that is not searched
_COMPRESSED: Final = (b"\x1f\x8b", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


class RefusedError(Exception):
    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


class Outflow:
    """One request's body, or all that a connection of no known protocol sends."""

    def __init__(self, clearance: Clearance) -> None:
        self.unseen = b""
        self._clearance = clearance
        self._held = b""  # seen, but it may be the start of a secret
        self._seen = self._inflated = b""  # the ends of what has been seen
        self._inflater: zlib._Decompress | None = None

    @property
    def holds_bytes(self) -> bool:
        return bool(self.unseen or self._held)

    async def release(self, *, expects_more: bool = False) -> bytes:
        """What may go on. Raises RefusedError."""
        data, self.unseen = self.unseen, b""
        if data:
            if not self._seen and data.startswith(_COMPRESSED):
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            self._seen = await self._show(self._seen + data)
            await self._show_inflated(data)
        data = self._held + data
        cut = max(0, len(data) - OVERLAP_BYTES * expects_more)
        self._held = data[cut:]
        return data[:cut]

    async def _show_inflated(self, data: bytes) -> None:
        with contextlib.suppress(zlib.error):  # it only looked compressed
            for _ in range(_MAX_INFLATION if self._inflater else 0):
                assert self._inflater
                if not (piece := self._inflater.decompress(data, PIECE_BYTES)):
                    return
                self._inflated = await self._show(self._inflated + piece)
                data = self._inflater.unconsumed_tail
        self._inflater = None

    async def _show(self, data: bytes) -> bytes:
        if refusal := await self._clearance.check(data):
            raise RefusedError(refusal)
        return data[-OVERLAP_BYTES:]
