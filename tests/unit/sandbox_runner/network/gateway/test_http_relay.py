import asyncio

import pytest

from sandtrail.model.events import Event
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.http_relay import HttpRelay, Site
from sandtrail_runner.network.gateway.reporter import Flow
from sandtrail_runner.network.gateway.secrets import Swap
from tests.fuzz.gateway_targets import Speaker
from tests.fuzz.harness import Recorder


def relayed(request, answer, swaps=()):
    """What the server was sent, and what the recorder was told."""
    connection, recorder, sent = (
        Event("net.close", 0, address="127.0.0.1", port=443),
        Recorder(),
        [],
    )
    site = Site(list(swaps), is_inspected=True)
    relay = HttpRelay(Flow(recorder, 1), connection, lambda host: site, is_encrypted=True)

    class Server(Speaker):
        async def write(self, data):
            sent.append(data)
            await super().write(data)

    async def carry():
        await relay.run(Speaker(request, waits=False), Server(answer, waits=True))

    asyncio.run(carry())
    return b"".join(sent), [messages.message_in(frame) for frame in recorder.frames]


@pytest.mark.parametrize(
    ("signed", "swaps", "encoding"),
    [
        (b"accept-encoding;host", [], b"gzip"),
        (b"host", [], b"identity"),
        (b"accept-encoding;host", [Swap(b"stand-in", b"real-key")], b"identity"),
    ],
    ids=["signed", "not signed", "a key must be found in the answer"],
)
def test_a_header_that_aws_signed_is_left_alone(signed, swaps, encoding):
    request = (
        b"POST /model/m/invoke HTTP/1.1\r\nHost: a.test\r\nAccept-Encoding: gzip\r\n"
        b"Authorization: AWS4-HMAC-SHA256 Credential=c, SignedHeaders=%s, Signature=0\r\n\r\n"
    )
    sent, _ = relayed(request % signed, b"HTTP/1.1 204 \r\n\r\n", swaps)
    assert b"Accept-Encoding: %s\r\n" % encoding in sent


def test_a_websocket_to_a_model_is_reported_as_unread():
    upgrade = b"Upgrade: websocket\r\nConnection: upgrade\r\n\r\n"
    _, told = relayed(
        b"GET /v1/responses HTTP/1.1\r\nHost: a.test\r\n" + upgrade, b"HTTP/1.1 101 \r\n" + upgrade
    )
    assert messages.Unread("it went over a WebSocket", hides_results=True) in told
