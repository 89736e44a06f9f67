"""A search gives the same hits with its index as without, on the oldest ClickHouse as a server."""

import contextlib
import re
import uuid
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest

from sandtrail.home.layout import Home
from sandtrail.model.api import Search
from sandtrail.model.events import Event
from sandtrail.model.records import ActionRecord
from sandtrail.record.journal import Kind
from sandtrail.sdk.client import Client
from sandtrail_collector.ingest import rows
from sandtrail_collector.ingest.loader import Ingester
from sandtrail_collector.query.search import search
from sandtrail_collector.store import schema, text_index
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.store.server import Server
from sandtrail_collector.store.text_index import CHUNK_EVENTS
from sandtrail_collector.store.visibility import visible_part
from tests.support import Journal, require, wait_for
from tests.system.collector.front import running_front
from tests.system.collector.test_versions import OLDEST


def event(kind, time_ns=1, **fields):
    return Event(kind, time_ns, **fields)


# What is asked, the example that it must give, and the event.
CASES = [
    ("SRC/read_me%", "/w/Src/READ_me%.md", event("file.open", path="/w/Src/READ_me%.md")),
    ("/a/b/c", "/a/b/c/d", event("file.rename", path="/x", target="/a/b/c/d")),
    ("k\\slash", "/bac/k\\slash", event("file.link", path="/x", via="/bac/k\\slash")),
    ("ОТЧЁТ-final", "/отчёт-Final", event("file.mkdir", path="/отчёт-Final")),
    ("秘密の書類", "/秘密の書類.txt", event("file.chmod", path="/秘密の書類.txt")),
    ("zq", "/zq", event("file.chown", path="/zq")),
    ("push --FORCE", "git push --force", event("process.exec", argv=["git", "push", "--force"])),
    ("twice", "cat twice", event("process.exec", argv=["cat", "twice"], path="/twice")),
    ("bin/odd", "/bin/odd", event("process.exec", exe="/bin/odd")),
    ("wrapped", "wrapped", event("process.exec", requested="wrapped")),
    ("host.test:443", "host.test:443", event("net.connect", domain="host.test", port=443)),
    ("[fd00::1]:22", "[fd00::1]:22", event("net.send", address="fd00::1", port=22)),
    (".9 TOKEN", "192.0.2.9 TOKEN", event("net.dns", answers=("192.0.2.9",), secrets=("TOKEN",))),
    ("test/up?", "http://u.test/up?x", event("net.http", url="http://u.test/up?x")),
    ("pipeline", '"pipeline"', event("probe", data='"pipeline"')),
]  # fmt: skip
# Whether these match is up to ClickHouse, and the index must not change it.
ODD_LETTERS = {"a-long-way-before-the-kiln": "/a-long-way-before-the-\u212aİln"}


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    require((OLDEST / "installed").exists(), "needs an older chDB: run scripts/fetch-oldest-clickhouse")  # fmt: skip
    with running_front(tmp_path_factory.mktemp("front"), OLDEST) as running:
        yield running


@pytest.fixture
def place(front, tmp_path):
    url = front.url(f"d{uuid.uuid4().hex}")
    with contextlib.ExitStack() as stack:

        def connect():
            store = stack.enter_context(contextlib.closing(Store(tmp_path, Server.at(url))))
            (ingester := Ingester(store, Home.open(tmp_path))).sync()
            return store, ingester

        yield SimpleNamespace(home=tmp_path, connect=connect)


def append(journal, *events):
    first, journal.record.events = journal.record.events + 1, journal.record.events + len(events)
    numbered = [msgspec.structs.replace(e, seq=seq) for seq, e in enumerate(events, first)]
    journal.writer.append(Kind.EVENTS, numbered)
    return journal


def with_cases(place):
    """They lie on both sides of a chunk's end."""
    odd = (event("file.open", path=path) for path in ODD_LETTERS.values())
    append(Journal(place, "a").add(CHUNK_EVENTS - 6), *(case[2] for case in CASES), *odd).finish()


def hits(store, text):
    return search(store, Search(text), str).hits


