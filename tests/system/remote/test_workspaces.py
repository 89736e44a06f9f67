import subprocess

import pytest

from sandtrail import Sandbox, SandtrailError
from sandtrail.model.errors import AccessError
from tests.support import require_root, wait_for

FILL = "head -c 100M /dev/zero >fill"


def test_a_named_workspace_is_its_callers_unless_it_is_listed(daemon):
    for name in ("old", "common", "moved@bob"):  # as the released version left them
        (folder := daemon.sandtrail.home / "workspaces" / name).mkdir(parents=True)
        (folder / "stored").touch()

    def listing(caller, workspace):
        with Sandbox(workspace, **daemon.as_(caller)) as box:
            return box.run(f"ls; touch {caller}").stdout.split()

    assert [listing(caller, "@old") for caller in ("ada", "bob", "ada")] == [[], [], ["ada"]]
    for caller, workspace in [("administrator", "@old"), ("ada", "@common"), ("bob", "@moved")]:
        assert listing(caller, workspace) == ["stored"]
    with pytest.raises(SandtrailError, match="name a workspace"):
        listing("bob", "@old@ada")


def test_as_root_a_write_past_the_quota_fails(daemon):
    require_root()
    home, ada = daemon.sandtrail.home, daemon.as_("ada")
    (home / "closed.toml").write_text("[files]\nhidden = ['*.key']\nread_only = ['fixed']")
    (home / "templates/small.toml").write_text("policy = '../closed.toml'\n[limits]\ndisk = '32M'")
    with (
        pytest.raises(AccessError, match="disk limit"),
        Sandbox(template="small", disk="1G", **ada),
    ):
        pass
    with Sandbox(template="small", **ada) as box:
        assert "No space left" in box.run(FILL).stderr
        assert box.run("rm fill; touch fixed").exit_code == 1
    with Sandbox("@small", disk="32M", **ada) as first:
        first.run("echo made-up >a.key; head -c 20M /dev/zero >kept")
        with Sandbox("@small", **ada) as second:  # it keeps its size
            assert "No space left" in second.run(FILL).stderr
            assert first.run("rm fill").exit_code == 0
    with Sandbox("@small", template="small", **ada) as box:
        assert "made-up" not in box.run("cat a.key").stdout
        assert box.files.stat("kept").size == 20 * 2**20
    disk = home / "workspace-disks/small@ada"
    assert disk.stat().st_size == 32 * 2**20
    wait_for(lambda: str(disk) not in subprocess.check_output(["losetup", "--list"], text=True))
