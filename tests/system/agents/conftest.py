import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import PLAIN_USER, require
from tests.system.agents import stage
from tests.system.network.conftest import networked, whole_world, world  # noqa: F401


@pytest.fixture(scope="module")
def agents():
    """Where a plain user can read them."""
    require(shutil.which("npm"), "needs npm")
    source = stage.install()
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        subprocess.run(
            [
                "sh",
                "-c",
                'cp -al "$0" "$1" 2>/dev/null || cp -a "$0" "$1"',
                source / "node_modules",
                name,
            ],
            check=True,
        )
        yield Path(name)


@pytest.fixture
def staged(networked, world, agents):  # noqa: F811
    """Gives a Sandtrail that finds the agent, with a new home for it."""

    def stage_for(agent, **how):
        program = networked.program[len(world.on_the_host()) :]
        as_user = program[:-1]
        sandtrail = stage.on_stage(
            networked.but(program=program[-1:]), world, agents, agent, as_user=as_user, **how
        )
        if as_user:
            subprocess.run(
                ["chown", "-R", f"{PLAIN_USER}:{PLAIN_USER}", sandtrail.workspace], check=True
            )
        shutil.rmtree(sandtrail.home / "agent-homes", ignore_errors=True)
        return sandtrail

    return stage_for
