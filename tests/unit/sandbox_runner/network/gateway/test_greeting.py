import contextlib
import ssl

from hypothesis import given
from hypothesis import strategies as st

from sandtrail_runner.network.gateway.greeting import Greeting, read_greeting


def client_hello():
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a.example").do_handshake()
    return sent.read()


HELLO = client_hello()


@given(st.integers(1, 600), st.integers(1, 4000))
def test_a_server_name_is_found_however_the_hello_is_split(size, arrived):
    parts = [HELLO[start : start + size] for start in range(5, len(HELLO), size)]
    wire = b"".join(HELLO[:3] + len(part).to_bytes(2, "big") + part for part in parts)
    whole = Greeting("tls", "a.example", (b"h2", b"http/1.1"))
    assert read_greeting(wire[:arrived]) == (whole if arrived >= len(wire) else None)


@given(st.integers(0, len(HELLO)), st.binary(min_size=1, max_size=6))
def test_no_greeting_breaks_the_reader(place, damage):
    said = read_greeting(HELLO[:place] + damage + HELLO[place + len(damage) :])
    assert said is None or said.kind in ("tls", "other", "broken")


def test_http_is_told_from_other_protocols():
    kinds = {
        b"GET / HTTP/1.1\r\n": "http",
        b"\r\nPROPFIND  /x http/1.0\n": "http",
        b"GET key\r\n": "other",
        b"PING": "other",
    }
    assert {data: read_greeting(data).kind for data in kinds} == kinds
    assert read_greeting(b"GET /a-long-") is None
