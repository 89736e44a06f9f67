"""What a remote caller may ask for."""

import os
from pathlib import Path
from typing import Any, Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail.options.policy import Limits, load_policy, system_policy
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.sandbox import SandboxOptions, checked_options
from sandtrail.options.snapshots import Snapshot, load_snapshot, restoring_options
from sandtrail.options.templates import load_template
from sandtrail_collector.sandboxes.types import Create

CALLER_LABEL: Final = "sandtrail.caller"
POOL_LABEL: Final = "sandtrail.pool"
DEFAULT_PIDS: Final = 256
DEFAULT_MEMORY: Final = 2 * 2**30


def labels_for(asked: Create, caller: Identity) -> dict[str, str]:
    if any(key.startswith("sandtrail.") for key in asked.labels):
        raise SandtrailError("labels that start with `sandtrail.` are Sandtrail's own")
    return asked.labels | {CALLER_LABEL: caller.name}


def may_use(snapshot: Snapshot, caller: Identity) -> bool:
    return caller.role == "administrator" or snapshot.labels.get(CALLER_LABEL) == caller.name


def own_snapshot(name: str, caller: Identity, home: Home) -> Snapshot:
    if not may_use(snapshot := load_snapshot(home, name), caller):
        raise AccessError(f"refused: {caller.name} did not take the snapshot {name}")
    return snapshot


def _restoring(asked: Create, snapshot: str, caller: Identity, home: Home) -> SandboxOptions:
    free = {name: getattr(asked, name) for name in ("name", "labels", "idle_timeout", "workspace")}
    if asked != Create(snapshot=snapshot, **free) or (asked.workspace or "@")[0] != "@":
        raise SandtrailError("with a snapshot, give only name, labels, idle_timeout or an @NAME")
    own_snapshot(snapshot, caller, home)
    labels = labels_for(asked, caller)
    options = restoring_options(home, snapshot, asked.workspace or None, asked.name, labels)
    if options.project:
        options.project.is_withheld = True
    return options


def options_for(asked: Create, caller: Identity, home: Home, config: Config) -> SandboxOptions:
    if asked.snapshot is not None:
        return _restoring(asked, asked.snapshot, caller, home)
    if (asked.allow or asked.inspect or asked.backend) and caller.role != "administrator":
        raise AccessError("refused: only a template, or an administrator, sets hosts and back end")
    is_a_folder = asked.workspace is not None and not asked.workspace.startswith("@")
    # Before anything looks at them, so that an error does not tell what exists.
    for path in (
        *[asked.workspace] * is_a_folder,
        asked.image,
        *(m.split(":")[0] for m in asked.mounts),
    ):
        if path is not None:
            _check_mountable(path, config)
    if any("\0" in text for text in asked.mounts):
        raise SandtrailError("a mount holds no NUL")
    options = sandbox_options(
        home, template=asked.template, name=asked.name, mounts=asked.mounts, image=asked.image,
        backend=asked.backend, env=asked.env, memory=asked.memory, cpus=asked.cpus,
        pids=asked.pids, allow=asked.allow, inspect=asked.inspect,
        workspace=asked.workspace or _empty_folder(home), labels=labels_for(asked, caller),
    )  # fmt: skip
    for limit, most in _limits_of(asked.template, home).items():
        wanted = getattr(options, limit)
        if most and wanted and wanted > most and caller.role != "administrator":
            raise AccessError(f"refused: the {limit} limit is {most} here; ask for no more")
        setattr(options, limit, wanted or most)
    options.workspace = options.workspace if asked.workspace else ""
    return options


def template_options(template: str, home: Home) -> SandboxOptions:
    """With a workspace that ends with the sandbox."""
    limits = _limits_of(template, home)
    options = sandbox_options(home, template=template, workspace=_empty_folder(home), **limits)
    options.workspace = ""
    return options


def _limits_of(name: str, home: Home) -> dict[str, Any]:
    """The template's, or else its policy's, or else the defaults."""
    template = load_template(name, home)
    of_policy = load_policy(Path(template.policy)).limits if template.policy else Limits()
    # A plain user may have no cgroup to enforce a memory limit with.
    usual = Limits(memory=None if os.geteuid() else DEFAULT_MEMORY, pids=DEFAULT_PIDS)
    if system := system_policy(home):
        usual = Limits(
            *(getattr(system.limits, n) or getattr(usual, n) for n in Limits.__struct_fields__)
        )
    limits = {
        limit: getattr(template.limits, limit) or getattr(of_policy, limit) or getattr(usual, limit)
        for limit in Limits.__struct_fields__
    }
    checked = checked_options(workspace=_empty_folder(home), **limits)
    return {limit: getattr(checked, limit) for limit in limits}


def _empty_folder(home: Home) -> Path:
    """Stands in for a workspace that the recorder has yet to make."""
    (folder := home.cache / "empty").mkdir(exist_ok=True)
    return folder


def _check_mountable(path: str, config: Config) -> None:
    """Only a listed folder itself: a sandbox could swap one below it for a link."""
    listed = [Path(os.path.expanduser(folder)) for folder in config.mountable]
    if Path(path) not in listed:
        raise AccessError(
            f"refused: {path!r} is not a folder that `mountable` lists in the daemon's "
            "config.toml; use a named workspace, such as @data"
        )
