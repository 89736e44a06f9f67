import json
import threading

import pytest

from sandtrail.model.events import Event
from sandtrail_collector.ingest import rows as rows_module
from sandtrail_collector.ingest.rows import Counters, Refusal, RowQueue, json_row
from sandtrail_collector.store.clickhouse import DatabaseError
from tests.unit.collector.ingest.fake_store import FakeStore


def queue_events(queue, paths):
    events = [Event("file.open", 1, seq=seq, path=path) for seq, path in enumerate(paths, 1)]
    numbers = range(1, len(paths) + 1)
    queue.add_events(b"".join(map(json_row, events)), {"sandbox_id": "a"}, numbers, 1, 0)


def test_a_refused_event_becomes_a_gap_with_its_number():
    store, counters = FakeStore(), Counters()
    queue = RowQueue(store, counters)
    queue_events(queue, ["/a", "/b", "/poison", "/c", "/d"])
    assert queue.insert() == [Refusal("a", "events", 1, "BAD")]
    rows = store.tables["events"]
    assert [(row["sandbox_id"], row["seq"]) for row in rows] == [("a", n) for n in range(1, 6)]
    assert [row.get("path", row["kind"]) for row in rows] == ["/a", "/b", "gap", "/c", "/d"]
    assert (counters.events_loaded, counters.refused_rows) == (5, 1)
    assert counters.gaps == counters.lost_events == {"database": 1}


def test_a_refused_row_of_another_table_holds_up_no_other_journal():
    queue = RowQueue(store := FakeStore(), Counters())
    for name in ("poison", "good"):
        queue.add("calls", name, json.dumps({"id": name}).encode() + b"\n", {"revision": 7})
    assert [refusal.journal for refusal in queue.insert()] == ["poison"]
    assert store.tables["calls"] == [{"revision": 7, "id": "good"}]


def test_an_outage_is_no_refusal():
    queue = RowQueue(store := FakeStore(), counters := Counters())
    store.is_down = True
    queue_events(queue, ["/a"])
    with pytest.raises(DatabaseError):
        queue.insert()
    assert (counters.failed_inserts, counters.refused_rows, counters.inserts) == (1, 0, 0)


class HeldStore(FakeStore):
    """The first insert of journal `a` ends only once another insert has, or after a wait."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.other_ended = seconds, threading.Event()

    def insert(self, table, pieces, columns, in_parallel):
        if json.loads(b"".join(pieces)) == {"journal": "a", "n": 1}:
            self.other_ended.wait(self.seconds)
        try:
            super().insert(table, pieces, columns, in_parallel)
        finally:
            self.other_ended.set()


@pytest.mark.parametrize(("second", "seconds", "order"), [("a", 0.1, [1, 2]), ("b", 60, [2, 1])])
def test_only_inserts_of_different_journals_overtake_each_other(
    monkeypatch, second, seconds, order
):
    monkeypatch.setattr(rows_module, "_INSERT_BYTES", 1)
    queue = RowQueue(store := HeldStore(seconds), Counters())
    for n, name in enumerate(("a", second), 1):
        queue.add("calls", name, b'{"n":%d}\n' % n, {"journal": name})
    queue.insert()
    assert [row["n"] for row in store.tables["calls"]] == order


def test_no_insert_lands_after_the_queue_has_settled(monkeypatch):
    monkeypatch.setattr(rows_module, "_INSERT_BYTES", 1)
    queue = RowQueue(store := HeldStore(0.1), Counters())
    for n in (1, 2):
        queue.add("calls", "a", b'{"n":%d}\n' % n, {"journal": "a"})
    queue.settle()
    assert store.tables["calls"] == [{"journal": "a", "n": 1}]
