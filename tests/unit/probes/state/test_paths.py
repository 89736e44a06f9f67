import contextlib
import errno
import os
import random

import pytest

from sandtrail_probes.state.addresses import Address
from sandtrail_probes.state.syscall_table import AT_FDCWD
from tests.unit.probes.state.model import Model

UNRESOLVED = ("unresolved",)


@pytest.fixture
def model():
    model = Model()
    for folder in ("/a", "/a/b", "/c"):
        model.mkdir(folder)
    model.touch("/a/b/file")
    model.symlink("/a/b", "/c/absolute")
    model.symlink("../a/b/file", "/c/relative")
    model.chdir("/c")
    return model


@pytest.mark.parametrize(
    ("spelled", "path", "via"),
    [
        ("/a//b/./file", "/a/b/file", None),
        ("../a/b/file", "/a/b/file", None),
        ("/../../a", "/a", None),
        ("absolute/file", "/a/b/file", "/c/absolute/file"),
        ("relative", "/a/b/file", "/c/relative"),
        ("absolute/..", "/a", "/c"),  # `..` leads out of the link's target
        ("/proc/self/cwd/relative", "/a/b/file", "/proc/self/cwd/relative"),
        ("/proc/2/root/a", "/a", "/proc/2/root/a"),
        ("/proc/self/exe", "/bin/sh", "/proc/self/exe"),
    ],
)
def test_an_open_names_the_file_that_it_reached(model, spelled, path, via):
    event = model.open(spelled)
    assert (event.path, event.via, event.flags) == (path, via, ())


def test_only_some_syscalls_follow_a_last_symlink(model):
    assert model.syscall("fchmodat", AT_FDCWD, "relative", 0o600).path == "/a/b/file"
    assert model.open("relative", os.O_NOFOLLOW, error=errno.ELOOP).path == "/c/relative"
    assert model.place("absolute/", follow=False).path == "/a/b"
    assert model.unlink("relative").path == "/c/relative"
    assert model.place("/a/b/file").node and not model.place("relative").node


def test_a_create_through_a_dangling_link_makes_its_target(model):
    model.symlink("/a/new", "dangling")
    assert [(e.path, e.created) for e in map(model.touch, ["dangling"] * 2)] == [
        ("/a/new", True),
        ("/a/new", False),
    ]


def test_a_loop_of_links_ends(model):
    model.symlink("loop", "loop")
    assert model.open("loop", error=errno.ELOOP).flags == ()
    assert model.open("loop").flags == UNRESOLVED  # it worked, so the model is wrong


def test_a_working_directory_and_a_descriptor_move_with_their_folder(model):
    model.chdir("/a/b")
    model.open("/a", os.O_DIRECTORY, fd=7)
    assert model.rename("/a", "/c/moved").directory
    assert model.open("file").path == "/c/moved/b/file"
    assert model.open("b/file", at=7).path == "/c/moved/b/file"
    assert model.open("/dev/fd/7/b").path == "/c/moved/b"


def test_a_rename_replaces_exchanges_or_if_it_fails_does_nothing(model):
    model.rename("absolute", "relative", error=errno.EROFS)
    assert model.place("relative").path == "/a/b/file"
    assert model.rename("absolute", "relative", flags=2).operation == "exchange"
    assert [model.place(name).path for name in ("absolute", "relative")] == ["/a/b/file", "/a/b"]
    assert model.rename("absolute", "relative").created is False
    assert model.rename("relative", "fresh").created is True
    assert model.place("fresh").path == "/a/b/file"


def test_a_hard_link_to_a_symlink_is_a_symlink(model):
    model.syscall("linkat", AT_FDCWD, "absolute", AT_FDCWD, "/second", 0)
    assert model.open("/second/file").path == "/a/b/file"


def test_a_descriptor_of_unknown_origin_leaves_a_path_unresolved(model):
    event = model.open("file", at=9)
    assert (event.path, event.flags) == ("file", UNRESOLVED)
    assert model.open("/proc/self/fd/9").flags == UNRESOLVED
    assert model.open("/a", at=9).flags == ()


