import random

import pytest

from sandtrail.model.findings import Finding
from sandtrail.model.rules import RuleSet
from sandtrail.rules import engine
from sandtrail.rules.checks import holds
from sandtrail.rules.facts import FACTS, History
from tests.unit.sandtrail.rules.builders import (
    SANDBOX,
    connect,
    engine_after,
    event,
    findings,
    read,
    rule_from,
    run,
    write,
)

READS = 'when = { kind = "file.open", access = "read" }\n'


def test_a_finding_names_its_cause_and_its_events(tmp_path):
    rules = rule_from(tmp_path, READS, says="{program} read {path} on {port}")
    cause = {"trace_id": "t", "span_id": "s"}
    (found,) = findings(rules, write("/a", **cause), read("/b", **cause), read("/c", **cause))
    assert (found.message, found.count, found.events) == ("tool read /b on (unknown)", 2, [2, 3])
    assert (found.sandbox, found.call, found.trace_id, found.span_id) == ("box", "c1", "t", "s")


@pytest.mark.parametrize(
    ("more", "events"),
    [("", [3]), (', failed = "any"', [1, 2, 3]), (", failed = true", [1, 2]), (', error = "EROFS"', [2])],
)  # fmt: skip
def test_a_rule_is_about_successes_unless_it_says_otherwise(tmp_path, more, events):
    rules = rule_from(tmp_path, f'when = {{ kind = "file"{more} }}')
    (found,) = findings(rules, *(write("/a", error=e) for e in ("ENOENT", "EROFS", None)))
    assert found.events == events


def test_any_when_is_enough_and_any_unless_excuses(tmp_path):
    rules = rule_from(
        tmp_path,
        'when = [{ kind = "net", port = [22, 23] }, { kind = "file", path = ["^/a", "^/b"] }]\n'
        'unless = [{ path = "ok$" }, { program = "git", port = 22 }]',
    )
    events = [connect("h", 22), connect("h", 80), read("/b"), read("/b/ok"), read("/c")]
    events += [connect("h", port, exe="/bin/git") for port in (22, 23)]
    assert findings(rules, *events)[0].events == [1, 3, 7]


def test_findings_are_separate_for_each_call_span_and_value_of_per(tmp_path):
    rules = rule_from(tmp_path, READS + 'per = "path"')
    events = [read("/a"), read("/b"), read("/a"), read("/a", call="c2"), read("/a", span_id="s")]
    found = findings(rules, *events)
    assert [finding.events for finding in found] == [[1, 3], [2], [4], [5]]
    assert len({finding.id for finding in found}) == 4
    assert findings(rules, *events[1:])[0].id == found[1].id  # so that a rescan finds the same


def test_at_least_raises_once_and_later_matches_update_the_finding(tmp_path):
    running = engine_after(rule_from(tmp_path, READS + "at_least = 3"), [read("/a"), read("/a")])
    assert running.new == running.take_changed() == []
    for count in (3, 4):
        running.see(read("/a"))
        assert [finding.count for finding in running.take_changed()] == [count]
    assert len(running.new) == 1 and running.take_changed() == []


def test_after_needs_an_earlier_event_and_quotes_it(tmp_path):
    body = 'after = { kind = "file.open" }\nwhen = { kind = "net" }'
    rules = rule_from(tmp_path, body, says="{host} after {earlier.path}")
    assert findings(rules, connect("h"), read("/a")) == []
    (found,) = findings(rules, read("/a"), read("/b"), connect("h", call="c2"))
    assert (found.message, found.events, found.call) == ("h after /b", [2, 3], "c2")


def test_an_event_is_not_earlier_than_itself(tmp_path):
    rules = rule_from(tmp_path, READS + READS.replace("when", "after"))
    assert findings(rules, read("/a")) == []
    assert findings(rules, read("/a"), read("/a"))[0].events == [1, 2]


def test_same_joins_the_two_events_by_a_fact_of_each(tmp_path):
    body = 'after = { kind = "file" }\nwhen = { kind = "process.exec" }\nsame = ["written", "runs"]'
    events = [write("/a"), write("/b"), read("/c"), run("/c"), run("sh", "/a")]
    assert [found.events for found in findings(rule_from(tmp_path, body), *events)] == [[1, 5]]


