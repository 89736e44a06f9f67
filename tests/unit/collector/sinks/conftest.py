import contextlib

import pytest

from tests.unit.collector.sinks.receiver import Receiver


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with contextlib.closing(Receiver()) as receiver:
        yield receiver
