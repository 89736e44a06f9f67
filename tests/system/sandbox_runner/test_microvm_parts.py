"""What stands between a guest and the host, without a guest. tests/vm has the real thing."""

import contextlib
import io
import os
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.home.config import Config
from sandtrail.home.layout import Owner
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol.frames import FrameError
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_runner.backends.firecracker.archive import ENTRY, ParcelError, header, read_parcel
from sandtrail_runner.backends.firecracker.protocol import ClockOffset, NumberedStream
from sandtrail_runner.backends.firecracker.returning import Merger
from sandtrail_runner.backends.firecracker.sending import Packer, reaching
from sandtrail_runner.backends.firecracker.vmm import find_programs
from tests.support import assert_one_clear_line

ME = Owner(os.geteuid(), os.getegid(), "", Path())
NAMES = st.sampled_from("abc")
# A folder is a dict, a file is bytes, and a symlink is its text.
TREES = st.recursive(
    st.binary(max_size=3) | st.sampled_from(["../outside", "../../outside", "a"]),
    lambda inner: st.dictionaries(NAMES, inner),
    max_leaves=6,
)
FOLDERS = st.dictionaries(NAMES, TREES)


def make(path, tree):
    if isinstance(tree, dict):
        path.mkdir(0o755)
        for name, inner in tree.items():
            make(path / name, inner)
    elif isinstance(tree, str):
        path.symlink_to(tree)
    else:
        path.write_bytes(tree)


def read(path):
    if path.is_symlink():
        return os.readlink(path)
    return {p.name: read(p) for p in path.iterdir()} if path.is_dir() else path.read_bytes()


def pack(source, hidden):
    file, model = tempfile.TemporaryFile(), FileTree(None, lambda path: None)  # noqa: SIM115
    packer = Packer(file, model, ME, [hidden])
    known = packer.add(b"w", str(source), model.root)
    packer.finish()
    return file, known


def round_trip(folder, before, in_the_guest, meanwhile=lambda workspace: None):
    for name, tree in [("ws", before), ("guest", in_the_guest), ("outside", {"a": b"private"})]:
        make(folder / name, tree)
    hidden = folder / "ws/home" if "home" in before else folder
    sent, known = pack(folder / "ws", hidden)
    meanwhile(folder / "ws")
    returned, _ = pack(folder / "guest", folder)
    with sent, returned, reaching(str(folder / "ws"), ME) as (fd, name):
        merger = Merger(returned.fileno(), [hidden])
        merger.merge(fd, name, (b"ws",), known, read_parcel(returned)[b"w"])
        make(folder / "aside", {})
        merger.set_aside(folder / "aside")
    assert read(folder / "outside") == {"a": b"private"}
    return read(folder / "ws"), read(folder / "aside").get("ws", {}), len(merger.conflicts)


@given(FOLDERS, FOLDERS)
def test_the_host_ends_up_with_the_guests_tree_and_nothing_outside_changes(before, after):
    with tempfile.TemporaryDirectory() as folder:
        assert round_trip(Path(folder), before, after) == (after, {}, 0)


def test_what_the_host_changed_meanwhile_stays(tmp_path):
    def meanwhile(workspace):
        for name in ("edited", "deleted-there", "new", "alike", "folder/new"):
            (workspace / name).write_bytes(b"the host's")
        (workspace / "deleted-here").unlink()
        (workspace / "swapped").rmdir()
        (workspace / "swapped").symlink_to("../outside")

    before = dict.fromkeys(["edited", "deleted-there", "deleted-here"], b"old")
    before |= {"folder": {"old": b""}, "swapped": {}, "home": {"key": b"secret"}}
    its = dict.fromkeys(["edited", "deleted-here", "new"], b"its")
    its |= {"swapped": {"a": b"its"}, "home": {"config.toml": b"its"}}
    workspace, aside, conflicts = round_trip(
        tmp_path, before, its | {"alike": b"the host's"}, meanwhile
    )
    assert workspace == dict.fromkeys(
        ["edited", "deleted-there", "new", "alike"], b"the host's"
    ) | {
        "folder": {"new": b"the host's"},
        "swapped": "../outside",
        "home": {"key": b"secret"},
    }
    assert (aside, conflicts) == (its, 7)


