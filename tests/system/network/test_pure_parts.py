"""Rules and parsers. Nothing here connects to anything."""

import contextlib
import json
import ssl
from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.events import VIA_GATEWAY, Event
from sandtrail.model.tracecontext import TraceContext
from sandtrail.options.network_policy import HOST_ALIAS, Policy, Rule
from sandtrail.summary.effects import effects_of
from sandtrail_probes.attribution.connections import ConnectionAttribution, Destination
from sandtrail_probes.state.processes import Call, Cause, Process
from sandtrail_runner.network.gateway.greeting import Greeting, read_greeting
from sandtrail_runner.network.gateway.model_traffic import ModelCall, api_of
from sandtrail_runner.network.gateway.secrets import Scrubber, Swap, filled_in
from tests.support import assert_one_clear_line
from tests.system.network import scripted_model

PUBLIC = IPv4Address("203.0.113.9")


def policy(*rules, is_open=False):
    return Policy(map(Rule.parse, rules), is_open)


@pytest.mark.parametrize(
    "closed",
    ["127.0.0.1", "127.8.9.1", "0.0.0.0", "169.254.169.254", "10.1.2.3", "172.31.0.1",
     "192.168.1.1", "100.100.100.200", "168.63.129.16", "198.19.255.2", "224.0.0.1",
     "255.255.255.255"],
)  # fmt: skip
def test_private_addresses_open_only_by_address_or_range(closed):
    address = IPv4Address(closed)
    for wide in (
        policy("a.example"),
        policy("0.0.0.0/0"),
        policy(is_open=True),
        policy(f"{closed}:1"),
    ):
        assert wide.judge(address, 80, "a.example").allow == f"{closed}:80"
    for named in (closed, f"{closed}:80", f"{closed.partition('.')[0]}.0.0.0/8"):
        assert policy(named).judge(address, 80, None) is None


def test_the_hosts_public_address_is_closed_too():
    assert policy(is_open=True).judge(PUBLIC, 80, None, is_own=True)
    assert not policy(str(PUBLIC)).judge(PUBLIC, 80, None, is_own=True)
    assert policy(is_open=True).judge_lookup(HOST_ALIAS)


@pytest.mark.parametrize(
    ("rule", "name", "port", "passes"),
    [
        ("Example.COM.", "example.com", 1, True),
        ("example.com", "www.example.com", 1, False),
        ("*.example.com", "a.b.example.com", 1, True),
        ("*.example.com", "example.com", 1, False),
        ("*.example.com", "badexample.com", 1, False),
        ("example.com:443", "example.com", 443, True),
        ("example.com:443", "example.com", 80, False),
        ("bücher.example", "xn--bcher-kva.example", 1, True),
        ("203.0.113.0/24:22", None, 22, True),
        ("203.0.112.0/24", None, 22, False),
    ],
)
def test_rules(rule, name, port, passes):
    refusal = policy(rule).judge(PUBLIC, port, name)
    assert (refusal is None) == passes
    assert passes or policy(refusal.allow).judge(PUBLIC, port, name) is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--allow=https://example.com/"], "only the host"),
        (["--allow=*"], "--network open"),
        (["--allow=example.com:99999"], "1 to 65535"),
        (["--allow=10.0.0.1/8"], "host bits"),
        (["--allow=2001:db8::1"], "IPv4 only"),
        (["--allow=localhost:5432"], HOST_ALIAS),
        (["--network=host"], "none or open"),
        (["--secret=NO_SUCH_KEY@example.com"], "export it"),
        (["--secret=HOME@example.com", "--env=HOME"], "into the sandbox"),
    ],
)
def test_a_bad_network_option(sandtrail, options, words):
    assert_one_clear_line(sandtrail("run", *options, "--", "true"), 125, words)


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


@given(st.lists(st.sampled_from([b"real", b"-key", b"r", b"real-key", b" "])))
def test_an_echoed_key_is_taken_out_across_chunks(chunks):
    swaps = [Swap(b"00000000", b"real-key")]
    scrubber = Scrubber(swaps)
    passed = b"".join(map(scrubber.feed, chunks)) + scrubber.finish()
    assert passed == b"".join(chunks).replace(b"real-key", b"00000000")
    assert filled_in(b"Basic dTowMDAwMDAwMA==", swaps) == b"Basic dTpyZWFsLWtleQ=="


PATHS = st.sampled_from(["/v1/chat/completions", "/v1/responses", "/v1/messages"])


@given(PATHS, st.integers(1, 300), st.sampled_from([b"\n", b"\r\n", b"\r"]))
def test_a_stream_reads_the_same_however_it_is_cut(path, size, line_end):
    asked = {"model": "m", "stream": True}
    wire = b"".join(scripted_model.stream(path, asked)).replace(b"\n", line_end)
    call = ModelCall(api := api_of("POST", f"{path}?beta=true"), json.dumps(asked).encode())
    for start in range(0, len(wire), size):
        call.feed(wire[start : start + size], is_stream=True)
    commands = [json.loads(request.arguments)["command"] for request in call.requests]
    assert commands == scripted_model.commands(f"{api}-streamed")


WORDS = st.sampled_from(
    [
        "type",
        "role",
        "user",
        "tool",
        "content",
        "choices",
        "delta",
        "message",
        "tool_calls",
        "function",
        "arguments",
        "output",
        "item",
        "index",
        "usage",
        "input_tokens",
        "error",
        "messages",
        "input",
        "text",
        "tool_use",
        "tool_result",
        "content_block",
        "function_call",
        "response.output_item.done",
    ]
)
DOCUMENTS = st.recursive(
    WORDS | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(PATHS, DOCUMENTS)
def test_no_document_breaks_the_model_reader(path, document):
    call = ModelCall(api_of("POST", path), raw := json.dumps(document).encode())
    call.feed(raw, is_stream=False)
    call.finish(is_stream=False)
    texts = [call.prompt, call.text, call.error, *(request.arguments for request in call.requests)]
    assert all(isinstance(text, str | None) for text in texts)


def test_connects_that_overlap_get_only_what_they_share():
    dials, there = (
        ConnectionAttribution(by_proxy=False, arrive_in_order=True),
        Destination("tcp", str(PUBLIC), 80),
    )
    trace = TraceContext.new()
    a, b, c = (
        Process(
            name, 1, call=Call(name, trace, True), cause=Cause(trace.trace_id, name, "launched")
        )
        for name in "abc"
    )
    for begun, ended in [([a], [a]), ([b, c], [c, b]), ([a], [a])]:
        for process in begun:
            dials.begin(ord(process.id), process, there)
        for process in ended:
            dials.end(ord(process.id), process.event("net.connect", 0))
    origins = [dials.claim(there, port).event for port in range(4)]
    assert [origin.span_id for origin in origins] == ["a", None, None, "a"]
    assert {origin.trace_id for origin in origins} == {trace.trace_id}
    assert dials.claim(there, 5) is None


@pytest.mark.parametrize("order", [1, -1])
def test_a_refused_connection_is_refused_whichever_report_comes_first(order):
    where = {"protocol": "tcp", "address": "192.0.2.7", "port": 80, "connection": 1}
    connect = Event("net.connect", 1, operation=VIA_GATEWAY, **where)
    close = Event("net.close", 2, verdict="refused", error="EACCES", **where)
    effects = effects_of([connect, close][::order])
    assert (effects.connections, len(effects.refused)) == ([], 1)
