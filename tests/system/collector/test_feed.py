"""The feed in the real daemon; the feed and the webhook in this process, over known journals."""

import contextlib
import hashlib
import json
import sqlite3
import threading

import pytest

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding, Triage
from sandtrail.model.records import ActionRecord, SandboxRecord
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail.summary.noise import is_noise
from sandtrail_collector.ingest.loader import Ingester
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.services import Database
from sandtrail_collector.sinks import runner
from sandtrail_collector.sinks.feed.feed import Feed
from sandtrail_collector.sinks.scan import ChangeScan
from sandtrail_collector.sinks.webhook import Webhook
from sandtrail_collector.store.clickhouse import Store
from tests.support import assert_one_clear_line, wait_for
from tests.system.collector.ocsf_schema import violations
from tests.unit.collector.sinks.receiver import SECRET, Receiver, in_folder


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with contextlib.closing(Receiver()) as receiver:
        yield receiver


def uids(records):
    return [record["metadata"]["uid"] for record in records]


def numbered(name, last):
    return [f"{name}-{seq}" for seq in range(1, last + 1)]


def of_class(class_uid, records):
    return [record for record in records if record["class_uid"] == class_uid]


def deletions(count):
    return [Event("file.delete", 1, path=f"/{n}") for n in range(count)]


class Journal:
    def __init__(self, home, name):
        self.record = SandboxRecord(
            id=name, name=name, host="h", user="u", started_ns=1, backend="gvisor"
        )
        self.writer = JournalWriter(home.journal_of(name), Kind.SANDBOX, [self.record])

    def add(self, events):
        for event in events:
            event.seq = self.record.events = self.record.events + 1
        self.writer.append(Kind.EVENTS, events)
        return self

    def finish(self):
        self.record.state, self.record.ended_ns = "finished", 2
        self.writer.append(Kind.SANDBOX, [self.record])
        self.writer.close()


class Collector:
    """The parts of the daemon that a feed needs."""

    def __init__(self, home, store):
        self.home, self.store, self.lock = home, store, threading.Lock()
        self.rebuild()

    def rebuild(self):
        with self.lock:
            for table in ("sandboxes", "span_journals", "events", "findings", "triage", "actions"):
                self.store.command(f"TRUNCATE TABLE {table}")
            self.ingester = Ingester(self.store, self.home)

    def synced(self):
        with self.lock:
            self.ingester.sync()
        return Database(self.store, self.ingester, Queries(self.store, self.home))

    def keep(self, kind, *items):
        JournalWriter(self.home.new_span_journal(), kind, items).close()

    def feed(self, place, **settings):
        config = Config(feed=str(place), **settings)
        feed = Feed(self.home, config, self.synced)
        feed.start()
        return contextlib.closing(feed)

    def drain(self, place, **settings):
        with self.feed(place, **settings) as feed:
            wait_for(lambda: not feed.lag.is_behind)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with (
        contextlib.chdir("."),
        contextlib.closing(Store(tmp_path_factory.mktemp("db") / "db")) as s,
    ):
        yield s