def chunks(store, text):
    found = text_index.candidates(store, "SELECT * FROM sandboxes", {"text": text, "since": 0})
    return {each.sandbox_id: sorted({*each.by_name, *each.by_other}) for each in found}


def assert_finds(cases, find):
    for text, example, found in cases:
        assert [(h.where, h.count, h.example) for h in find(text)] == [(found.kind, 1, example)]


@pytest.mark.parametrize("version", [12, 17])
def test_rows_from_before_the_index(place, monkeypatch, version):
    with_cases(place)
    earlier = {n: script for n, script in schema.migrations().items() if n <= version}
    defined = [sql for script in earlier.values() for sql in script if " events" in sql]
    words = set(re.findall(r"\w+", re.sub("--.*", "", " ".join(defined))))
    fields = [name for name in Event.__struct_fields__ if name in words]
    schema.tables()  # which is remembered
    with monkeypatch.context() as patch:
        patch.setattr(schema, "migrations", lambda: earlier)
        patch.setattr(rows, "Event", SimpleNamespace(__struct_fields__=fields))
        place.connect()
    store, ingester = place.connect()
    assert chunks(store, "read_me") == {"a": [0, 1]}
    before = [hits(store, text) for text in ("read_me", *ODD_LETTERS)]
    assert not ingester.index()
    assert (chunks(store, "read_me"), chunks(store, "nowhere")) == ({"a": [0]}, {})
    assert [hits(store, text) for text in ("read_me", *ODD_LETTERS)] == before and before[0]
    assert all(chunks(store, text) == {"a": [1]} for text in ODD_LETTERS)
    assert_finds(CASES[3:8:4], lambda text: hits(store, text))


def test_what_grows_is_removed_or_is_anothers(place):
    running = Journal(place, "a").add(CHUNK_EVENTS + 1)
    huge = event("process.exec", argv=["x" * 2**19, "late.txt"])
    append(Journal(place, "huge"), huge).finish()
    store, ingester = place.connect()
    ingester.index()
    append(running, event("file.open", path="/late.txt"))
    ingester.sync()
    assert chunks(store, "late.txt") == {"a": [1], "huge": [0]}
    running.finish()
    ingester.sync()
    ingester.index()
    assert chunks(store, "early.txt") == {"huge": [0]}
    for user, found in (("u", {"a", "huge"}), ("another", set())):
        assert {hit.sandbox for hit in hits(visible_part(store, user, "h"), "late.txt")} == found
    ingester.remove([ActionRecord(1, "u", "administrator", "prune", "a", "")])
    assert store.select(dict, "SELECT sandbox_id FROM text_index") == [{"sandbox_id": "huge"}]


def test_the_newest_hits_are_those_of_the_newest_events(place):
    """Each sandbox has early and late calls, so neither its start nor its end decides."""
    times = {f"s{n}": [n + 1, *(1000 + 20 * n + 7 * call for call in range(15))] for n in range(90)}
    times["s0"].append(10**6)
    for name, moments in times.items():
        events = (event("file.open", path="/shared", time_ns=t, call=str(t)) for t in moments)
        append(Journal(place, name), *events).finish(10**7)
    store, ingester = place.connect()
    assert ingester.index() and not ingester.index()
    answer = search(store, Search("shared"), str)
    newest = sorted((t for moments in times.values() for t in moments), reverse=True)[:500]
    assert [hit.time_ns for hit in answer.hits] == newest and answer.has_more


def test_the_daemon_indexes_by_itself_and_again_after_a_rebuild(alone):
    with_cases(alone)
    append(Journal(alone, "b"), event("content.change", path="/f", detail="lost rows")).finish()
    alone("ls")
    client = Client(home=alone.home)
    client.reindex()
    sql = "SELECT sandbox_id FROM text_index"
    wait_for(lambda: Counter(row["sandbox_id"] for row in client.sql(sql)) == {"a": 2, "b": 1})
    assert_finds(CASES, lambda text: client.search(Search(text)).hits)
    assert client.search(Search("f: LOST")).hits[0].example == "/f: lost rows"
