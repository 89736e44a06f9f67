"""Journals with known counts, against the real daemon and the real ClickHouse."""

import os
import random
import shutil
import signal
import time

import pytest

from sandtrail.events import Event
from sandtrail.home import Home
from sandtrail.journal import JournalWriter, Kind
from sandtrail.records import SandboxRecord
from tests.support import assert_one_clear_line, wait_for


class Journal:
    def __init__(self, sandtrail, name):
        self.record = SandboxRecord(
            id=name, name=name, host="h", user="u", started_ns=1, backend="gvisor"
        )
        self.path = Home.open(sandtrail.home).journal_of(name)
        self.writer = JournalWriter(self.path, Kind.SANDBOX, [self.record])

    def add(self, count):
        numbers = range(self.record.events + 1, self.record.events + count + 1)
        self.writer.append(
            Kind.EVENTS, [Event("file.open", n, seq=n, path=f"/{n}") for n in numbers]
        )
        self.record.events += count
        return self

    def finish(self):
        self.record.state, self.record.ended_ns = "finished", 2
        self.writer.append(Kind.SANDBOX, [self.record])
        self.writer.close()
        return self


def stored(sandtrail):
    query = "SELECT sandbox, [count(), uniqExact(seq), max(seq)] AS counts FROM events GROUP BY 1"
    return {row["sandbox"]: row["counts"] for row in sandtrail.json_lines("sql", query)}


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
