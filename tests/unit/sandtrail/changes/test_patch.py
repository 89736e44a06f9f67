import stat

import pytest

from sandtrail.changes.patch import Patcher
from sandtrail.changes.stat import FileStat, stats_of
from sandtrail.model.changes import Change, NetChange, Version
from sandtrail.record.redaction import Redactor

WORDS = "table customers dropped, 1,206 rows"


def patch_of(*files, with_binaries, **fields):
    def version(content):
        return content and Version(stat.S_IFREG | 0o644, len(content), content.hex())

    changes = [
        NetChange(Change(path=path, before=version(old), after=version(new), **fields))
        for path, old, new in files
    ]
    patcher = Patcher(
        bytes.fromhex, Redactor(b"key"), lambda _: ["call 1 (a; b)"], with_binaries=with_binaries
    )
    return b"".join(patcher.parts(changes))


@pytest.mark.parametrize("mount", [None, "/data"])
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"\0old", b"\0newer", "changed, 4 B → 6 B"),
        (b"\0old", b"text", "changed, 4 B → 4 B"),
        (b"\0old", None, "deleted, 4 B"),
        (None, b"\x89PNG\x01", "created, 5 B"),
    ],
)
def test_a_viewer_gets_only_words_for_a_binary_file(old, new, words, mount):
    options = {"details": [WORDS], "mount": mount}
    shown = patch_of(("db", old, new), with_binaries=False, **options).decode()
    assert shown.endswith(f"db: in call 1 (a; b); {WORDS}; binary file {words}\n")
    assert shown.count("\n") == 1
    assert b"diff --git" in patch_of(("db", old, new), with_binaries=True, **options)


def test_a_viewer_gets_text_in_any_encoding():
    assert b"+caf\xe9\n" in patch_of(("menu", b"tea\n", b"caf\xe9\n"), with_binaries=False)


def test_a_tables_name_cannot_add_a_line_to_the_patch():
    details = ["table a\ndiff --git a/x b/x dropped"] * 20
    shown = patch_of(("db", b"\0", b"\0\0"), with_binaries=False, details=details)
    assert shown.count(b"\n") == 1 and b"and 8 more changes to its content" in shown


@pytest.mark.parametrize("mount", [None, "/data"])
def test_stat(mount):
    files = [("a", b"-- a\n# b\n", b"++ c\n# b\nd"), ("db", b"\0", b"\0\1"), ("z", None, b"1\n")]
    patch = patch_of(*files, with_binaries=True, details=[WORDS], mount=mount)
    folder, remark = f"{mount}/" * bool(mount), f"in call 1; {WORDS}"
    assert list(stats_of(patch + b"# left out: 2 files\n")) == [
        FileStat(f"{folder}a", remark, 2, 1),
        FileStat(f"{folder}db", remark, is_binary=True),
        FileStat(f"{folder}z", remark, 1, 0),
        FileStat(None, "left out: 2 files"),
    ]
