"""What the record says of a launched sandbox: its options, its owner, and its commit."""

import os
import subprocess
import time

from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import decode, storable
from sandtrail.options.declaration import LIMITS
from sandtrail.options.sandbox import Caller
from sandtrail_runner.backends.backend import Launch

_TIMEOUT_SECONDS = 2


def describe_sandbox(launch: Launch, name: str, runtime: str) -> SandboxRecord:
    options, project = launch.options, launch.options.project
    caller = options.caller
    repository, commit = repository_and_commit(options.workspace, caller)
    limits = {name: getattr(options, name) for name in LIMITS}
    return SandboxRecord(
        id=launch.sandbox_id,
        name=name,
        host=launch.config.host,
        user=(caller or launch.home.owner).name,
        started_ns=time.time_ns(),
        backend=options.backend,
        runtime=runtime,
        recorded=options.recorded,
        workspace=options.workspace,
        host_path=launch.layout.host_path,
        lent=dict(project.lent()) if project and not project.is_withheld else {},
        toolchains=project.names() if project and not project.is_withheld else [],
        mounts={mount.destination: mount.source for mount in options.mounts},
        root_links=launch.layout.root_links(),
        image=options.image,
        repository=repository,
        commit=commit,
        labels=options.labels,
        policy=options.policy,
        policy_digest=options.policy_digest,
        parent=options.parent,
        agent=options.agent.name if options.agent else None,
        network=options.network.in_words() if options.network else [],
        limits={limit: str(value) for limit, value in limits.items() if value},
    )


def repository_and_commit(workspace: str, caller: Caller | None) -> tuple[str | None, str | None]:
    owner = os.stat(workspace)
    uid, gid = (caller.uid, caller.gid) if caller else (owner.st_uid, owner.st_gid)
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
            timeout=_TIMEOUT_SECONDS,
            user=uid if as_root else None,
            group=gid if as_root else None,
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [storable(line) for line in decode(done.stdout[:8192]).splitlines()]
