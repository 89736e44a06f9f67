import pytest

from sandtrail.model.account import Effects
from sandtrail.summary.file_changes import FileChanges
from tests.unit.sandtrail.summary.builders import create, event, write


def delete(path, **fields):
    return event("file.delete", path, **fields)


def move(old, new, created=True, **fields):
    return event("file.rename", old, target=new, created=created, **fields)


def replayed(events):
    changes = FileChanges()
    for each in events:
        changes.add(each)
    return changes


CASES = {
    "created, then written": ([create("/a"), write("/a")], {"created": ["/a"]}),
    "came and went": ([create("/a"), delete("/a")], {"temporary": ["/a"]}),
    "written, then deleted": ([write("/a"), delete("/a")], {"deleted": ["/a"]}),
    "deleted and made again": ([delete("/a"), create("/a")], {"changed": ["/a"]}),
    "replaced by an editor": ([create("/t"), move("/t", "/a", False)], {"changed": ["/a"]}),
    "a file became a folder": (
        [delete("/a"), event("file.mkdir", "/a")], {"deleted": ["/a"], "created": ["/a/"]}
    ),
    "moved twice": ([move("/a", "/b"), move("/b", "/c")], {"renamed": [("/a", "/c")]}),
    "moved back": ([move("/a", "/b"), move("/b", "/a")], {}),
    "moved over another": (
        [move("/a", "/b", False)], {"renamed": [("/a", "/b")], "deleted": ["/b"]}
    ),
    "exchanged": (
        [move("/a", "/b", False, operation="exchange")], {"renamed": [("/a", "/b"), ("/b", "/a")]}
    ),
    "deleted from a moved folder": (
        [move("/d", "/e", directory=True), delete("/e/a")],
        {"renamed": [("/d/", "/e/")], "deleted": ["/d/a"]},
    ),
    "written through a hard link": (
        [event("file.link", "/l", target="/a"), write("/l"), delete("/l")],
        {"changed": ["/a"], "temporary": ["/l"]},
    ),
    "truncated after its deletion": (
        [delete("/a"), event("file.truncate", "/a")], {"deleted": ["/a"]}
    ),
    "a device": ([write("/dev/null")], {}),
    "a cache": ([create("/__pycache__/a.pyc")], {"caches": ["/__pycache__/a.pyc"]}),
    "lent places": (
        [create("/c/x", lent=True), create("/v/bin/x", lent=True)],
        {"caches": ["/c/x"], "created": ["/v/bin/x"]},
    ),
    "an unresolved name": ([write("a")], {"changed": ["/(unresolved)/a"]}),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_net_result(case):
    events, expected = CASES[case]
    replayed(events).summarise(effects := Effects())
    names = ("created", "changed", "deleted", "temporary", "caches")
    found = {name: getattr(effects, name) for name in names}
    found["renamed"] = [(rename.old, rename.new) for rename in effects.renamed]
    assert {name: paths for name, paths in found.items() if paths} == expected


def test_original_names_follow_renames_and_links():
    link = event("file.link", "/l", target="/e/a")
    changes = replayed([move("/d", "/e", directory=True), link, create("/e/new")])
    assert [changes.original_name(p) for p in ("/e/a", "/l", "/e/new")] == ["/d/a", "/d/a", None]
