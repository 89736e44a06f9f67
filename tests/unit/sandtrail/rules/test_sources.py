"""Named rule files and folders: what they must yield, and who could change them."""

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.rules.files import load_rules
from sandtrail.rules.sources import by_source, folder_that_controls, stamp_of

WINDOWS = "logsource: {product: windows}\ndetection: {a: {Image: x}, condition: a}"


def toml(*names, severity="low", kind="file"):
    rule = '[[rule]]\nid = "{}"\nseverity = "{}"\nsays = "found"\nwhen = {{ kind = "{}" }}\n'
    return "".join(rule.format(name, severity, kind) for name in names)


@pytest.mark.parametrize(
    ("name", "text", "named", "words"),
    [
        ("r.yml", "", "r.yml", "r.yml: it is empty"),
        ("r.yml", "# to do\n", "", "r.yml: it is empty"),
        ("r.toml", "", "r.toml", "has no rule"),
        ("r.yml", WINDOWS, "r.yml", "no such log as windows"),
        ("r.yml", WINDOWS, "", "no such log as windows"),
        ("r.tml", toml("a"), "", "it has only r.tml"),
        ("r.toml", toml("a"), "s.toml", "No such file"),
        (None, None, "", "the folder is empty"),
    ],
)
def test_a_named_path_without_a_rule_is_an_error_even_beside_a_good_one(
    tmp_path, name, text, named, words
):
    (tmp_path / "good.toml").write_text(toml("good"))
    (folder := tmp_path / "rules").mkdir()
    if name:
        (folder / name).write_text(text)
    with pytest.raises(SandtrailError, match=words) as raised:
        load_rules([tmp_path / "good.toml", folder / named])
    assert str(folder / named) in str(raised.value)


def test_the_homes_folder_may_be_missing_or_empty_but_no_broken_link(tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "r.toml").write_text(toml("a", "b"))
    for usual in (tmp_path / "missing", tmp_path / "empty"):
        parts = by_source(load_rules([tmp_path / "r.toml"], usual=usual))
        assert [(s and s.path, len(rules)) for s, rules in parts] == [
            (None, 0), (str(usual), 0), (str(tmp_path / "r.toml"), 2),
        ]  # fmt: skip
    (tmp_path / "link").symlink_to("nowhere")
    with pytest.raises(SandtrailError, match="link: No such file"):
        load_rules([], usual=tmp_path / "link")


def test_a_stamp_follows_the_rule_files_alone(tmp_path):
    folder, stamps = tmp_path / "rules", []
    for change in (
        lambda: (folder / "deep").mkdir(parents=True),
        lambda: (folder / "deep/a.toml").write_text("1"),
        lambda: (folder / "deep/a.toml").write_text("12"),
        lambda: (folder / "deep/a.toml").rename(folder / "b.YML"),
    ):
        change()
        stamps.append(stamp_of(folder))
    assert stamps[0] == stamp_of(tmp_path / "missing") == "" and len(set(stamps)) == 4
    (folder / "notes.txt").touch()
    (folder / ".#b.toml").symlink_to("an editor's lock")
    assert stamp_of(folder) == stamps[-1]


@pytest.mark.parametrize(
    ("source", "is_controlled"),
    [
        ("work/r.toml", True), ("work", True), (".", True), ("into/r.toml", True),
        ("work/out/r.toml", True), ("through/r.toml", True), ("linking", True),
        ("safe", False), ("safe/r.toml", False), ("workshop", False), ("loop", False),
    ],
)  # fmt: skip
def test_a_writable_folder_controls_a_source_by_any_link_on_the_way(
    tmp_path, source, is_controlled
):
    for name in ("work", "safe", "linking", "workshop"):
        (tmp_path / name).mkdir()
    (tmp_path / "safe/r.toml").touch()
    links = {"into": "work", "work/out": "../safe", "through": "work/out", "loop": "loop"}
    for name, text in (links | {"linking/r.toml": "../through/r.toml"}).items():
        (tmp_path / name).symlink_to(text)
    found = folder_that_controls(tmp_path / source, [str(tmp_path / "work")])
    assert found == (str(tmp_path / "work") if is_controlled else None)
