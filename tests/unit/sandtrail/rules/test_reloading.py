import pytest
from msgspec.structs import replace

from sandtrail.model.errors import SandtrailError
from sandtrail.rules.files import in_force, load_rules
from sandtrail.rules.reloading import difference, reloaded
from tests.unit.sandtrail.rules.test_sources import toml

SIGMA = "logsource: {category: process_creation}\ndetection: {a: {%s: x}, condition: a}"


@pytest.fixture
def read(tmp_path):
    def read(**texts):
        for name, text in texts.items():
            (tmp_path / f"{name}.toml").write_text(text)
        return load_rules(tmp_path / f"{name}.toml" for name in texts)

    return read


def severity(rules, name):
    return next(rule.severity for rule in in_force(rules) if rule.id == name)


def test_only_that_sources_rules_change_and_a_later_source_still_wins(read):
    before = read(first=toml("a", "b"), second=toml("c"))
    after = reloaded(before, 0, read(first=toml("b", "c", "d", severity="info")), None)
    assert difference(before, after) == "added d; changed b; removed a"
    assert severity(after, "c") == "low"
    assert difference(after, reloaded(after, 1, read(second=toml("c")), None)) == ""


@pytest.mark.parametrize("response", ["block", "ask", "pause", "kill"])
def test_a_rule_that_the_policy_responds_to_cannot_vanish(read, response):
    before = replace(read(first=toml("a", "b", "c")), disable=["c"], **{response: ["a"]})
    reloaded(before, 0, read(first=toml("a")), None)
    with pytest.raises(SandtrailError, match="no rule is called 'a'"):
        reloaded(before, 0, read(first=toml("b", "c")), None)


def test_a_caller_cannot_replace_or_disable_the_systems_rules(read):
    before = replace(read(callers=toml("own"), systems=toml("fixed")), disable=["later"])
    before.sources[1] = replace(before.sources[1], is_the_systems=True)
    for name in ("fixed", "gap"):
        with pytest.raises(SandtrailError, match=f"{name} is the system's"):
            reloaded(before, 0, read(callers=toml(name)), [])
    reloaded(before, 0, read(callers=toml("gap")), ["gap"])
    after = reloaded(before, 1, read(systems=toml("own", "later", severity="high")), [])
    assert severity(after, "own") == severity(after, "later") == "high"


def test_a_spoiled_sigma_rule_is_a_broken_edit(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.yml").write_text(SIGMA % "Image")
    before = load_rules([tmp_path])
    (tmp_path / "a.yml").write_text(SIGMA % "Imgae")
    with pytest.raises(SandtrailError, match=r"a\.yml: Sandtrail has no field Imgae"):
        reloaded(before, 0, load_rules([tmp_path]), None)
