"""Journals with known counts, against the real daemon and the real ClickHouse."""

import os
import random
import shutil
import signal
import time

import pytest

from sandtrail.model.events import Event
from sandtrail.model.records import CallRecord
from sandtrail.record.journal import Kind
from sandtrail.sdk.client import Client
from tests.support import (
    Journal,
    assert_one_clear_line,
    new_trace,
    otlp_json,
    stored,
    tool_span,
    wait_for,
)


def test_killing_the_daemon_at_random_moments(alone):
    chance = random.Random(7)
    journals = [Journal(alone, name) for name in "abc"]
    for _ in range(10):
        for journal in journals:
            for _ in range(8):
                journal.add(chance.randrange(1, 4000))
        with alone.start("serve") as daemon:
            wait_for(lambda: b"serving" in daemon.stderr.readline())
            time.sleep(chance.uniform(0, 1.5))
            daemon.send_signal(signal.SIGKILL)
    assert stored(alone) == {j.record.name: [j.finish().record.events] * 3 for j in journals}


def test_a_deleted_database_is_rebuilt(alone):
    Journal(alone, "a").add(10).finish()
    before = alone.json_lines("events", "a")
    alone("down")
    shutil.rmtree(alone.home / "database")
    assert alone.json_lines("events", "a") == before
    assert len(before) == 10


def test_an_entry_that_is_still_being_written_waits(alone):
    journal = Journal(alone, "a").add(5).add(5)
    whole = journal.path.read_bytes()
    os.truncate(journal.path, len(whole) - 10)
    assert stored(alone) == {"a": [5] * 3}
    journal.path.write_bytes(whole)
    assert stored(alone) == {"a": [10] * 3}
    assert alone.json_lines("ls")[0]["state"] == "running"


@pytest.mark.parametrize("harm", ["torn", "flipped"])
def test_a_harmed_journal_ends_in_one_gap(alone, harm):
    journal = Journal(alone, "a").add(5)
    sound = journal.path.stat().st_size
    content = bytearray(journal.add(5).finish().path.read_bytes())
    content[sound + 20] ^= 1
    journal.path.write_bytes(content[: sound + 30] if harm == "torn" else content)
    for _ in range(2):
        assert [e["kind"] for e in alone.json_lines("events", "a")] == ["file.open"] * 5 + ["gap"]
        assert alone.json_lines("ls")[0]["complete"] is False
        alone("down")


def test_an_unreadable_journal_is_named_and_holds_up_no_other(alone):
    later = Journal(alone, "later").finish().path
    later.write_bytes(later.read_bytes().replace(b"\0\1\0", b"\0\x63\0", 1))
    Journal(alone, "good").add(1).finish()
    listing = alone("ls")
    assert "good" in listing.stdout
    assert "upgrade Sandtrail" in listing.stderr
    assert_one_clear_line(alone("show", "later"), 2, "format 99")


def test_reindex_gives_the_same_answers_without_the_database_folder(alone):
    trace_id, traceparent = new_trace()
    run = alone.shell(
        "echo made-up > f; cat /etc/shadow ~/.ssh/id_rsa; true", "--traceparent", traceparent(1)
    )
    client = Client(home=alone.home)
    alone("ls")
    client.send_spans(otlp_json(tool_span(trace_id, 1, "cat .env")), "application/json")
    client.triage(client.findings(run.name)[0].id, "suppressed", "a fixture")
    assert alone("hold", run.name, "--reason", "case 7").returncode == 0

    def answers():
        records = client.account(trace_id), list(client.events(run.name)), client.diff(run.name)
        return *records, client.spans(trace_id), client.findings(), alone("hold", "--json").stdout

    before = answers()
    assert all(before) and "suppressed" in [finding.status for finding in before[4]]
    shutil.rmtree(alone.home / "database", ignore_errors=True)  # under the running daemon
    done = alone("reindex")
    assert done.returncode == 0, done.stderr
    assert f"1 record (0 incomplete), {len(before[1])} events, 1 span" in done.stderr
    assert answers() == before


def test_reindex_mends_a_damaged_database(alone):
    Journal(alone, "ended").add(3000).finish()
    running = Journal(alone, "running").add(2000)
    stored(alone)
    alone("down")
    files = [*(alone.home / "database").rglob("data.*"), *alone.home.rglob("events.sql")]
    assert len(files) > 2
    for file in files:
        file.write_bytes(b"\xff" * file.stat().st_size)
    running.add(500)
    assert_one_clear_line(alone("events", "ended"), 2, "sandtrail reindex")
    assert "5,500 events" in alone("reindex").stderr
    assert stored(alone) == {"ended": [3000] * 3, "running": [2500] * 3}


def test_rows_that_clickhouse_refuses_become_gaps_and_hold_up_nothing(alone):
    running = Journal(alone, "event").add(4)
    ports = {5: 80, 6: "eighty", 7: 80, 8: 80, 9: 80, 10: 80}
    running.writer.append(Kind.EVENTS, [Event("net.bind", n, seq=n, port=ports[n]) for n in ports])
    call = CallRecord(id="c", sandbox_id="call", argv=7, trace_id="", span_id="", trace_given=False, started_ns=1)  # fmt: skip
    with_call = Journal(alone, "call").add(2)
    with_call.writer.append(Kind.CALL, [call])
    with_call.finish()
    Journal(alone, "good").add(3).finish()
    assert stored(alone) == {"event": [10] * 3, "call": [3] * 3, "good": [3] * 3}
    alone("down")  # the next daemon must know of the gaps too
    complete = {row["name"]: row["complete"] for row in alone.json_lines("ls")}
    assert complete == {"event": False, "call": False, "good": True}
    client = Client(home=alone.home)
    assert not client.account("call").complete
    gaps = client.sql("SELECT seq, reason FROM events WHERE kind = 'gap' ORDER BY 1")
    assert [gap["seq"] for gap in gaps] == [3, 6]
    assert "its calls" in gaps[0]["reason"] and "in port" in gaps[1]["reason"]
