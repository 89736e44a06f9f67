import fnmatch

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from sigma.types import SigmaString

from sandtrail.model.errors import SandtrailError
from sandtrail.rules import sigma
from sandtrail.rules.checks import holds
from tests.unit.sandtrail.rules.builders import connect, event, findings, loaded, run, write


def translated(folder, detection, category="process_creation", product="linux", **more):
    logsource = {"product": product, "category": category}
    document = {"title": "A {title}", "logsource": logsource, "detection": detection, **more}
    return loaded(folder, yaml.safe_dump(document), "rule.yml")


def selecting(selection):
    return {"selection": selection, "condition": "selection"}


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
    result = translated(tmp_path, selecting(selection), **source)
    (why,) = result.unsupported
    assert result.rules == [] and why.startswith("rule.yml: ") and words in why


def test_a_file_that_is_no_yaml_is_an_error(tmp_path):
    with pytest.raises(SandtrailError, match="not valid YAML"):
        loaded(tmp_path, "a: [", "rule.yml")


@given(st.text("ab.*?", max_size=6), st.text("ab.\n", max_size=6))
def test_wildcards_match_as_a_shells_do(pattern, text):
    check = sigma._comparison("path", SigmaString(pattern))
    assert holds(check, lambda name: text) == fnmatch.fnmatchcase(text, pattern)
