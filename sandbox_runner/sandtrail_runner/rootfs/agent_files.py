"""What a preset adds to a sandbox: a lasting home, settings, and the agent on the PATH."""

import os
from pathlib import Path
from typing import Final

from sandtrail.home.layout import Home
from sandtrail.model.agent import Agent
from sandtrail.model.events import HOME_IN_SANDBOX
from sandtrail.options.checks import Mount

PROGRAMS: Final = "/etc/sandtrail/bin"


def agent_mounts(agent: Agent, home: Home, live_folder: Path, uid: int, gid: int) -> list[Mount]:
    (programs := live_folder / "agent-programs").mkdir()
    programs.chmod(0o755)
    for name, path in agent.links.items():
        (programs / name).symlink_to(path)
    mounts = [Mount(str(programs), PROGRAMS, read_only=True)]
    for number, (place, text) in enumerate(agent.files.items()):
        (file := live_folder / f"agent-file-{number}").write_text(text)
        file.chmod(0o644)
        mounts.append(Mount(str(file), place, read_only=True))
    return [*mounts, Mount(str(_lasting_home(agent, home, uid, gid)), HOME_IN_SANDBOX)]


def _lasting_home(agent: Agent, home: Home, uid: int, gid: int) -> Path:
    """Under root a sandbox runs as its workspace's owner, and each of those gets a home."""
    is_anothers = os.geteuid() == 0 and uid != home.owner.uid
    folder = home.home_of_agent(agent.name + f"-{uid}" * is_anothers)
    with home.owner.acting():
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    if is_anothers:
        os.chown(folder, uid, gid, follow_symlinks=False)
    return folder
