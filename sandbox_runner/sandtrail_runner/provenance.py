"""Which repository and commit a workspace is at."""

import os
import subprocess

from sandtrail.text import decode, storable

_PATIENCE_SECONDS = 2


def repository_and_commit(workspace: str, uid: int, gid: int) -> tuple[str | None, str | None]:
    found = _git(workspace, uid, gid, "rev-parse", "--show-toplevel", "--verify", "--quiet", "HEAD")
    if not found:
        return None, None
    remote = _git(workspace, uid, gid, "config", "--get", "remote.origin.url")
    return (remote or found)[0], found[1] if len(found) == 2 else None


def _git(workspace: str, uid: int, gid: int, *arguments: str) -> list[str]:
    """An earlier sandbox may have written the repository's settings. These two commands run none
    of them, and root does not read them with its own rights."""
    as_root = os.geteuid() == 0
    try:
        done = subprocess.run(
            ["git", "-C", workspace, *arguments],
            env={"PATH": os.defpath + ":/usr/local/bin", "GIT_CONFIG_NOSYSTEM": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
            user=uid if as_root else None,
            group=gid if as_root else None,
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [storable(line) for line in decode(done.stdout[:8192]).splitlines()]
