"""The HTTP path, against a front over real chDB."""

import contextlib
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import HoldRequest, Identity
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.query.event_filter import EventFilter
from sandtrail_collector.query.user_sql import run_user_sql
from sandtrail_collector.services import Services
from sandtrail_collector.store import schema
from sandtrail_collector.store.clickhouse import DatabaseError
from sandtrail_collector.store.server import Server
from sandtrail_collector.store.visibility import seeing_as
from tests.support import Journal, assert_one_clear_line, stored
from tests.system.collector.front import PASSWORD, running_front

ADA = Identity("ada", "administrator")


@pytest.fixture(scope="module")
def front(tmp_path_factory):
    with running_front(tmp_path_factory.mktemp("front")) as running:
        yield running


@pytest.fixture
def database(front):
    front.order("up")
    return f"d{uuid.uuid4().hex}"


@pytest.fixture
def host(front, database, tmp_path):
    """Starts the services of a new home, all on one database."""
    with contextlib.ExitStack() as stack:

        def start(name, **settings):
            config = Config(clickhouse_url=front.url(database), host_name="h", **settings)
            services = Services(Home.open(tmp_path / name), config)
            stack.callback(services.close)
            return SimpleNamespace(home=tmp_path / name, services=services)

        yield start


def counts(host):
    sql = "SELECT sandbox, [count(), uniqExact(seq), max(seq)] AS n FROM events GROUP BY 1"
    rows = host.services.synced().store.select(dict, sql)
    assert all(len(set(row["n"])) == 1 for row in rows), rows
    return {row["sandbox"]: row["n"][0] for row in rows}


def import_copy(journal, into):
    home = Home.open(into.home)
    home.key_of_imported(journal.record.id).write_text("key")
    shutil.copy(journal.path, home.cache / "copy")
    (home.cache / "copy").rename(home.journal_of(journal.record.id))


def test_clickhouse_down_then_back(front, database, alone):
    daemon = alone.with_env(SANDTRAIL_CLICKHOUSE_URL=front.url(database))
    journal = Journal(alone, "a").add(100)
    assert stored(daemon) == {"a": [100] * 3}
    front.order("down")
    journal.add(50)
    run = daemon.shell("touch f")
    assert_one_clear_line(daemon("ls"), 2, f"127.0.0.1:{front.port}", "when it is back")
    front.order("up")
    assert stored(daemon) == {"a": [150] * 3, run.name: [len(run.events())] * 3}
    assert run.account()["complete"]
    assert not (alone.home / "database").exists()


def test_the_password_is_never_shown(front, database, alone):
    wrong = "made-up:wrong"
    done = alone.with_env(SANDTRAIL_CLICKHOUSE_URL=front.url(database, wrong))("ls")
    assert_one_clear_line(done, 2, "Authentication failed", "check the user and password")
    log = (alone.home / "daemon.log").read_text()
    assert "Authentication failed" in log and "made-up" not in log + done.stderr
    assert PASSWORD not in repr(Server.at(front.url()))


def test_a_server_that_is_too_old_is_no_outage_and_is_left_untouched(front, database, alone):
    front.order("version/25.8.2.1")
    daemon = alone.with_env(SANDTRAIL_CLICKHOUSE_URL=front.url(database))
    Journal(alone, "a").add(3).finish()
    done = daemon("ls")
    assert_one_clear_line(done, 2, "is version 25.8.2.1", "needs 26.3 or later", "upgrade it")
    assert "when it is back" not in done.stderr
    assert front.sql(f"EXISTS DATABASE {database}") == "0"
    front.order("version/26.10.1.1")
    assert stored(daemon) == {"a": [3] * 3}


