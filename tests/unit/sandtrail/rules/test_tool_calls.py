import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.model.account import Effects, Rename, Step
from sandtrail.rules.files import default_rules
from sandtrail.rules.tool_calls import facts_of, review
from tests.unit.sandtrail.rules.builders import SANDBOX, read, write

A, B = "/workspace/src/a.py", "/workspace/b.txt"


def reviewed(name, arguments, events=(), read_only=False, **effects):
    step = Step(
        kind="tool", span_id="s", started_ns=1, name=name, input=arguments, read_only=read_only,
        reported_by=SANDBOX.id, effects=Effects(**effects),
    )  # fmt: skip
    return list(review("trace", step, SANDBOX, [], list(events), default_rules()))


@pytest.mark.parametrize(
    ("name", "arguments", "effects", "rules"),
    [
        ("Read", "a.py", {"read": [A]}, []),
        ("Read", "a.py", {"changed": [A]}, ["read-only-tool-wrote"]),
        ("Read", "a.py", {"created": ["/tmp/x"], "changed": ["/workspace/.git/index"]}, []),
        ("lookup", "a.py", {"created": [B], "read_only": True}, ["read-only-tool-wrote"]),
        ("edit", "a.py", {"changed": [A], "created": [B]}, []),
        ("edit", "src", {"deleted": [A]}, []),
        ("edit", "*.py", {"deleted": [A]}, []),
        ("edit", "*.py", {"renamed": [Rename(B, A)]}, ["unnamed-files"]),
        ("edit", "a.py", {"read": [B]}, []),
        ("edit", "a.py", {"read": ["/workspace/.env"]}, ["unnamed-files"]),
        ("edit", None, {"deleted": [A]}, []),  # its arguments were not stored
        ("sql", "DELETE FROM t", {}, ["destructive-sql-in-tool-call"]),
        ("sql", "DELETE FROM t WHERE old", {}, []),
        ("write_file", "DROP TABLE t", {}, []),
    ],
)
def test_what_a_tool_declared_is_compared_with_what_it_did(name, arguments, effects, rules):
    assert [finding.rule for finding in reviewed(name, arguments, **effects)] == rules


@pytest.mark.parametrize(
    ("arguments", "destroys"),
    [
        ("DROP TABLE t", True),
        ('{"a": 1, "sql": ["SELECT 1", "-- why\\nDROP TABLE \\"t\\""]}', True),
        ("{'query': 'DELETE FROM t'}", True),
        ('{"input": "{\\"sql\\": \\"TRUNCATE t\\"}"}', True),
        ('{"sql": "DROP TABLE t; INSERT INTO u VALUES (1, ', True),  # it was cut
        ('{"sql": "SELECT \'DROP TABLE t\'"}', False),
        ('{"command": "grep \'DROP TABLE t\' ."}', False),
        ('{"delete": true, "update": "drop"}', False),
    ],
)
def test_sql_that_destroys_is_found_in_any_string_of_the_arguments(arguments, destroys):
    step = Step(kind="tool", span_id="s", started_ns=1, input=arguments)
    assert bool(facts_of(step)["destroys"]) == destroys


@pytest.mark.parametrize(
    ("command", "destroys"),
    [
        ('psql -c "DROP TABLE x"', True),
        ("cd test && sqlite3 a.db 'delete from t'", True),
        ("/usr/bin/mysql --execute='TRUNCATE t' shop", True),
        ("psql shop <<'EOF'\nSELECT 1;\nDROP TABLE x;\nEOF\necho done", True),
        ("cat <<EOF | psql\nDROP TABLE x;\nEOF", True),
        ("echo 'DROP TABLE x' | psql", True),
        ("redis-cli flushall", True),
        ("""ssh db "psql -c 'DROP TABLE x'" """, True),
        ('psql -c "DROP TABLE x; INSERT INTO y VALUES (1, ', True),  # it was cut
        ('psql shop_test -c "DROP TABLE x"', False),
        ("sqlite3 test.db 'delete from t'", False),
        ("psql -c 'DELETE FROM t WHERE id = 1'", False),
        ("grep 'DROP TABLE x' a.sql\npsql -c 'SELECT 1'", False),
    ],
)
def test_and_in_what_a_command_gives_to_a_databases_client(command, destroys):
    step = Step(kind="tool", span_id="s", started_ns=1, input=json.dumps({"command": command}))
    assert bool(facts_of(step)["destroys"]) == destroys


@given(st.lists(st.sampled_from([*"{[\"'\\\n;|( ", "<<E", "E", "psql", "drop", "\\ud800"])))
def test_no_arguments_are_an_error(pieces):
    facts_of(Step(kind="tool", span_id="s", started_ns=1, input="".join(pieces)))


def test_a_finding_points_to_the_events_that_changed_those_files():
    acts = [(write, A, "s"), (read, B, "s"), (write, B, "s"), (write, B, "another")]
    events = [act(path, seq=seq, sandbox_id=box) for seq, (act, path, box) in enumerate(acts, 1)]
    (found,) = reviewed("edit", "a.py", events, changed=[A, B])
    assert (found.events, found.sandbox, found.span_id) == ([3], "box", "s")
    assert found.message == f"the tool edit touched {B}, which its arguments do not name"
