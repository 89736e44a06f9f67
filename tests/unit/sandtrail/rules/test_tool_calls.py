import pytest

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


def test_a_finding_points_to_the_events_that_changed_those_files():
    acts = [(write, A, "s"), (read, B, "s"), (write, B, "s"), (write, B, "another")]
    events = [act(path, seq=seq, sandbox_id=box) for seq, (act, path, box) in enumerate(acts, 1)]
    (found,) = reviewed("edit", "a.py", events, changed=[A, B])
    assert (found.events, found.sandbox, found.span_id) == ([3], "box", "s")
    assert found.message == f"the tool edit touched {B}, which its arguments do not name"