def test_of_an_agents_housekeeping_only_the_programs_are_judged(tmp_path):
    rules = rule_from(tmp_path, 'when = { kind = ["file", "process"] }')
    assert findings(rules, read("/a", routine=True), run("git", routine=True))[0].events == [2]


def test_a_flood_folds_into_one_last_finding_of_bounded_size(tmp_path):
    events = (read(f"/{n}") for n in range(engine.MAX_FINDINGS + 500))
    *separate, rest = findings(rule_from(tmp_path, READS + 'per = "path"'), *events)
    assert (len(separate), rest.count) == (engine.MAX_FINDINGS, 500)
    assert len(rest.events) == engine.MAX_EVENTS


def test_a_long_list_is_quoted_in_part(tmp_path):
    rules = rule_from(tmp_path, 'when = { kind = "process" }', says="{argv}")
    assert findings(rules, run(*"abcde"))[0].message == "a, b, c and 2 more"


@pytest.mark.parametrize(
    "when",
    [
        'kind = "file", credential = true, reads = true',
        'kind = "file", written = "a$", program = "cp"',
        'kind = "file.open", path = "env", was_there = true',
        'kind = "file", failed = "any", destroyed = true',
        'kind = "file.open", exe = "cat", uid = 0',
    ],
)
def test_the_engines_caches_change_no_result(tmp_path, monkeypatch, when):
    monkeypatch.setattr("sandtrail.rules.candidates._MAX_CACHED", 20)
    monkeypatch.setattr(engine, "MAX_EVENTS", 10**6)
    (rule,), pick = rule_from(tmp_path, f"when = {{ {when} }}"), random.Random(when).choice
    events = [
        pick([read, write, lambda p, **f: write(p, True, **f), lambda p, **f: event("file.delete", p, **f)])(
            f"/{pick(range(15))}/{pick(['a', '.env', '.ssh/a'])}", exe=pick(["/cp", "/cat"]),
            uid=pick([0, 1]), error=pick([None, None, "EACCES"]), directory=pick([None, None, True]),
        )
        for _ in range(600)
    ]  # fmt: skip
    (found,) = findings([rule], *events)
    history, plainly = History(SANDBOX), []
    for each in events:
        if holds(rule.when, lambda name, each=each: FACTS[name](each, history)):
            plainly.append(each.seq)
        history.after(each)
    assert found.events == plainly


@pytest.mark.parametrize(
    ("given", "response"),
    [
        ({}, None),
        ({"pause": ["r"]}, "pause"),
        ({"pause": ["low"]}, "pause"),
        ({"pause": ["high"], "kill": ["critical", "other"]}, "pause"),
        ({"pause": ["r"], "kill": ["high"]}, "kill"),
        ({"kill": ["critical"]}, None),
    ],
)
def test_a_response_is_triggered_by_id_or_from_a_severity_on(given, response):
    finding = Finding(
        id="", rule="r", severity="high", message="", time_ns=0, sandbox="", sandbox_id=""
    )
    assert RuleSet(**given).response_to(finding) == response


@pytest.mark.parametrize(
    ("events", "path"),
    [
        ([write("/w/a/x"), write("/w/a/x")], "/w/a/x"),
        ([write("/w/a/x"), write("/w/a/b/y"), write("/w/a/z")], "/w/a"),
        ([write("/w/a/x"), write("/w/a/y"), write("/w/ab/x")], "/w"),
        ([*(write(f"/w/a/{n}") for n in range(150)), write("/etc/x")], "/"),
        ([write("/w/a/x"), event("file.rename", path="/w/a/x", target="/w/b")], "/w"),
        ([write("/w/a/x", flags=("unresolved",)), write("/w/a/x")], None),
        ([write("/w/a/x"), event("file.delete"), write("/w/a/x")], None),
    ],
)
def test_a_findings_path_has_all_its_matches(tmp_path, events, path):
    (found,) = findings(rule_from(tmp_path, 'when = { kind = "file" }'), *events)
    assert found.path == path
