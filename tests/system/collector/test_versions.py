"""The oldest ClickHouse that is supported, as a server: chDB's build of it behind the front."""

import contextlib
import io
import sqlite3

import pytest

from sandtrail.model.api import Search
from sandtrail.model.errors import SandtrailError
from sandtrail.model.triage import Selection
from sandtrail.sdk.client import Client
from sandtrail_collector.store import schema
from sandtrail_collector.store.failures import OLDEST_VERSION
from tests.support import CHECKOUT, new_trace, otlp_json, require, span_id, tool_span
from tests.system.collector.front import running_front

OLDEST = CHECKOUT / ".tools/clickhouse-oldest"
SCRIPT = """for n in 1 2 3 4 5 6; do cat /dev/null; done; echo said > note; rm app.db
    bash -c 'echo > /dev/tcp/127.0.0.1/9' 2>/dev/null; true"""


def test_each_kind_of_query_on_the_oldest_clickhouse(alone, tmp_path):
    require((OLDEST / "installed").exists(), "needs an older chDB: run scripts/fetch-oldest-clickhouse")  # fmt: skip
    (trace_id, parent), call = new_trace(), span_id(1)
    with contextlib.closing(sqlite3.connect(alone.workspace / "app.db")) as database:
        database.executescript("CREATE TABLE users (name); INSERT INTO users VALUES ('ada')")
    with running_front(tmp_path, OLDEST) as front:
        sandtrail = alone.with_env(SANDTRAIL_CLICKHOUSE_URL=front.url())
        sandtrail("import", "-", stdin=otlp_json(tool_span(trace_id, 1, "tidy up")))
        name = sandtrail.shell(SCRIPT, f"--traceparent={parent(1)}", "--label=team=a").name
        client = Client(home=sandtrail.home)

        (row,) = client.sql("SELECT version() AS version, max(number) AS last FROM migrations")
        assert row["version"].startswith(f"{OLDEST_VERSION}.")
        assert row["last"] == max(schema.migrations())
        sql = "SELECT count() AS n FROM events WHERE kind = 'file.delete' AND path LIKE '%.db'"
        assert client.sql(sql) == client.sql("SELECT row_number() OVER () AS n") == [{"n": 1}]
        for barred in ("file('/etc/hostname')", "* FROM numbers(1), system.disks"):
            with pytest.raises(SandtrailError, match="does not allow"):
                client.sql(f"SELECT {barred}")

        assert [sandbox.name for sandbox in client.sandboxes()] == [name]
        assert client.account(name).complete and client.account(trace_id).numbered[0].id == call
        assert "app.db" in sandtrail("show", trace_id).stdout
        (deleted,) = client.events(trace_id, kinds="file.delete", path="*.db")
        assert sandtrail("touched", name, deleted.path).stdout.startswith("yes")
        assert client.call(trace_id, 1) and client.blame(trace_id, "note")
        (finding,) = (f for f in client.findings() if f.rule == "database-destroyed")
        assert finding in client.findings(trace_id) and client.why(finding.id)
        for text, place in (("app.db", "file.delete"), ("tidy up", "tool call")):
            hits = client.search(Search(text, labels={"team": "a"})).hits
            assert place in {hit.where for hit in hits}
        client.export(trace_id, "bundle", io.BytesIO())

        assert client.overview(900, "") and client.finding_context(finding.id)
        assert client.sandbox_page(name, 0).total == 1
        assert finding in client.finding_page(Selection(text="app.db"), 0).rows
        assert client.finding_groups(rule=finding.rule)[0].findings == 1
        client.add_exception(path="app.db", reason="a fixture", expires_ns=2**62)
        (alone.workspace / "app.db").write_text("rows")
        sandtrail.run("rm", "app.db")
        assert client.exceptions()[0].matches == 1
        assert [row.id for row in client.timeline(trace_id, None, None, "wrote").page.rows] == [
            call
        ]
        assert client.row_summary(trace_id, call).effects
        assert client.row_files(trace_id, call, "note", 0).total == 1
        assert client.row_hosts(trace_id, call, 0).total == 1
        assert client.row_events(trace_id, call, "file.delete", "", 0).total == 1
        assert "+said" in client.row_diff(trace_id, call).patch

        assert client.triage(finding.id, "acknowledged").status == "acknowledged"
        client.hold(name, "a case", release=False)
        rebuilt = client.reindex()  # which repeats every migration, and deletes rows
        assert (rebuilt.sandboxes, rebuilt.triage, len(client.holds())) == (2, 1, 1)
        sandtrail("down")
