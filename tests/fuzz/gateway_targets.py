"""The targets for the gateway's parsers. `targets` says what a target is."""

import asyncio
import contextlib
from ipaddress import IPv4Address
from types import SimpleNamespace

import h11
import msgspec
from dnslib import DNSRecord

from sandtrail.model.events import Event
from sandtrail.model.text import decode
from sandtrail.options.network_policy import Policy, Rule
from sandtrail.protocol.frames import CHUNK_BYTES
from sandtrail.rules.sql.tokens import Syntax, TooComplexError
from sandtrail.rules.statements import destruction_in, statements_in
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.connection import Connection, Rules
from sandtrail_runner.network.gateway.databases import carrying
from sandtrail_runner.network.gateway.databases.link import Link, Memory
from sandtrail_runner.network.gateway.greeting import MAX_BYTES, read_greeting
from sandtrail_runner.network.gateway.http_relay import HttpRelay, Site
from sandtrail_runner.network.gateway.model_traffic import Endpoint
from sandtrail_runner.network.gateway.model_watch import ModelWatch
from sandtrail_runner.network.gateway.names import Names
from sandtrail_runner.network.gateway.outflow import RefusedError
from sandtrail_runner.network.gateway.pipes import Pipe
from sandtrail_runner.network.gateway.reporter import Flow
from sandtrail_runner.network.gateway.secrets import Secrets, Swap
from tests.fuzz.harness import (
    SECRET,
    Recorder,
    chunks,
    parts,
    store,
    target,
)

PUBLIC_ADDRESS = "93.184.215.14"  # only ever compared


class _NamesWithoutAResolver(Names):
    async def _forward(self, name, event, reply):
        DNSRecord.question(name, event.operation).pack()


@target
def dns(data):
    async def resolve(name):
        return [IPv4Address("127.0.0.1")]

    upstream = SimpleNamespace(resolve=resolve, proxy_for=lambda name: None)
    names = _NamesWithoutAResolver(Policy([Rule.parse("*.example")], False), upstream)
    event, flow = Event("net.dns", 0), Flow(Recorder(), 1)
    reply = asyncio.run(names.answer(data, event, flow))
    flow.record(event)
    assert event.verdict == "refused" if reply is None else reply[:2] == data[:2]


@target
def greeting(data):
    said = read_greeting(data[: MAX_BYTES + 2 * CHUNK_BYTES])
    assert said or len(data) < MAX_BYTES
    msgspec.json.encode(said and said.name)


class Speaker(Pipe):
    bytes_in = bytes_out = undelivered = 0

    def __init__(self, words, *, waits):
        super().__init__()
        self.heard = b""
        self._chunks = chunks(words, 4096)
        self._may_speak = asyncio.Event()
        if not waits:
            self._may_speak.set()

    async def _receive(self):
        await self._may_speak.wait()
        await asyncio.sleep(0)
        return self._chunks.pop(0) if self._chunks else b""

    async def write(self, data):
        self.heard += data
        self._may_speak.set()

    async def write_end(self):
        self._may_speak.set()

    def close(self, *, abruptly):
        pass


@target
def proxy_request(data):
    """All that a client sends to the proxy. The server is a stand-in, which answers once."""
    policy, recorder = Policy([Rule.parse("a.example")], False), Recorder()

    async def resolve(name):
        assert name == "a.example"
        return [IPv4Address(PUBLIC_ADDRESS)]

    async def connect(host, port):
        assert host == PUBLIC_ADDRESS
        return Speaker(b"HTTP/1.1 204 Fine\r\n\r\n", waits=True)

    async def carry():
        upstream = SimpleNamespace(resolve=resolve, connect=connect, proxy_for=lambda *_: None)
        names = Names(policy, upstream)
        rules = Rules(policy, [], Secrets([], b"key"), None, upstream, names, set(), False)
        await Connection(rules, Flow(recorder, 1), Speaker(data, waits=False)).run(None, True)

    asyncio.run(carry())
    *_, last = map(messages.message_in, recorder.frames)
    assert last.is_last and last.event.kind == "net.close"
    store([last.event])


@target
def http_relay(data):
    """What the sandbox sends, then what the server answers."""
    asked, answered = parts(data, 2)
    site = Site([Swap(b"0" * len(SECRET), SECRET.encode())], True, declines_model_sockets=True)
    connection = Event("net.close", 0, address="127.0.0.1", port=443, protocol="tcp")
    relay = HttpRelay(Flow(Recorder(), 1), connection, lambda host: site, is_encrypted=True)

    async def carry():
        sandbox, server = Speaker(asked, waits=False), Speaker(answered, waits=True)
        with contextlib.suppress(RefusedError, OSError, h11.ProtocolError):
            await relay.run(sandbox, server)

    asyncio.run(carry())


@target
def database_relay(data):
    """What the client sends, then what the server says. With nothing refused, all of it passes."""
    asked, answered = parts(data, 2)
    recorder, connection = Recorder(), Event("net.close", 0, address="127.0.0.1", port=1)

    async def check(data):
        pass

    async def carry():
        client, server = Speaker(asked, waits=False), Speaker(answered, waits=False)
        await carrying.carry(
            Link(Flow(recorder, 1), connection, client, server, "a", Memory), check
        )
        assert asked.startswith(server.heard) and answered.startswith(client.heard)

    asyncio.run(carry())
    store([messages.message_in(frame).event for frame in recorder.frames])


@target
def sql(data):
    destruction_in(text := data.decode(errors="replace"))
    for syntax in (Syntax("postgresql", False), Syntax("mysql", True)):
        with contextlib.suppress(TooComplexError):
            statements_in(text, syntax)


@target
def model_traffic(data):
    """The model that the path names, the request, and the answer."""
    model, request, answer = parts(data, 3)

    async def watch():
        watching = ModelWatch(Flow(Recorder(), 1), Endpoint(decode(model)), request, 1)
        watching.begin(200, {})
        for chunk in chunks(answer, 500):
            await watching.see(chunk, is_last=False)
        await watching.see(b"", is_last=True)
        watching.finish(is_whole=True)

    asyncio.run(watch())
