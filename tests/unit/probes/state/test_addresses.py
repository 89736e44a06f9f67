import socket
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail_probes.state.addresses import parse_sockaddr


@pytest.mark.parametrize(
    ("family", "rest", "address"),
    [
        (socket.AF_INET, b"\0\x50\x7f\0\0\1", ("127.0.0.1", 80)),
        (socket.AF_INET6, b"\1\0" + bytes(19) + b"\1", ("::1", 256)),
        (socket.AF_INET6, b"\0\1" + bytes(14) + b"\xff\xff\x7f\0\0\2", ("127.0.0.2", 1)),
        (socket.AF_UNIX, b"/tmp/s\0junk", ("/tmp/s", None)),
        (socket.AF_UNIX, b"\0abstract\0\0", ("@abstract", None)),
        (socket.AF_UNIX, b"@file", ("./@file", None)),
        (socket.AF_NETLINK, bytes(10), None),
    ],
)
def test_a_socket_address(family, rest, address):
    assert parse_sockaddr(struct.pack("=H", family) + rest) == address


@given(st.sampled_from([b"\1\0", b"\2\0", b"\x0a\0", b""]), st.binary(max_size=130))
def test_any_socket_address_is_read_or_passed_over(family, rest):
    address = parse_sockaddr(family + rest)
    assert address is None or "\0" not in address.host
