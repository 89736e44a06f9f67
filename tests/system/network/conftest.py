import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import PLAIN_USER, Sandtrail, require, require_ebpf, runsc_under_test
from tests.system.network.world import make_world


@pytest.fixture(scope="package")
def whole_world():
    require_ebpf()
    require(all(map(shutil.which, ["ip", "openssl", "curl"])), "needs iproute2, openssl and curl")
    with tempfile.TemporaryDirectory() as name, make_world(Path(name)) as world:
        for home, owner in (("root", 0), ("plain", PLAIN_USER)):
            (world.folder / home).mkdir()
            os.chown(world.folder / home, owner, owner)
        yield world
        for home in ("root", "plain"):
            for daemon in Sandtrail(world.folder / home, name).processes("sandtrail_collector"):
                os.kill(daemon, 15)


@pytest.fixture
def world(whole_world):
    whole_world.forget()
    return whole_world


@pytest.fixture
def networked(request, world):
    """Sandtrail on the world's host, in the way that the test's parameter names."""
    way = getattr(request, "param", "bubblewrap")
    with tempfile.TemporaryDirectory() as workspace:
        runsc = runsc_under_test()
        sandtrail = Sandtrail(world.folder / "root", Path(workspace), world.env)
        program = sandtrail.program
        if way == "rootless":
            as_user = (
                "setpriv",
                f"--reuid={PLAIN_USER}",
                f"--regid={PLAIN_USER}",
                "--clear-groups",
            )
            if subprocess.run([*as_user, *program, "--version"], capture_output=True).returncode:
                installed = request.getfixturevalue("installed")  # the checkout is private
                program, runsc = (installed / "bin/sandtrail",), str(installed / "runsc")
            os.chown(workspace, PLAIN_USER, PLAIN_USER)
            program = (*as_user, *program)
            sandtrail = sandtrail.but(home=world.folder / "plain").with_env(HOME="/nonexistent")
        backend = "bubblewrap" if way == "bubblewrap" else "gvisor"
        sandtrail = sandtrail.but(program=world.on_the_host(*program), backend=backend)
        yield sandtrail.with_env(SANDTRAIL_RUNSC=runsc, PATH="/usr/sbin:/usr/bin")
        sandtrail.assert_nothing_left()
