import fnmatch

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from sigma.types import SigmaString

from sandtrail.model.errors import SandtrailError
from sandtrail.rules import sigma
from sandtrail.rules.checks import holds
from sandtrail.rules.files import load_rules
from tests.unit.sandtrail.rules.builders import connect, event, findings, loaded, run, write


def translated(folder, detection, category="process_creation", product="linux", **more):
    logsource = {"product": product, "category": category}
    document = {"title": "A {title}", "logsource": logsource, "detection": detection, **more}
    return loaded(folder, yaml.safe_dump(document), "rule.yml")


def selecting(selection):
    return {"selection": selection, "condition": "selection"}


SOUND = """logsource: {product: Linux, category: process_creation, definition: 1}
detection: {selection: {Image|endswith: /touch}, condition: selection}"""
FORK = event("process.fork", process="p2", parent="p1")


@pytest.mark.parametrize(
    ("category", "selection", "hit", "miss"),
    [
        ("process_creation", {"Image|endswith": "/NC"}, [run("nc")], [run("ncat"), run("nc", error="ENOENT")]),
        ("process_creation", {"CommandLine|contains|all": ["-e", "sh"]}, [run("nc", "sh", "-e")], [run("nc", "-e")]),
        ("process_creation", {"CommandLine|re": "^a+$"}, [run("aa")], [run("AA")]),
        ("process_creation", {"Image|cased": "/bin/nc"}, [run("nc")], [run("NC")]),
        ("process_creation", {"ParentImage": "/bin/make"}, [run("make"), FORK, run("cc", process="p2")], [run("make"), run("cc")]),
        ("process_creation", {"User": "root"}, [run("id", uid=0)], [run("id", uid=1000)]),
        ("file_event", {"TargetFilename|startswith": "/etc/"}, [write("/etc/a", True)], [write("/etc/a")]),
        ("file_delete", {"TargetFilename": "*.log"}, [event("file.delete", "/a.log")], [write("/a.log")]),
        ("network_connection", {"DestinationIp|cidr": "10.0.0.0/8", "Initiated": "true"}, [connect("10.1.1.1")], [connect("11.1.1.1")]),
        ("network_connection", {"DestinationPort": 44}, [connect("h", 44)], [connect("h", 443)]),
        ("network_connection", {"DestinationHostname": None}, [connect("h")], [connect("h", domain="a")]),
    ],
)  # fmt: skip
def test_a_selection(tmp_path, category, selection, hit, miss):
    rules = translated(tmp_path, selecting(selection), category).rules
    assert len(findings(rules, *hit)) == 1 and findings(rules, *miss) == []


def test_a_condition_and_what_the_finding_says(tmp_path):
    detection = {
        "tool_a": {"Image": "/bin/a"},
        "tool_b": {"Image": "/bin/b"},
        "filter": {"CommandLine|contains": "--help"},
        "condition": "1 of tool_* and not filter",
    }
    rules = translated(tmp_path, detection, level="informational", author="Ada").rules
    (found,) = findings(rules, run("a", "--help"), run("b", "-x"), run("c"), run("a"))
    assert (found.events, found.message, found.severity) == ([2, 4], "A title: b -x", "info")
    assert (found.rule, found.author, found.reference) == ("sigma:rule", "Ada", "rule.yml")


@pytest.mark.parametrize(
    ("selection", "source", "words"),
    [
        ({"Image": "a"}, {"product": "windows"}, "no such log as windows/process_creation"),
        ({"Hashes": "a"}, {}, "no field Hashes"),
        (["keyword"], {}, "keywords"),
        ({"ProcessId|gt": 1}, {}, "compares by"),
    ],
)
def test_a_rule_that_cannot_be_translated_is_left_out_and_named(tmp_path, selection, source, words):
    (tmp_path / "sound.yml").write_text(SOUND)
    with pytest.raises(SandtrailError, match=f"yields no rule.*{words}"):
        translated(tmp_path, selecting(selection), **source)
    result = load_rules([tmp_path])
    (why,) = result.unsupported
    assert len(result.rules) == 1 and why.startswith("rule.yml: ") and words in why


@pytest.mark.parametrize(
    "metadata",
    [
        "id: team-001", "id: 17", "date: 04.03.2025", "date: 2025-13-45", "modified: yesterday",
        "status: in review", "tags: attack.execution", "tags: [mine, 7]", "related: other",
        "related: [{id: x, type: sibling}]", "title: 2025", "title:", f"title: {'long ' * 99}",
        "author: [Ada, Bob]", "references: https://a.test", "falsepositives: none", "fields: a",
        "description: [a]", "name: ''", "taxonomy: 1", "owner: {team: red}", "1: 2",
    ],
)  # fmt: skip
def test_odd_metadata_drops_no_sound_rule(tmp_path, metadata):
    rules = loaded(tmp_path, f"{SOUND}\n{metadata}", "rule.yml").rules
    (found,) = findings(rules, run("touch"))
    assert found.message.endswith(": touch") and found.author


@pytest.mark.parametrize(
    ("level", "severity"),
    [("HIGH", "high"), ("Info", "info"), ("hihg", "high"), ("3", "medium"), ("", "medium")],
)
def test_a_level_is_read_generously(tmp_path, level, severity):
    assert loaded(tmp_path, f"{SOUND}\nLevel: {level}", "rule.yml").rules[0].severity == severity


def test_rules_with_one_id_are_all_kept(tmp_path):
    text = "\n---\n".join(f"id: x\n{SOUND}".replace("touch", name) for name in ("a", "b", "a"))
    assert [rule.id for rule in loaded(tmp_path, text, "r.yml").rules] == ["sigma:x", "sigma:x-2"]


def test_a_file_that_is_no_yaml_is_an_error(tmp_path):
    with pytest.raises(SandtrailError, match="not valid YAML"):
        loaded(tmp_path, "a: [", "rule.yml")


@given(st.text("ab.*?", max_size=6), st.text("ab.\n", max_size=6))
def test_wildcards_match_as_a_shells_do(pattern, text):
    check = sigma._comparison("path", SigmaString(pattern))
    assert holds(check, lambda name: text) == fnmatch.fnmatchcase(text, pattern)
