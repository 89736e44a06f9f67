from types import SimpleNamespace

import pytest

from sandtrail.model.records import ActionRecord
from sandtrail.record.journal import Kind
from sandtrail_collector.ingest.rows import Counters, RowQueue
from sandtrail_collector.ingest.sandbox_loader import SandboxLoader, UnreadableError
from tests.support import Journal
from tests.unit.collector.ingest.fake_store import FakeStore


@pytest.fixture
def journal(tmp_path):
    return Journal(SimpleNamespace(home=tmp_path), "a")


def loaded(journal, **stored):
    """The events that are inserted, the sandbox's row, and whether it has ended."""
    loader = SandboxLoader("a", RowQueue(store := FakeStore(), Counters()), **stored)
    assert loader.load(journal.path)
    loader.queue_gap_for_refusals()
    has_ended = loader.commit()
    loader.rows.insert()
    events = [(row["seq"], row.get("code")) for row in store.tables["events"]]
    return events, store.tables["sandboxes"][0], has_ended


def test_it_resumes_in_the_middle_of_an_entry(journal):
    events, row, has_ended = loaded(journal.add(2).add(3), stored_events=3)
    assert (events, row["events"], has_ended) == ([(4, None), (5, None)], 5, False)


def test_a_dead_recorders_journal_ends_in_one_gap_however_often_it_is_loaded(journal):
    journal.add(1).writer.close()
    events, row, has_ended = loaded(journal)
    assert events == [(1, None), (2, "recorder_death")]
    assert (row["state"], row["events"], row["gaps"], has_ended) == ("crashed", 2, 1, True)
    assert loaded(journal, stored_events=2, has_final_gap=True) == ([], row, True)


def test_refused_rows_are_a_note_until_the_end_and_then_a_gap(journal):
    _, row, _ = loaded(journal.add(1), refused_tables={"calls": "why"})
    assert (row["notes"], row["gaps"]) == (["why"], 1)
    events, row, _ = loaded(journal.finish(), refused_tables={"calls": "why"})
    assert (events[-1], row["gaps"]) == ((2, "database"), 1) and not row.get("notes")


def test_a_journal_without_a_sandbox_is_unreadable(journal):
    journal.finish().path.write_bytes(b"no journal at all")
    with pytest.raises(UnreadableError):
        loaded(journal)


@pytest.mark.parametrize(
    ("action", "subject", "is_loaded"),
    [("approve", "a", True), ("approve", "another", False), ("release", "a", False)],
)
def test_it_loads_only_actions_about_its_own_approvals(journal, action, subject, is_loaded):
    journal.writer.append(Kind.ACTIONS, [ActionRecord(1, "u", "operator", action, subject, "x")])
    loader = SandboxLoader("a", RowQueue(store := FakeStore(), Counters()))
    loader.load(journal.finish().path)
    loader.rows.insert()
    assert [row["journal"] for row in store.tables["actions"]] == ["a"] * is_loaded
    assert loader.gaps == (not is_loaded)
