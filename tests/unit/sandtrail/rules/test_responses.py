import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.model.rules import RuleSet
from sandtrail.rules.files import default_rules
from sandtrail.rules.responses import before, check_responses, holds_files
from tests.unit.sandtrail.rules.builders import engine_after, event

RULES = {rule.id: rule for rule in default_rules()}


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("shell-on-socket", "seen only afterwards"),
        ("credential-read", "--hide"),
        ("data-dropped", "--read-only"),
        ("read-only-tool-wrote", "when it has ended"),
        ("database-socket", "the gateway holds only"),
        ("gap", "has happened already"),
    ],
)
def test_a_rule_that_cannot_act_beforehand_is_refused_with_the_reason(name, why):
    check_responses(RuleSet(kill=[name], block=["low"]), "policy")
    for rules in (RuleSet(block=[name]), RuleSet(ask=[name])):
        with pytest.raises(SandtrailError, match=why):
            check_responses(rules, "policy")


def test_a_microvm_stops_statements_but_no_change_to_a_file():
    check_responses(RuleSet(block=["destructive-sql"]), "policy", works_on_copies=True)
    with pytest.raises(SandtrailError, match="microVM"):
        check_responses(RuleSet(block=["database-destroyed"]), "policy", works_on_copies=True)


def test_the_guard_asks_only_for_rules_about_files():
    rules = RuleSet(block=["destructive-sql", "ci-file-written"], kill=["medium"])
    assert [name for name, rule in RULES.items() if holds_files(rules, rule)] == ["ci-file-written"]


@pytest.mark.parametrize(
    ("rules", "fields", "response"),
    [
        (RuleSet(), {"leaks": ("plain",)}, None),
        (RuleSet(), {"leaks": ("encoded",)}, "block"),
        (RuleSet(), {"leaks": ("file",), "operation": "model"}, None),
        (RuleSet(ask=["high"]), {"leaks": ("file",)}, "ask"),
        (RuleSet(ask=["high"], block=["secret-sent"]), {"leaks": ("plain",)}, "block"),
        (RuleSet(kill=["medium"]), {"leaks": ("plain",)}, "block"),
        (RuleSet(ask=["low"]), {"leaks": ("plain",), "verdict": "refused"}, None),
    ],
)
def test_what_comes_before_a_secret_leaves(rules, fields, response):
    assert before(rules, RULES["secret-sent"], event("net.http", **fields)) == response


def test_what_was_stopped_and_what_happened_are_separate_findings():
    stopped = event("file.delete", "/w/a.db", error="EACCES", verdict="blocked")
    engine = engine_after(default_rules(), [stopped, event("file.delete", "/w/a.db")])
    assert [(finding.response, finding.message) for finding in engine.new] == [
        ("block", "tool was stopped as it tried to delete /w/a.db"),
        (None, "tool deleted or overwrote the database /w/a.db"),
    ]


@pytest.mark.parametrize("response", ["block", "ask"])
def test_tls_does_not_get_around_the_rule_for_statements(response):
    unread, rule = event("net.sql", operation="unread"), RULES["database-unread"]
    assert before(RuleSet(**{response: ["destructive-sql"]}), rule, unread) == response
    assert before(RuleSet(**{response: ["critical"]}), rule, unread) is None
