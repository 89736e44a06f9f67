"""The feed in the real daemon, and in this process over journals with known contents."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding, Triage
from sandtrail.model.records import ActionRecord, SandboxRecord
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail.summary.noise import is_noise
from sandtrail_collector.ingest.loader import Ingester
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.services import Database
from sandtrail_collector.sinks.feed import feed as feed_module
from sandtrail_collector.sinks.feed.feed import Feed
from sandtrail_collector.sinks.feed.folder import Folder
from sandtrail_collector.sinks.feed.scan import Survey
from sandtrail_collector.store.clickhouse import Store
from tests.support import assert_one_clear_line, wait_for
from tests.system.collector.ocsf_schema import violations

SECRET = "made-up-secret"


class Receiver:
    """`answer` gives a body's status. With `keeps_all`, a failure is only a lost answer."""

    def __init__(self):
        self.records, self.requests, self.keeps_all = [], [], False
        self.answer = lambda body: 200
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status = receiver.answer(body)
                receiver.requests.append((self.path, self.headers["Authorization"], status))
                if status == 200 or receiver.keeps_all:
                    receiver.records += [json.loads(line) for line in body.splitlines()]
                if status:
                    self.send_response(status, SECRET)
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.server = HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server.server_bind()  # connections are refused until it starts
        self.url = f"http://127.0.0.1:{self.server.server_port}/in?token={SECRET}"
        self.thread = threading.Thread(target=self.server.serve_forever, args=[0.01])

    def start(self):
        self.server.server_activate()
        self.thread.start()
        return self


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    if receiver.thread.is_alive():
        receiver.server.shutdown()
    receiver.server.server_close()


def uids(records):
    return [record["metadata"]["uid"] for record in records]


def numbered(name, last):
    return [f"{name}-{seq}" for seq in range(1, last + 1)]


def of_class(class_uid, records):
    return [record for record in records if record["class_uid"] == class_uid]


def in_folder(folder):
    paths = sorted(folder.glob("*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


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
        return contextlib.closing(Feed(self.home, config, self.synced, lambda: None))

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
    monkeypatch.setattr(feed_module, "_PAUSE_SECONDS", 0.02)
    monkeypatch.setattr(feed_module, "_LONGEST_PAUSE_SECONDS", 0.05)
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


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"feed": "relative"}, "absolute path"),
        ({"feed": "/dev/null/x"}, "Not a directory"),
        ({"feed": f"http://127.0.0.1:{SECRET}"}, "URL must be"),
        ({"feed": f"http:///{SECRET}"}, "URL must be"),
        ({"feed": f"http://127.0.0.1/a {SECRET}"}, "URL must be"),
        ({"feed": f"http://me:{SECRET}@127.0.0.1/"}, "set feed_authorization"),
        ({"feed_authorization": f"{SECRET}\nX: y"}, "one line"),
        ({"feed_kinds": ["files"]}, "feed_kinds"),
        ({"feed_file_size": "big"}, "feed_file_size"),
        ({"feed_file_size": 0}, "4K or more"),
    ],
)
def test_bad_settings_fail_at_the_start(tmp_path, receiver, settings, words):
    with pytest.raises(SandtrailError, match=words) as raised:
        Feed(Home.open(tmp_path), Config(**{"feed": receiver.url} | settings), None, None).close()
    assert SECRET not in str(raised.value)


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
        return survey.due(collector.store, lambda row: read.append(row["id"])) or read

    survey = Survey(dict, "SELECT id, events FROM sandboxes", "id", "events")
    store(range(5000))
    assert len(look()) == 5000
    assert look() == []
    store([5000])
    read = look()
    assert "s5000" in read and len(read) < 50


def lines(numbers):
    return [json.dumps({"n": n, "pad": "x" * 1000}).encode() + b"\n" for n in numbers]


def test_files_rotate_and_only_the_oldest_of_the_feeds_own_go(tmp_path):
    (tmp_path / "other.txt").touch()
    for start in range(0, 30, 5):
        Folder(tmp_path, 4096, 3).send(lines(range(start, start + 5)))
    assert [record["n"] for record in in_folder(tmp_path)] == list(range(20, 30))
    assert len(os.listdir(tmp_path)) == 4
    assert max(path.stat().st_size for path in tmp_path.iterdir()) <= 4096
    Folder(tmp_path, 500, 1).send(lines([30]))
    assert [record["n"] for record in in_folder(tmp_path)] == [30]


def test_a_write_that_runs_out_of_room_leaves_whole_lines(tmp_path):
    program = """if True:
        import pathlib, resource, sys
        from sandtrail_collector.sinks.feed.folder import Folder
        resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))
        Folder(pathlib.Path(sys.argv[1]), 10**9, 0).send(sys.stdin.buffer.readlines())
    """
    folder = Folder(tmp_path, 10**9, 0)
    folder.send(lines([0]))
    command = [sys.executable, "-B", "-c", program, tmp_path]
    done = subprocess.run(command, input=b"".join(lines([1, 2])), capture_output=True)
    assert f"DeliveryError: cannot write to {tmp_path}: File too large".encode() in done.stderr
    assert [record["n"] for record in in_folder(tmp_path)] == [0]
    folder.send(lines([1, 2]))
    assert [record["n"] for record in in_folder(tmp_path)] == [0, 1, 2]
