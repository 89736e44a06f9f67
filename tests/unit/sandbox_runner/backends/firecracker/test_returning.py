import os
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from sandtrail.home.layout import Owner
from sandtrail_probes.state.file_tree import FileTree
from sandtrail_runner.backends.firecracker.archive import read_archive
from sandtrail_runner.backends.firecracker.returning import Merger
from sandtrail_runner.backends.firecracker.sending import Packer, reaching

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
        merger.merge(fd, name, (b"ws",), known, read_archive(returned)[b"w"])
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
