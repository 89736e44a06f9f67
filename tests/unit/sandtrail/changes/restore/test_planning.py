"""Restores in a real folder, from changes that are logged here as the guard would log them."""

import contextlib
import hashlib
import io
import itertools
import os
import sqlite3

import msgspec
import pytest

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.changes.restore.applying import Applier
from sandtrail.changes.restore.draft_tree import DraftTree
from sandtrail.changes.restore.planning import plan
from sandtrail.model.changes import Change, Version
from sandtrail.model.errors import SandtrailError

TEXT = "one\ntwo\nthree\n"


class Workspace:
    def __init__(self, root):
        self.root, self.saved, self.changes, self._clock = root, {}, [], itertools.count(1)

    def write(self, name, text):
        """With a time of its own, as the disk's clock is too coarse to tell edits apart."""
        (path := self.root / name).write_text(text)
        os.utime(path, ns=(next(self._clock),) * 2)

    @contextlib.contextmanager
    def sandbox_changes(self, *names, **fields):
        before = [self._version(name) for name in names]
        yield
        for name, old in zip(names, before, strict=True):
            change = Change(
                path=name, before=old, after=self._version(name), number=len(self.changes) + 1,
                time_ns=next(self._clock), calls=["call"], **fields,
            )  # fmt: skip
            self.changes.append((self.place(name), change))

    def sandbox_writes(self, name, text, **fields):
        with self.sandbox_changes(name, **fields):
            self.write(name, text)

    def place(self, name):
        return Place(str(self.root), name.encode())

    def _version(self, name):
        if not os.path.lexists(path := self.root / name):
            return None
        if not (version := Version.of(path.lstat())).has_content:
            return version
        content = os.readlink(bytes(path)) if path.is_symlink() else path.read_bytes()
        self.saved[digest := hashlib.sha256(content).hexdigest()] = content
        return msgspec.structs.replace(version, digest=digest)

    def plan(self, only=None, force=False, keep_new=False):
        self.tree = DraftTree(
            HostTree(), lambda d: io.BytesIO(self.saved[d]) if d in self.saved else None
        )
        only = only and {self.place(only)}
        return plan(self.tree, self.changes, [], only, force=force, keep_new=keep_new)

    def restore(self, **options):
        """Returns why each path was left."""
        steps = self.plan(**options)
        (applier := Applier(self.tree, keeps_times=True)).apply(steps)
        return {
            place.name.decode(): why for place, why in (self.tree.left | applier.failed).items()
        }

    def files(self):
        paths = sorted(self.root.rglob("*"))
        return {str(p.relative_to(self.root)): None if p.is_dir() else p.read_text() for p in paths}


@pytest.fixture
def w(workspace):
    made = Workspace(workspace)
    made.write("a", TEXT)
    return made


def test_a_plan_writes_nothing_and_puts_folders_before_their_files(w):
    (w.root / "old").mkdir()
    w.write("old/b", "b")
    with w.sandbox_changes("old/b", "old"):
        (w.root / "old/b").unlink()
        (w.root / "old").rmdir()
    w.sandbox_writes("new", "new")
    steps = [(step.place.path, step.wanted is not None) for step in w.plan()]
    assert steps == [(b"new", False), (b"old", True), (b"old/b", True)]
    assert w.files() == {"a": TEXT, "new": "new"}
    assert w.restore() == {} and w.files() == {"a": TEXT, "old": None, "old/b": "b"}
    assert w.plan() == []


def test_a_file_that_was_changed_back_needs_no_step(w):
    for text in ("other", TEXT):
        w.sandbox_writes("a", text)
    assert w.plan() == []


def test_a_move_is_moved_back_with_its_mode(w):
    before = (w.root / "a").stat()
    with w.sandbox_changes("a", "b"):
        (w.root / "a").rename(w.root / "b")
    with w.sandbox_changes("b", keeps_content=True):
        (w.root / "b").chmod(0o711)
    assert w.restore() == {} and w.files() == {"a": TEXT}
    assert (w.root / "a").stat()[:2] == before[:2]  # the mode and the inode


def test_edits_from_outside_are_kept_whether_they_came_between_or_after(w):
    w.sandbox_writes("a", "ONE\ntwo\nthree\n")
    w.write("a", "ONE\ntwo\nbetween\n")
    w.sandbox_writes("a", "ONE\nTWO\nbetween\n")
    w.write("a", "ONE\nTWO\nbetween\nafter\n")
    assert w.restore() == {} and w.files() == {"a": "one\ntwo\nbetween\nafter\n"}


