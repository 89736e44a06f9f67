import msgspec
import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.model.rules import Check, Rule, RuleSet
from sandtrail.rules.files import check_received, default_rules, in_force
from sandtrail.rules.responses import check_responses
from tests.unit.sandtrail.rules.builders import rule_from

WHEN = 'when = { kind = "file" }\n'


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('when = { path = "a" }', "needs a kind"),
        ('when = { kind = "file.opne" }', "did you mean file.open"),
        ('when = { kind = "file", pth = "a" }', "did you mean path"),
        ('when = { kind = "file", path = "(" }', "regular expressions"),
        (WHEN + 'per = "hots"', "no fact 'hots'"),
        (WHEN + 'same = ["path", "nothing"]', "no fact 'nothing'"),
        (WHEN + "at_least = 0", "1 or more"),
        (f'{WHEN}[[rule]]\nid = "r"\nseverity = "low"\nsays = ""\n{WHEN}', "two rules"),
    ],
)
def test_a_mistake_in_a_rule_file_is_explained(tmp_path, body, words):
    with pytest.raises(SandtrailError, match=words):
        rule_from(tmp_path, body)


def test_a_given_rule_replaces_the_default_of_its_id_and_any_can_be_disabled():
    own = Rule(id="gap", severity="info", says="", when=Check("all"))
    by_id = {rule.id: rule for rule in in_force(RuleSet([own], disable=["limit-hit"]))}
    assert by_id["gap"] is own
    assert {rule.id for rule in default_rules()} - by_id.keys() == {"limit-hit"}


def test_a_response_names_a_rule_or_a_severity_but_only_a_rule_is_disabled():
    check_responses(RuleSet(kill=["high", "gap"]), "policy")
    for wrong in (RuleSet(disable=["high"]), RuleSet(pause=["gapp"])):
        with pytest.raises(SandtrailError, match="policy: no rule is called"):
            check_responses(wrong, "policy")


@pytest.mark.parametrize(
    "damage",
    [
        {"says": "{nothing}"},
        {"per": "nothing"},
        {"severity": "dire"},
        {"when": Check("equals", "port", 80)},
        {"after": Check("any", parts=(Check("matches", "path", "("),))},
    ],
)
def test_a_rule_from_the_api_is_checked_like_one_from_a_file(damage):
    for rule in default_rules():
        check_received(rule)
    with pytest.raises(SandtrailError):
        check_received(msgspec.structs.replace(rule, **damage))
