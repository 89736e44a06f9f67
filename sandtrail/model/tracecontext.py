"""W3C trace context."""

import hashlib
import os
import re
from typing import NamedTuple

FORM = "00-<32 hex digits>-<16 hex digits>-01, in lower case"
_TRACEPARENT = re.compile(r"([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")


def own_trace_of(sandbox_id: str) -> str:
    """The id of a trace for what a sandbox does outside any other."""
    return hashlib.sha256(sandbox_id.encode()).hexdigest()[:32]


class TraceContext(NamedTuple):
    trace_id: str
    span_id: str
    flags: int = 1

    @classmethod
    def new(cls) -> "TraceContext":
        return cls(os.urandom(16).hex(), os.urandom(8).hex())

    @classmethod
    def parse(cls, traceparent: str) -> "TraceContext | None":
        match = _TRACEPARENT.fullmatch(traceparent.strip(" \t"))
        if not match:
            return None
        version, trace_id, span_id, flags, later_fields = match.groups()
        if version == "ff" or (version == "00" and later_fields):
            return None
        if not int(trace_id, 16) or not int(span_id, 16):
            return None
        return cls(trace_id, span_id, int(flags, 16) & 0x03)

    def traceparent(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-{self.flags:02x}"
