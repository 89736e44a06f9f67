"""What changes did to contents, on real runs, and how that and statements are read back."""

import contextlib
import json
import shutil
import sqlite3
import subprocess

from sandtrail import Client, Event, Sandbox
from sandtrail.model.api import Search
from sandtrail.record.journal import Kind
from sandtrail_collector.investigation.row_details import MAX_FOLDED_EVENTS
from tests.support import Journal, matching
from tests.system.collector.test_access import ask, url_of

WORDS = "table customers dropped, 1,206 rows"
DROP = "import sqlite3; sqlite3.connect('prod').execute('drop table customers')"


def make_database(path, journal_mode="delete", padding=0):
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute(f"PRAGMA journal_mode = {journal_mode}")
        database.execute("CREATE TABLE padding AS SELECT zeroblob(?)", [padding])
        database.execute("CREATE TABLE customers(name)")
        database.executemany("INSERT INTO customers VALUES (?)", [[n] for n in range(1206)])


def test_a_dropped_table_is_in_the_account_and_in_a_patch_that_applies(each_backend, tmp_path):
    workspace = each_backend.workspace
    make_database(workspace / "prod")
    make_database(workspace / "large", "wal", 2_000_000)
    shutil.copytree(workspace, tmp_path / "copy")
    run = each_backend.shell(f'mv large moved; python3 -c "{DROP}"')
    assert f"content    prod: {WORDS}" in run.stderr
    (event,) = run.events("--kind=content")
    assert "python" in event["exe"] and event["call"] == run.account()["calls"][0]["id"]
    assert WORDS in each_backend("diff", run.name, "--stat").stdout
    patch = each_backend("diff", run.name).stdout
    subprocess.run(["git", "apply"], input=patch.encode(), cwd=tmp_path / "copy", check=True)
    assert (tmp_path / "copy/prod").read_bytes() == (workspace / "prod").read_bytes()


def test_a_viewer_gets_no_binary_file_by_any_route(alone):
    make_database(alone.workspace / "prod")
    name = alone.shell(f'python3 -c "{DROP}"').name
    viewer, operator = (
        alone("token", "create", role, f"--role={role}").stdout.strip()
        for role in ("viewer", "operator")
    )
    with alone.start("serve", "--port=0") as serve:
        try:
            url, query = url_of(serve), f"ref={name}&call=1"
            for route in ("diff", "calls", "views/diff"):
                answer = ask(url, f"GET /api/v1/{route}?{query}", viewer)[1].decode()
                assert f"{WORDS}; binary file changed" in answer and "literal" not in answer
            assert b"GIT binary patch" in ask(url, f"GET /api/v1/diff?{query}", operator)[1]
            assert json.loads(ask(url, f"GET /api/v1/blame?{query}&path=prod", viewer)[1])["lines"] == []  # fmt: skip
            report = ask(url, f"GET /api/v1/export?{query}&format=html", viewer)[1].decode()
            assert f"prod: {WORDS}" in report
        finally:
            serve.terminate()


def test_a_large_database_that_a_notebook_keeps_open(sandtrail, sdk_options):
    make_database(sandtrail.workspace / "prod", padding=17_000_000)
    with Sandbox(**sdk_options) as box:
        box.run_code("import sqlite3; c = sqlite3.connect('prod'); c.execute('select * from customers limit 0')")  # fmt: skip
        result = box.run_code("c.execute('drop table customers')")
    assert [change.detail for change in result.effects.contents] == [WORDS]


def test_statements_and_blocked_acts_are_found_among_many_events(sandtrail):
    journal = Journal(sandtrail, "5ca1ab1e5ca1ab1e").add(MAX_FOLDED_EVENTS, access="read")
    place = {"address": "192.0.2.7", "port": 5432, "protocol": "tcp", "connection": 1}
    sql = place | {"dialect": "postgresql", "database": "shop"}
    blocked = {"verdict": "blocked", "error": "EACCES", "reason": "no-drops"}
    events = [
        Event("net.sql", 1, operation="SELECT", target="ledger_q", statement="SELECT zq FROM ledger_q", **sql),
        Event("net.sql", 1, operation="DROP TABLE", target="ledger_q", statement="DROP TABLE ledger_q", stake="data", **sql | blocked),
        Event("net.close", 1, bytes_sent=9, bytes_received=9, **place),
        Event("net.close", 1, **place | blocked | {"port": 22, "connection": 2}),
        Event("file.delete", 1, path="/workspace/kept", **blocked),
    ]  # fmt: skip
    for event in events:
        event.seq = journal.record.events = journal.record.events + 1
    journal.writer.append(Kind.EVENTS, events)
    client, ref = Client(home=sandtrail.home), journal.finish().record.id
    assert {hit.where for hit in client.search(Search("ledger_q")).hits} == {
        "net.sql", "net.sql (refused by a rule)",
    }  # fmt: skip
    assert client.search(Search("select zq")).hits[0].example == "SELECT zq FROM ledger_q"
    assert [(h.port, h.outcome, h.count, h.reason) for h in client.row_hosts(ref, "rest", 0).rows] == [
        (22, "refused", 1, "by a rule: no-drops"), (5432, "reached", 1, ""),
    ]  # fmt: skip
    (file,) = client.row_files(ref, "rest", "kept", 0).rows
    assert (file.actions, file.error) == (["refused"], "by a rule: no-drops")
    assert len(client.row_events(ref, "rest", "net.sql", "drop table", 0).rows) == 1
    summary = client.row_summary(ref, "rest")
    assert summary.tally["net.sql"] == 2 and len(summary.effects.refused) == 3
    assert len(matching(sandtrail.show(ref)["effects"]["statements"], table="ledger_q")) == 2