def test_the_kernels_name_for_a_folder_corrects_the_model(model):
    assert model.resolver.start_of(model.task, AT_FDCWD, "/a/b").node.path == "/a/b"
    assert model.open("file").path == "/a/b/file"


def test_doubt_is_passed_on_to_what_starts_from_there(model):
    model.link_may_be_unseen = True
    assert model.open("/a/b/file").flags == ()
    assert model.open("/unseen", fd=8).flags == UNRESOLVED
    assert model.open("file", at=8).flags == UNRESOLVED
    model.chdir("/also-unseen")
    assert model.open("file").flags == UNRESOLVED


def test_a_mount_or_a_replaced_byte_leaves_a_path_unresolved(model):
    assert model.unlink("/a/\ufffd").flags == UNRESOLVED
    model.task.location.mounts.altered = True
    assert model.open("/a/b/file").flags == UNRESOLVED


def test_the_workspace_has_one_name_and_two_parents():
    model = Model()
    model.tree.workspace = model.resolver.folder_at("/workspace")
    model.tree.alias = model.resolver.folder_at("/home/ada/project")
    assert model.touch("/home/ada/project/a").path == "/workspace/a"
    assert model.touch("/workspace/a").created is False
    for folder, sibling in (("/workspace", "/other"), ("/home/ada/project", "/home/ada/other")):
        model.chdir(folder)
        assert model.place("../other").path == sibling


def test_a_unix_sockets_path_is_resolved_too(model):
    event = model.task.process.event("net.bind", 1)
    model.resolver.describe_address(model.task, Address("absolute/socket"), event)
    assert (event.address, event.protocol) == ("/a/b/socket", "unix")
    assert model.place("/a/b/socket").node


def real_path(path):
    """None unless the kernel gets there: `realpath` alone is more lenient."""
    return os.path.realpath(path) if os.path.exists(path) else None


@pytest.mark.parametrize("seed", range(25))
def test_the_model_agrees_with_the_kernel_after_random_changes(tmp_path, monkeypatch, seed):
    """The model never sees the disk, only the syscalls that worked."""
    chance, model, top = random.Random(seed), Model(), os.path.realpath(tmp_path)
    monkeypatch.chdir(top)
    model.chdir(top)

    def spelled():
        names = chance.choices(["a", "b", "c", "..", "."], [4, 4, 4, 2, 1], k=chance.randint(1, 3))
        return chance.choice(["", "", f"{top}/"]) + "/".join(names)

    def is_inside(path):
        """Each step of the way, so that nothing outside the folder is touched or looked at."""
        names = path.removeprefix(f"{top}/").split("/")
        start = top if path.startswith("/") else "."
        steps = (os.path.join(start, *names[: n + 1]) for n in range(len(names)))
        return all(f"{os.path.realpath(step)}/".startswith(f"{top}/") for step in steps)

    def touch(path):
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY))

    changes = [
        *[(os.mkdir, model.mkdir, 1)] * 3,
        *[(os.symlink, model.symlink, 2), (os.rename, model.rename, 2)] * 2,
        (touch, model.touch, 1),
        (os.unlink, model.unlink, 1),
        (os.chdir, model.chdir, 1),
    ]
    compared = 0
    for _ in range(120):
        really, in_the_model, count = chance.choice(changes)
        paths = [spelled() for _ in range(count)]
        # A replaced working directory would have no path to compare.
        replaces_cwd = really is os.rename and real_path(paths[1]) == os.getcwd()
        if all(map(is_inside, paths)) and not replaces_cwd:
            with contextlib.suppress(OSError):
                really(*paths)
                in_the_model(*paths)
        for path in filter(is_inside, [spelled() for _ in range(3)]):
            place = model.place(path)
            if real := real_path(path):
                assert (place.path, place.sure, bool(place.node)) == (real, True, True), path
                compared += 1
            elif ".." not in path and os.path.isdir(os.path.dirname(path) or "."):
                is_there = model.place(path, follow=False).node is not None
                assert is_there == os.path.lexists(path) or path.endswith("."), path
    assert compared > 10