@pytest.fixture
def collector(store, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(Feed, "longest_backoff_seconds", 0.05)
    return Collector(Home.open(tmp_path / "home"), store)


@contextlib.contextmanager
def serving(sandtrail, place):
    with sandtrail.start("serve", "--feed", place) as daemon:
        try:
            wait_for(lambda: b"serving" in daemon.stderr.readline())
            yield daemon
        finally:
            daemon.kill()


def test_through_an_outage_and_a_kill_nothing_is_missing_and_repeats_keep_their_id(alone, receiver):
    alone = alone.with_env(SANDTRAIL_FEED_AUTHORIZATION=f"Bearer {SECRET}")
    (alone.workspace / ".env").write_text("made up")
    with serving(alone, receiver.url) as daemon:
        run = alone.shell(
            "cat .env; mv .env b; touch /usr/x; mkdir -p .git/hooks; touch .git/hooks/pre-commit",
            "--allow-git-hooks",
        )
        said = daemon.stderr.readline()
        assert b"Connection refused" in said
        receiver.answer = lambda body: 503 if b'"seq"' in body else 200
        receiver.keeps_all = True
        receiver.start()
        said += daemon.stderr.readline()
        assert b"answered 503" in said and SECRET.encode() not in said
    unanswered = uids(record for record in receiver.records if "seq" in record["unmapped"])
    before, receiver.answer = len(receiver.records), lambda body: 200
    with serving(alone, receiver.url):
        events, findings = run.events(), run.findings()
        wanted = [e for e in events if not is_noise(as_event(e))]
        ids = {f"{event['sandbox_id']}-{event['seq']}" for event in wanted}
        wait_for(lambda: ids <= set(uids(receiver.records[before:])))
        assert alone("export", run.name, "--output=-").returncode == 0
        (action,) = wait_for(lambda: of_class(6003, receiver.records))
    by_uid = {}
    for record in receiver.records:
        assert violations(record) == []
        assert by_uid.setdefault(record["metadata"]["uid"], record) == record
    assert unanswered and all(uids(receiver.records).count(uid) > 1 for uid in unanswered)
    assert [r["unmapped"] for r in by_uid.values() if "seq" in r["unmapped"]] == wanted
    assert 0 < len(wanted) < len(events)
    assert findings
    assert {r["finding_info"]["uid"] for r in of_class(2004, receiver.records)} == {
        finding["id"] for finding in findings
    }
    assert action["api"]["operation"] == "export"
    assert {header for _, header, _ in receiver.requests} == {f"Bearer {SECRET}"}


def as_event(fields):
    return Event(time_ns=0, **{key: value for key, value in fields.items() if key != "time"})


def test_a_daemon_killed_while_it_writes_leaves_nothing_torn_or_missing(alone, tmp_path):
    Journal(Home.open(alone.home), "a").add(deletions(30_000)).finish()
    folder = tmp_path / "feed"
    with serving(alone, folder):
        (path,) = wait_for(lambda: [p for p in folder.glob("*.jsonl") if p.stat().st_size])
    with path.open("ab") as file:  # a kill seldom falls inside the write itself
        file.write(b'{"torn": "' + b"x" * 100_000)
    with serving(alone, folder):
        wait_for(lambda: b'"a-30000"' in path.read_bytes())
        alone("down")
    assert list(dict.fromkeys(uids(in_folder(folder)))) == numbered("a", 30_000)


def test_serve_says_what_is_wrong_with_the_feed(alone):
    assert_one_clear_line(alone("serve", "--feed", "ftp://127.0.0.1/x"), 2, "the feed's URL")


def test_the_filter_spares_gaps_and_each_destination_has_its_own_position(collector, tmp_path):
    noise = Event("file.open", 1, path="/usr/lib/x", access="read")
    events = [noise, Event("gap", 1, routine=True), *deletions(1), Event("net.connect", 1)]
    Journal(collector.home, "a").add(events).finish()
    cases = [({}, "234"), ({"feed_noise": True}, "1234"), ({"feed_kinds": ["net"]}, "24")]
    for settings, numbers in cases:
        collector.drain(tmp_path / numbers, **settings)
        assert uids(in_folder(tmp_path / numbers)) == [f"a-{seq}" for seq in numbers]


def finding(**fields):
    usual = {"id": "f", "rule": "r", "severity": "high", "message": "m", "time_ns": 10**6}
    return Finding(**usual | {"sandbox": "", "sandbox_id": ""} | fields)


def test_changed_findings_and_late_records_are_sent_and_a_rebuild_repeats_none(collector, receiver):
    records = receiver.start().records
    news = [
        (Kind.FINDINGS, finding(), finding(id="slight", severity="low")),
        (Kind.FINDINGS, finding(count=5)),
        (Kind.TRIAGE, Triage("f", "suppressed", "known", "ann", 2 * 10**6)),
        (Kind.TRIAGE, Triage("f", "open", None, "ann", 3 * 10**6)),
        (Kind.ACTIONS, ActionRecord(10**18, "ann", "operator", "pause", "a", "")),
        (Kind.ACTIONS, ActionRecord(5, "bob", "operator", "pause", "a", "")),
    ]
    with collector.feed(receiver.url, feed_severity="medium") as feed:
        for count, item in enumerate(news, 1):
            collector.keep(*item)
            wait_for(lambda count=count: len(records) == count)
        journal = Journal(collector.home, "a").add(deletions(2))
        wait_for(lambda: len(records) == 8 and not feed.lag.is_behind)
        assert not feed.has_shipped("a")
        journal.finish()
        wait_for(lambda: feed.has_shipped("a"))
        collector.rebuild()
        Journal(collector.home, "b").add(deletions(1)).finish()
        wait_for(lambda: feed.has_shipped("b"))
    collector.store.command("TRUNCATE TABLE triage")  # as in the middle of a rebuild
    collector.drain(receiver.url, feed_severity="medium")
    states = [(r["activity_id"], r["count"], r["status_id"], r["time"]) for r in records[:4]]
    assert states == [(1, 1, 1, 1), (2, 5, 1, 1), (2, 5, 3, 2), (2, 5, 1, 3)]
    assert [record["actor"]["user"]["name"] for record in records[4:6]] == ["ann", "bob"]
    assert uids(records[6:]) == ["a-1", "a-2", "b-1"]
    assert len(set(uids(records))) == 9


@pytest.mark.parametrize("status", [400, 413, 500, None])
def test_a_record_that_is_always_refused_holds_up_no_other(collector, receiver, status):
    events = deletions(40)
    events[6].path = "/poison"
    Journal(collector.home, "a").add(events).finish()
    Journal(collector.home, "b").add(deletions(1)).finish()
    receiver.start().answer = lambda body: status if b"poison" in body else 200
    with collector.feed(receiver.url) as feed:
        wait_for(lambda: feed.has_shipped("b"))
        assert "refuses 1 of its records" in feed.problem
        assert feed.failures and not feed.has_shipped("a")
    expected = [uid + "-refused" * (uid == "a-7") for uid in numbered("a", 40)]
    assert sorted(uids(receiver.records)) == sorted([*expected, "b-1"])
    (gap,) = of_class(0, receiver.records)
    assert violations(gap) == []
    receiver.answer = lambda body: 200
    with collector.feed(receiver.url) as feed:
        wait_for(lambda: feed.has_shipped("a"))
    assert uids(receiver.records[41:]) == ["a-7"]


def test_batches_shrink_to_what_the_receiver_takes(collector, receiver):
    Journal(collector.home, "a").add(deletions(1000)).finish()
    receiver.start().answer = lambda body: 413 if len(body) > 20_000 else 200
    collector.drain(receiver.url)
    assert uids(receiver.records) == numbered("a", 1000)
    assert 0 < sum(status == 413 for _, _, status in receiver.requests) < 10


@pytest.mark.parametrize("status", [302, 307, 400, 401, 429])
def test_a_receiver_that_takes_nothing_is_waited_for(collector, receiver, status, caplog):
    Journal(collector.home, "a").add(deletions(4)).finish()
    receiver.start().answer = lambda body: status
    with collector.feed(receiver.url, feed_authorization=SECRET) as feed:
        assert f"answered {status}" in wait_for(lambda: feed.problem)
        assert feed.lag.is_behind and feed.failures and not feed.has_shipped("a")
        receiver.answer = lambda body: 200 if b"refused" not in body else status
        wait_for(lambda: feed.has_shipped("a") and not feed.problem)
    assert uids(receiver.records) == numbered("a", 4)
    assert {path for path, _, _ in receiver.requests} == {f"/in?token={SECRET}"}
    assert "resumed" in caplog.text and SECRET not in caplog.text


def test_events_that_the_database_lacks_are_not_skipped(collector, tmp_path):
    for name in "ab":
        Journal(collector.home, name).add(deletions(3)).finish()
    collector.synced().store.command(
        "ALTER TABLE events DELETE WHERE sandbox_id = 'a' AND seq = 2 SETTINGS mutations_sync = 1"
    )
    with collector.feed(tmp_path / "feed") as feed:
        wait_for(lambda: feed.has_shipped("b"))
        assert "reindex" in feed.problem and not feed.has_shipped("a")
        collector.rebuild()
        wait_for(lambda: feed.has_shipped("a") and not feed.problem)
    assert sorted(uids(in_folder(tmp_path / "feed"))) == numbered("a", 3) + numbered("b", 3)


def test_a_rebuild_that_moves_the_closing_gap_hides_nothing(collector, tmp_path):
    path, folder = collector.home.journal_of("a"), tmp_path / "feed"
    journal = Journal(collector.home, "a").add(deletions(1))
    short = path.read_bytes()
    journal.add(deletions(1))
    longer = path.read_bytes()
    journal.add(deletions(1)).finish()
    for content in (longer, path.read_bytes(), short, short):
        path.write_bytes(content)
        collector.rebuild()
        collector.drain(folder)
    events = [record for record in in_folder(folder) if record["class_uid"] != 2004]
    assert [(r["metadata"]["uid"], r["unmapped"]["kind"]) for r in events] == [
        ("a-1", "file.delete"),
        ("a-2", "file.delete"),
        ("a-3", "gap"),
        ("a-3-rebuilt", "file.delete"),
        ("a-2-rebuilt", "gap"),
    ]


def test_a_round_reads_few_of_many_finished_sandboxes(collector):
    def store(numbers):
        rows = (json.dumps({"id": f"s{number}", "events": 1}) for number in numbers)
        collector.store.insert("sandboxes", "\n".join(rows).encode())

    def look():
        read = []
        return scan.due(collector.store, lambda row: read.append(row["id"])) or read

    scan = ChangeScan(dict, "SELECT id, events FROM sandboxes", "id", "events")
    store(range(5000))
    assert len(look()) == 5000
    assert look() == []
    store([5000])
    read = look()
    assert "s5000" in read and len(read) < 50


def test_the_webhook_reads_only_what_is_new(collector, receiver, monkeypatch):
    collector.keep(Kind.FINDINGS, *(finding(id=f"old{n}", severity="low") for n in range(3000)))
    collector.keep(Kind.FINDINGS, finding(id="first"))
    webhook = Webhook(collector.home, Config(webhook=receiver.start().url), collector.synced)
    webhook.run_round()
    queries, select = [], collector.store.select

    def counted(*arguments):
        queries.append(select(*arguments))
        return queries[-1]

    monkeypatch.setattr(collector.store, "select", counted)
    for _ in range(3):
        webhook.run_round()
    assert queries == []
    collector.keep(Kind.FINDINGS, finding(id="second"), finding(id="first", count=2))
    webhook.run_round()
    _, rows = queries  # the checksums, and the buckets that changed
    assert len(rows) < 50
    assert [post["id"] for post in receiver.records] == ["first", "second"]
    assert not (webhook.lag.is_behind or webhook.failures)


def test_a_finding_that_the_webhook_refuses_holds_up_no_other(collector, receiver):
    collector.keep(Kind.FINDINGS, finding(id="poison", time_ns=1), finding(id="good"))
    receiver.start().answer = lambda body: 400 if b"poison" in body else 200
    webhook = Webhook(collector.home, Config(webhook=receiver.url), collector.synced)
    for _ in range(2):
        webhook.run_round()
    assert (webhook.failures, webhook.lag.is_behind) == (2, True)
    assert "answered 400" in webhook.problem and SECRET not in webhook.problem
    receiver.answer = lambda body: 200
    webhook.run_round()  # although nothing was inserted
    assert [post["id"] for post in receiver.records] == ["good", "poison"]
    assert not (webhook.lag.is_behind or webhook.problem)


def test_the_webhook_gives_up_on_a_finding_that_is_always_refused(collector, receiver):
    collector.keep(Kind.FINDINGS, finding(id="poison"))
    receiver.start().answer = lambda body: 400
    webhook = Webhook(collector.home, Config(webhook=receiver.url), collector.synced)
    for _ in range(15):
        webhook.run_round()
    assert (len(receiver.requests), webhook.lag.is_behind) == (10, False)
    assert "given up on 1 finding" in webhook.problem


def test_the_positions_of_version_0_1_are_honoured(collector, receiver):
    feed = f"feed {hashlib.sha256(receiver.start().url.encode()).hexdigest()[:15]} events"
    with contextlib.closing(sqlite3.connect(collector.home.export_state)) as state:
        state.executescript(f"""
            CREATE TABLE positions (kind TEXT, subject TEXT, position INTEGER, PRIMARY KEY (kind, subject)) WITHOUT ROWID;
            INSERT INTO positions VALUES ('webhook', 'sent', 1), ('finding', 'older', 1), ('{feed}', 'a', 2);
            PRAGMA user_version = 1;""")
    collector.keep(Kind.FINDINGS, finding(id="sent"), finding(id="older", time_ns=1))
    Journal(collector.home, "a").add(deletions(3)).finish()
    Webhook(collector.home, Config(webhook=receiver.url), collector.synced).run_round()
    collector.drain(receiver.url, feed_severity="critical")
    assert receiver.records[0]["id"] == "older" and uids(receiver.records[1:]) == ["a-3"]
