from msgspec.structs import replace

from sandtrail.rules.files import default_rules, load_rules
from sandtrail.rules.tool_rules import decoded, encoded
from tests.unit.sandtrail.rules.builders import loaded
from tests.unit.sandtrail.rules.test_sources import toml


def ids(rules):
    return {rule.id for rule in rules}


def test_a_record_carries_only_how_its_tool_rules_differ(tmp_path):
    assert encoded(replace(loaded(tmp_path, toml("a")), disable=["gap"]), is_a_local_users=False) is None  # fmt: skip
    given = loaded(tmp_path, toml("a", "b", kind="tool") + toml("read-only-tool-wrote"))
    given.disable = ["b", "unnamed-files"]
    usual = ids(decoded(None).over(default_rules()))
    own = ids(
        decoded(encoded(given, is_a_local_users=False)).over([*default_rules(), *given.rules])
    )
    assert (own - usual, usual - own) == ({"a"}, {"unnamed-files", "read-only-tool-wrote"})


def test_the_daemon_runs_no_pattern_of_a_local_users(tmp_path):
    for name in ("users", "systems"):
        (tmp_path / f"{name}.toml").write_text(toml(name, kind="tool"))
    given = load_rules([tmp_path / "users.toml", tmp_path / "systems.toml"])
    given.sources[1] = replace(given.sources[1], is_the_systems=True)
    carried = decoded(encoded(given, is_a_local_users=True))
    assert (ids(carried.over([])), ids(carried.local_users)) == ({"systems"}, {"users"})
