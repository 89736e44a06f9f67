"""Schemathesis has no MessagePack of its own, which a hub's deliveries are in."""

import msgspec
import schemathesis


@schemathesis.serializer("application/msgpack")
def as_msgpack(_, value):
    return value if isinstance(value, bytes) else msgspec.msgpack.encode(value, enc_hook=str)
