import threading
from unittest.mock import MagicMock

from sandtrail_collector.investigation import counting
from sandtrail_collector.store.clickhouse import DatabaseError


def test_a_database_that_fails_or_hangs_gives_no_count_rather_than_an_old_one(monkeypatch):
    counter = counting.FindingCounter(services := MagicMock())
    services.own().store.select.return_value = [{"severity": "high", "status": "open", "n": 2}]
    counts = counter.counts()
    assert (counts["high", "open"], counts["low", "open"]) == (2, 0)
    services.own.side_effect = DatabaseError("down")
    assert counter.counts() == {}
    monkeypatch.setattr(counting, "_WAIT_SECONDS", 0.01)
    services.own.side_effect = lambda: released.wait() and MagicMock()
    released = threading.Event()
    try:
        assert counter.counts() == counter.counts() == {}
    finally:
        released.set()
        counter.close()