def test_an_unknown_certificate_is_refused(front, tmp_path):
    config = Config(clickhouse_url=front.url().partition("?")[0])
    with (
        contextlib.closing(Services(Home.open(tmp_path), config)) as services,
        pytest.raises(DatabaseError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        services.synced()


def test_an_insert_without_an_answer_doubles_nothing(front, host):
    one = host("one")
    journal = Journal(one, "a").add(10)
    for fault in ("lose-answer", "delay"):
        assert counts(one) == {"a": journal.record.events}
        front.order(fault)
        journal.add(10)
        with pytest.raises(DatabaseError):
            one.services.synced()
        journal.add(5)  # so that the next batch is another
        front.order("up")
    assert counts(one) == {"a": 40}
    front.order("land")
    assert counts(one) == {"a": 40}
    assert one.services.counters.failed_inserts == 2
    assert one.services.counters.events_loaded == 30  # the other ten landed unanswered


def test_daemons_that_start_together_leave_each_others_rows_alone(front, database, host):
    hosts = [host(name) for name in "abc"]
    journals = [Journal(one, one.home.name).add(20) for one in hosts]
    with ThreadPoolExecutor() as pool:
        list(pool.map(counts, hosts))
    a, b, _ = hosts
    journals[0].finish()
    assert a.services.reindex().events == 20
    journals[1].add(1)
    assert counts(b) == {"a": 20, "b": 21, "c": 20}
    assert [one.services.counters.events_loaded for one in hosts] == [40, 21, 20]
    # Nobody is told when the database is made anew.
    front.sql(f"DROP DATABASE {database} SYNC")
    assert a.services.reindex().sandboxes == 1
    journals[1].add(1)
    assert [counts(one) for one in hosts][-1] == {"a": 20, "b": 22, "c": 20}


def test_two_homes_with_the_same_journal(host, tmp_path):
    analyst, place = host("analyst", keep_size=1), SimpleNamespace(home=tmp_path / "recorder")
    journal = Journal(place, "a").add(5)
    import_copy(journal, analyst)  # of a running sandbox, so it ends in a gap
    assert counts(analyst) == {"a": 6}
    journal.add(5).finish()
    recorder = host("recorder", keep_days=1)
    assert counts(recorder) == {"a": 10}
    assert analyst.services.reindex().loaded_elsewhere == ["a"]
    assert counts(analyst) == {"a": 10}
    assert analyst.services.resolve("a")[1].sandboxes[0].complete

    analyst.services.hold(ADA, HoldRequest("a", "case 7"))
    assert recorder.services.prune(ADA, dry_run=False).spared == {"a": "on hold"}
    recorder.services.hold(ADA, HoldRequest("a", release=True))
    assert [gone.id for gone in analyst.services.prune(ADA, dry_run=False).removed] == ["a"]
    assert counts(recorder) == {"a": 10}
    recorder.services.prune(ADA, dry_run=False)
    assert counts(analyst) == {}


def test_a_needed_journal_stays_and_a_reader_never_gets_half_a_record(host):
    one = host("one", keep_days=1)
    services, needed = one.services, Journal(one, "needed").add(3).finish().path
    Journal(one, "old").add(3).finish()
    services.needed_by.append(lambda path: path == needed)
    queries, scope = services.resolve("old")
    assert services.prune(ADA, dry_run=False).spared == {"needed": "not yet sent on"}
    with pytest.raises(DatabaseError, match="pruned"):
        list(queries.events(scope, EventFilter([])))
    queries, scope = services.resolve("needed")
    assert services.reindex().events == 3
    with pytest.raises(DatabaseError, match="rebuilt"):
        list(queries.events(scope, EventFilter([])))


def test_user_sql_and_filters_on_a_server(front, host):
    one = host("one")
    Journal(one, "a").add(3).finish()
    one.services.hold(ADA, HoldRequest("a"))
    store = one.services.synced().store
    front.sql("CREATE DATABASE payroll")
    front.sql("CREATE TABLE payroll.pay (n UInt8) ENGINE = Memory")
    assert run_user_sql(store, "SELECT count() AS n FROM events") == b'["n"]\n[3]\n'
    assert b'"events"' in run_user_sql(store, "SHOW TABLES")
    for query in (
        "SELECT * FROM payroll.pay",
        'SELECT * FROM "\\x70ayroll" /**/ . `pay`',
        "SELECT 1 IN payroll.pay",
        "SELECT * FROM merge('payroll', '.*')",
        "SELECT * FROM system.tables",
        "SELECT * FROM information_schema.columns",
        "TRUNCATE events",
    ):
        with pytest.raises(SandtrailError, match="`sql`"):
            run_user_sql(store, query)
    with pytest.raises(Exception, match="READONLY"):
        store.select_read_only("TRUNCATE TABLE events", {}, "CSV")
    sql = "SELECT (SELECT count() FROM events) AS events, (SELECT count() FROM actions) AS actions"
    for user, events in (("u", 3), ("another", 0)):
        with seeing_as(user):
            narrow = one.services.synced().store
        assert narrow.select(dict, sql) == [{"events": events, "actions": 0}]
        assert run_user_sql(narrow, sql).endswith(b"[%d, 0]\n" % events)


def test_every_server_is_asked_for_what_its_other_nodes_wrote(host):
    """ClickHouse Cloud needs these, and has no cluster name."""
    sql = "SELECT getSetting('select_sequential_consistency') AS reads, getSetting('alter_sync') AS alters"
    assert host("one").services.synced().store.select(dict, sql) == [{"reads": True, "alters": 2}]


def test_a_clusters_tables_are_replicated_and_their_statements_parse(front, database):
    server = Server.at(front.url(), "fleet")
    statements = [schema.LEDGER, *(s for script in schema.migrations().values() for s in script)]
    adapted = filter(None, (schema.adapted(statement, server) for statement in statements))
    parsed = [front.sql(f"SELECT formatQuerySingleLine(unhex('{s.encode().hex()}')) FORMAT Raw") for s in adapted]  # fmt: skip
    created = [statement for statement in parsed if statement.startswith("CREATE")]
    assert len(created) == sum("CREATE TABLE" in statement for statement in statements)
    for statement in created:
        path = f"/clickhouse/fleet/sandtrail/{statement.split()[5]}"
        assert " ON CLUSTER fleet " in statement
        assert f"ENGINE = ReplicatedReplacingMergeTree('{path}', '{{replica}}'" in statement
