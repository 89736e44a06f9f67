import os

from sandtrail_probes.state.host_files import MountLister
from tests.unit.probes.state.model import Model


def test_the_roots_files_are_looked_up_on_the_host_until_the_sandbox_deletes_them(tmp_path):
    (tmp_path / "usr/bin").mkdir(parents=True)
    (tmp_path / "usr/bin/tool").touch()
    (tmp_path / "bin").symlink_to("usr/bin")
    model = Model(tmp_path)
    event = model.touch("/bin/tool")
    assert (event.path, event.created) == ("/usr/bin/tool", False)
    model.unlink("/bin/tool")  # in the overlay, so the host still has it
    assert model.touch("/bin/tool").created is True


def test_renames_that_are_reported_out_of_order_make_no_cycle():
    model = Model()
    inner = model.resolver.folder_at("/outer/inner")
    model.rename("/outer", "/outer/inner/again")
    assert inner.parent.parent is model.tree.root and inner.path == "/outer/inner"


def test_past_its_limit_the_tree_keeps_links_and_stops_claiming_to_know_what_is_new():
    model = Model()
    model.mkdir("/many")
    model.tree.room = 0
    model.touch("/many/forgotten")
    model.symlink("/dev/null", "/many/link")
    assert model.touch("/many/forgotten").created is None
    assert model.open("/many/link").path == "/dev/null"


def mounted(folder):
    model = Model()
    node = model.resolver.folder_at("/workspace")
    model.tree.mount(node, str(folder), shared=True)
    lister = MountLister(model.tree, [(str(folder), node)])
    lister.refresh(lambda: True)
    return model, lister


def test_a_listed_mount_answers_as_it_was_before_the_sandbox_changed_it(tmp_path):
    (tmp_path / "link").symlink_to("old")
    (tmp_path / "old").touch()
    model, _ = mounted(tmp_path)
    (tmp_path / "link").unlink()  # the sandbox is ahead of the events
    (tmp_path / "new").touch()
    assert model.open("/workspace/link").path == "/workspace/old"
    assert model.touch("/workspace/new").created is True


def test_a_refresh_takes_in_what_the_host_did(tmp_path):
    (tmp_path / "folder").mkdir()
    model, lister = mounted(tmp_path)
    model.chdir("/workspace/folder")
    os.rename(tmp_path / "folder", tmp_path / "moved")
    (tmp_path / "link").symlink_to("moved")
    lister.refresh(lambda: True)
    assert model.open("/workspace/link").path == "/workspace/moved"
    assert not model.place("file").sure  # its working directory is somewhere else now


def test_a_refresh_leaves_a_name_to_the_events_that_mention_it(tmp_path):
    model, lister = mounted(tmp_path)
    (tmp_path / "link").symlink_to("/first")
    lister.refresh(lambda: bool(model.symlink("/second", "/workspace/link")))
    assert model.place("/workspace/link").path == "/second"
