"""What a remote caller may ask for."""

import os
from pathlib import Path
from typing import Final

from sandtrail.api_types import Identity
from sandtrail.config import Config
from sandtrail.errors import AccessError, SandtrailError
from sandtrail.home import Home
from sandtrail.options import SandboxOptions
from sandtrail.policy_options import sandbox_options
from sandtrail.service_types import Create

CALLER_LABEL: Final = "sandtrail.caller"
POOL_LABEL: Final = "sandtrail.pool"
DEFAULT_PIDS: Final = 256
DEFAULT_MEMORY: Final = 2 * 2**30


def labels_for(asked: Create, caller: Identity) -> dict[str, str]:
    if any(key.startswith("sandtrail.") for key in asked.labels):
        raise SandtrailError("labels that start with `sandtrail.` are Sandtrail's own")
    return asked.labels | {CALLER_LABEL: caller.name}


def options_for(asked: Create, caller: Identity, home: Home, config: Config) -> SandboxOptions:
    if (asked.allow or asked.inspect or asked.backend) and caller.role != "administrator":
        raise AccessError("refused: only a template, or an administrator, sets hosts and back end")
    if not asked.workspace and (asked.read_only or asked.hidden):
        raise SandtrailError("read_only and hidden are paths in a workspace; give one")
    is_a_folder = asked.workspace is not None and not asked.workspace.startswith("@")
    # Before anything looks at them, so that an error does not tell what exists.
    for path in (
        *[asked.workspace] * is_a_folder,
        asked.image,
        *(m.split(":")[0] for m in asked.mounts),
    ):
        if path is not None:
            _check_mountable(path, config)
    for pattern in (*asked.read_only, *asked.hidden):
        if pattern.startswith(("/", "~")) or ".." in pattern or "\0" in pattern:
            raise SandtrailError("give read_only and hidden relative to the workspace, without ..")
    if any("\0" in text for text in asked.mounts):
        raise SandtrailError("a mount holds no NUL")
    options = sandbox_options(
        home, template=asked.template, name=asked.name, mounts=asked.mounts, image=asked.image,
        backend=asked.backend, env=asked.env, memory=asked.memory, cpus=asked.cpus,
        pids=asked.pids, allow=asked.allow, inspect=asked.inspect, read_only=asked.read_only,
        hidden=asked.hidden, workspace=asked.workspace or "/", labels=labels_for(asked, caller),
    )  # fmt: skip
    ceiling = template_options(asked.template, home)
    for limit in ("memory", "cpus", "pids"):
        most, wanted = getattr(ceiling, limit), getattr(options, limit)
        if most and wanted and wanted > most and caller.role != "administrator":
            raise AccessError(f"refused: the template's {limit} limit is {most}")
        setattr(options, limit, wanted or most)
    options.workspace = options.workspace if asked.workspace else ""
    return options


def template_options(template: str, home: Home) -> SandboxOptions:
    """With a workspace that ends with the sandbox, and limits where the template has none."""
    options = sandbox_options(home, template=template, workspace="/")
    options.workspace, options.pids = "", options.pids or DEFAULT_PIDS
    if os.geteuid() == 0:  # a plain user may have no cgroup to enforce it with
        options.memory = options.memory or DEFAULT_MEMORY
    return options


def _check_mountable(path: str, config: Config) -> None:
    """Only a listed folder itself: a sandbox could swap one below it for a link."""
    listed = [Path(os.path.expanduser(folder)) for folder in config.mountable]
    if Path(path) not in listed:
        raise AccessError(
            f"refused: {path!r} is not a folder that `mountable` lists in the daemon's "
            "config.toml; use a named workspace, such as @data"
        )
