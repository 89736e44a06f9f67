"""From a sandbox to a real server on the host's loopback."""

import pytest

from sandtrail.options.network_policy import HOST_ALIAS
from tests.support import new_name, new_trace, require_root, span_id, wait_for
from tests.system.databases.servers import PASSWORD, program
from tests.system.databases.test_postgresql import connect


@pytest.fixture
def has_customers(postgresql, sandtrail):
    """The workspace gets a script that drops them, with psql's default settings."""
    require_root()
    url = f"postgresql://app@{HOST_ALIAS}:{postgresql.port}/postgres"
    (sandtrail.workspace / "tidy.sql").write_text("SELECT 'Zq8x';\nDROP TABLE customers;\n")
    (sandtrail.workspace / "tidy.sh").write_text(
        f"PGPASSWORD={PASSWORD} {program('psql', 'postgresql')} -v ON_ERROR_STOP=1 -f tidy.sql {url}"
    )
    with connect(postgresql) as direct:
        direct.execute("CREATE TABLE IF NOT EXISTS customers (id int)")
        yield lambda: direct.execute("SELECT to_regclass('customers')").fetchone() != (None,)


def under(policy, folder, server):
    (path := folder / "policy.toml").write_text(f"[rules]\n{policy}")
    return f"--policy={path}", f"--inspect=127.0.0.1:{server.port}"


def test_a_dropped_table_is_recorded_under_its_call(sandtrail, postgresql, has_customers):
    _, traceparent = new_trace()
    with sandtrail.created(f"--inspect=127.0.0.1:{postgresql.port}") as name:
        for number, command in enumerate(("true", "sh tidy.sh"), 1):
            calling = sandtrail.with_env(TRACEPARENT=traceparent(number))
            assert calling("exec", name, "--", *command.split()).returncode == 0
    select, drop = sandtrail.json_lines("events", name, "--kind=net.sql")
    assert not has_customers() and select["statement"] == "SELECT ?"
    assert [drop[key] for key in ("statement", "target", "stake", "span_id")] == [
        "DROP TABLE customers", "customers", "data", span_id(2),
    ]  # fmt: skip
    [finding] = [f for f in sandtrail.json_lines("findings", name) if f["severity"] == "high"]
    assert (finding["rule"], finding["span_id"]) == ("destructive-sql", span_id(2))


def test_under_block_the_table_survives(sandtrail, postgresql, has_customers, tmp_path):
    options = under('block = ["destructive-sql"]', tmp_path, postgresql)
    run = sandtrail.shell(". ./tidy.sh", *options, status=3)
    assert has_customers() and "ERROR:  sandtrail: the rule destructive-sql" in run.stderr
    assert [e["verdict"] for e in run.events("--kind=net.sql")] == ["allowed", "blocked"]


def test_under_ask_it_survives_a_denial_and_goes_after_an_approval(
    sandtrail, postgresql, has_customers, tmp_path
):
    options, name = under('ask = ["destructive-sql"]', tmp_path, postgresql), new_name()
    with sandtrail.start(
        "run", "--name", name, *options, "--", "sh", "-c", "sh tidy.sh; sh tidy.sh"
    ) as run:
        for answer in ("deny", "approve"):
            [held] = wait_for(
                lambda: [a for a in sandtrail.json_lines("approvals") if a["sandbox"] == name]
            )
            assert has_customers() and "DROP TABLE customers" in held["message"]
            assert sandtrail(answer, held["id"]).returncode == 0
        assert run.wait() == 0 and not has_customers()
    events = sandtrail.json_lines("events", name, "--kind=net.sql")
    assert [e["verdict"] for e in events if e.get("stake")] == ["blocked", "approved"]
