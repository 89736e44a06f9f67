import os

import pytest

from sandtrail.home.config import Config
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.sinks.otlp.effect_spans import OutgoingSpan
from sandtrail_collector.sinks.otlp.transport import Transport
from sandtrail_collector.sinks.runner import DeliveryError


@pytest.fixture
def opened(receiver, monkeypatch):
    monkeypatch.setattr(os, "environ", {"no_proxy": "*"})  # the transport writes to it

    def open_with(**settings):
        transport = Transport(
            Config(otlp={"TRACES_ENDPOINT": receiver.url} | settings), lambda: None
        )
        transport.open()
        return transport

    return open_with


def span(size=0):
    return OutgoingSpan("1" * 32, "2" * 16, None, "name", 1, 2, {"text": "x" * size})


def test_a_redirect_is_no_delivery(opened, receiver):
    receiver.start().answer = lambda body: 302
    with pytest.raises(DeliveryError):
        opened().send_spans([span()])
    assert len(receiver.requests) == 1


def test_large_spans_go_in_several_requests(opened, receiver):
    sizes = []
    receiver.start().answer = lambda body: sizes.append(len(body) // 600_000) or 204
    opened().send_spans([span(600_000)] * 5)
    assert sizes == [2, 2, 1]


@pytest.mark.parametrize("settings", [{"PROTOCOL": "smoke"}, {"TRACES_TIMEOUT": "2s"}])
def test_bad_settings_are_named(opened, settings):
    with pytest.raises(SandtrailError, match="PROTOCOL must be"):
        opened(**settings)