@pytest.mark.parametrize(
    "entry",
    [
        header(b"..", 1, stat.S_IFDIR),
        header(b"a/b", 1, stat.S_IFREG),
        header(b"device", 1, stat.S_IFBLK),
        header(b"huge", 1, stat.S_IFREG, 2**60),
        header(b"twice", 1, stat.S_IFREG) * 2,
        header(b"link", 1, stat.S_IFLNK, 1) + b"/" + header(b"through", 2, stat.S_IFREG),
    ],
)
def test_a_hostile_parcel_is_refused(entry):
    with pytest.raises(ParcelError):
        read_parcel(io.BytesIO(header(b"w", 0, stat.S_IFDIR) + entry + bytes(ENTRY.size)))


@given(st.integers(0, 200), st.binary(max_size=8))
def test_a_damaged_parcel_is_refused_or_harmless(place, damage):
    whole = header(b"w", 0, stat.S_IFDIR) + header(b"file", 1, 0o106755, 3) + b"abc" + bytes(64)
    with contextlib.suppress(ParcelError):
        pending = [read_parcel(io.BytesIO(whole[:place] + damage + whole[place + len(damage) :]))]
        for folder in pending:
            for name, item in folder.items():
                assert b"/" not in name and name != b".." and not item.mode & 0o6000
                pending.append(item.children)


@given(st.lists(st.tuples(st.binary(max_size=9), st.none() | st.integers(0, 60), st.booleans())))
def test_a_stream_that_breaks_anywhere_loses_and_repeats_nothing(steps):
    sender, receiver, received = NumberedStream(), NumberedStream(), b""
    for data, cut, acknowledged in [*steps, (b"", None, True)]:
        sender.write(data)
        received += b"".join(receiver.feed(sender.next_message()[:cut]))
        if acknowledged:
            list(sender.feed(receiver.next_message()))
        if cut is not None:
            sender.reconnected()
            receiver.reconnected()
    assert (received, sender.backlog) == (b"".join(step[0] for step in steps), 0)


@given(st.binary(min_size=32, max_size=64).filter(lambda wire: any(wire[:16])))
def test_numbers_that_no_guest_could_have_are_refused(wire):
    with pytest.raises(FrameError):
        list(NumberedStream().feed(wire))


def test_a_delayed_message_does_not_move_the_clock():
    clock = ClockOffset()
    for guest_ms, delay_ms in [(0, 50), (500, 1), (1000, 9000)]:
        clock.sample(guest_ms * 10**6, (70_000 + guest_ms + delay_ms) * 10**6)
    assert 70_000 <= clock.offset_ns / 10**6 < 70_010


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"#!/bin/sh", "no x86-64 Linux kernel"),
        (b"\x7fELF Linux version 5.10.0 ", "5.17 or later"),
        (b"\x7fELF Linux version 6.1.0 ", "no BTF"),
        (b"\x7fELF Linux version 6.1.0 \x9f\xeb\x01\x00\x18\x00\x00\x00", "CONFIG_BPF_EVENTS"),
    ],
)
def test_a_kernel_that_cannot_run_the_probes_is_refused(sandtrail, tmp_path, content, words):
    (tmp_path / "kernel").write_bytes(content)
    assert_one_clear_line(sandtrail("guest", "--kernel", tmp_path / "kernel"), 2, words)


def test_a_missing_guest_is_explained(sandtrail):
    done = sandtrail("run", "--backend=firecracker", "--", "true")
    assert_one_clear_line(done, 125, "sandtrail guest")


@pytest.mark.parametrize("version", ["1.15.2", "1.16.0", "1.16.1", "1.16.2"])
def test_a_firecracker_that_cannot_resume_is_refused(tmp_path, version):
    for name in ("Firecracker", "Jailer"):
        (tmp_path / name.lower()).write_text(f"#!/bin/sh\necho {name} v{version}\n")
        (tmp_path / name.lower()).chmod(0o755)
    config = Config(firecracker=f"{tmp_path}/firecracker")
    if version in ("1.16.0", "1.16.1"):
        with pytest.raises(SandtrailError, match="paused and resumed; install"):
            find_programs(config)
    else:
        assert find_programs(config).version == version