def test_a_conflicting_edit_is_left_unless_it_is_forced(w):
    w.sandbox_writes("a", "sandbox\n")
    w.write("a", "user\n")
    assert "the edits do not merge" in w.restore()["a"] and w.files() == {"a": "user\n"}
    assert w.restore(force=True) == {} and w.files() == {"a": TEXT}


def test_a_new_file_that_the_user_has_edited_stays(w):
    w.sandbox_writes("new", "sandbox\n")
    w.write("new", "sandbox\nuser\n")
    assert "edited since" in w.restore()["new"] and w.files()["new"] == "sandbox\nuser\n"


def test_a_new_folder_stays_for_a_file_that_the_user_put_there(w):
    with w.sandbox_changes("new"):
        (w.root / "new").mkdir()
    w.sandbox_writes("new/sandbox", "")
    w.write("new/user", "")
    assert w.restore() == {} and w.files() == {"a": TEXT, "new": None, "new/user": ""}
    assert w.tree.kept == {w.place("new"): "it holds files that stay"}


@pytest.mark.parametrize(
    ("options", "files"),
    [({"keep_new": True}, {"a": TEXT, "new": "new"}), ({"only": "new"}, {"a": "changed"})],
)
def test_a_restore_can_be_narrowed(w, options, files):
    w.sandbox_writes("a", "changed")
    w.sandbox_writes("new", "new")
    assert w.restore(**options) == {} and w.files() == files


def test_a_doubtful_change_is_left(w):
    w.sandbox_writes("a", "changed", doubt="somebody else had it open")
    assert w.restore()["a"].startswith("somebody else") and w.files() == {"a": "changed"}


def test_a_file_whose_saved_content_is_gone_is_left_even_by_force(w):
    w.sandbox_writes("a", "changed")
    w.saved.clear()
    assert w.restore(force=True) == {"a": "its saved content is gone"}
    assert w.files() == {"a": "changed"}


def test_a_file_that_is_saved_between_the_plan_and_its_use_is_left(w):
    w.sandbox_writes("a", "changed")
    steps = w.plan()
    w.write("a", "just saved")
    (applier := Applier(w.tree, keeps_times=True)).apply(steps)
    assert list(applier.failed) == [w.place("a")] and w.files() == {"a": "just saved"}


def test_nothing_is_written_through_a_symlink_in_a_folders_place(w, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (w.root / "folder").mkdir()
    w.write("folder/b", "b")
    with w.sandbox_changes("folder/b"):
        (w.root / "folder/b").unlink()
    (w.root / "folder").rmdir()
    (w.root / "folder").symlink_to(outside)
    assert "where its folder was" in w.restore(force=True)["b"] and not any(outside.iterdir())


def test_a_record_that_names_a_path_outside_is_refused(w):
    w.changes.append((w.place("../a"), Change(path="../a", before=w._version("a"), number=1)))
    with pytest.raises(SandtrailError, match="outside"):
        w.plan()


def test_a_database_with_a_newer_log_goes_back_only_by_force_and_then_without_it(w):
    def execute(sql):
        with contextlib.closing(sqlite3.connect(w.root / "db")) as database:
            database.executescript(f"PRAGMA synchronous = OFF; {sql}")
        os.utime(w.root / "db", ns=(len(sql),) * 2)

    execute("CREATE TABLE t (a)")
    before = (w.root / "db").read_bytes()
    with w.sandbox_changes("db"):
        execute("DROP TABLE t")
    w.write("db-wal", "written later")
    assert "has been written since" in w.restore()["db"]
    assert w.restore(force=True) == {}
    assert (w.root / "db").read_bytes() == before and not (w.root / "db-wal").exists()


def test_a_repository_that_has_moved_on_keeps_its_other_files_too(w):
    for folder in ("refs/heads", "objects/ab"):
        (w.root / ".git" / folder).mkdir(parents=True)
    for name in ("HEAD", "refs/heads/main", "logs"):
        w.write(f".git/{name}", "first\n")
    for name in ("objects/ab/cd", "refs/heads/main", "logs"):
        w.sandbox_writes(f".git/{name}", "second\n")
    w.sandbox_writes("a", "changed")
    w.write(".git/refs/heads/main", "third\n")
    expected = w.files() | {"a": TEXT}
    assert w.restore().keys() == {"cd", "main", "logs"} and w.files() == expected
