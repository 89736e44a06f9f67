"""What a remote caller may ask for."""

import hashlib
import os
import re
from pathlib import Path
from typing import Any, Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail.options.checks import NAME, check_own_labels
from sandtrail.options.declaration import LIMITS, OPTIONS
from sandtrail.options.images.names import is_a_path, is_listed
from sandtrail.options.policy import load_policy, system_policy
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.options.snapshots import Snapshot, load_snapshot, restoring_options
from sandtrail.options.templates import DEFAULT, load_template
from sandtrail_collector.sandboxes.types import Create

CALLER_LABEL: Final = "sandtrail.caller"
POOL_LABEL: Final = "sandtrail.pool"
DEFAULT_PIDS: Final = 256
DEFAULT_MEMORY: Final = 2 * 2**30
DEFAULT_DISK: Final = 10 * 2**30


def template_of(asked: Create) -> str:
    return DEFAULT if asked.template is None else str(asked.template)


def labels_for(asked: Create, caller: Identity) -> dict[str, str]:
    check_own_labels(asked.labels)
    return dict(asked.labels) | {CALLER_LABEL: caller.name}


def may_use(snapshot: Snapshot, caller: Identity) -> bool:
    return caller.role == "administrator" or snapshot.labels.get(CALLER_LABEL) == caller.name


def own_snapshot(name: str, caller: Identity, home: Home) -> Snapshot:
    if not may_use(snapshot := load_snapshot(home, name), caller):
        raise AccessError(f"refused: {caller.name} did not take the snapshot {name}")
    return snapshot


def own_workspace(workspace: str | None, caller: Identity, config: Config) -> str | None:
    """The lasting name of the caller's own @NAME. None for one that is the home's, or no @NAME."""
    is_the_homes = caller.role == "administrator" or workspace in config.mountable
    if not (workspace and workspace.startswith("@")) or is_the_homes:
        return None
    if not NAME.fullmatch(workspace[1:]):
        raise SandtrailError("after @, name a workspace with letters, digits, '_', '.' and '-'")
    if re.fullmatch(r"[\w.@-]{1,128}", caller.name, re.ASCII):
        return f"{workspace[1:]}@{caller.name}"
    return f"{workspace[1:]}@={hashlib.sha256(caller.name.encode()).hexdigest()}"  # behind a proxy


def _restoring(asked: Create, own: str | None, caller: Identity, home: Home) -> SandboxOptions:
    snapshot = asked.snapshot
    free = {name: getattr(asked, name) for name in ("name", "labels", "idle_timeout", "workspace")}
    free["template"] = DEFAULT if asked.template == DEFAULT else None
    if asked != Create(snapshot=snapshot, **free) or (asked.workspace or "@")[0] != "@":
        raise SandtrailError("with a snapshot, give only name, labels, idle_timeout or an @NAME")
    own_snapshot(snapshot, caller, home)
    labels, workspace = labels_for(asked, caller), None if own else asked.workspace or None
    options = restoring_options(home, snapshot, workspace, asked.name, labels)
    options.lasting_workspace, options.disk = own, options.disk or DEFAULT_DISK
    if options.project:
        options.project.is_withheld = True
    return options


def options_for(asked: Create, caller: Identity, home: Home, config: Config) -> SandboxOptions:
    own = own_workspace(asked.workspace, caller, config)
    if asked.snapshot is not None:
        return _restoring(asked, own, caller, home)
    given = {name: getattr(asked, name) for name, option in OPTIONS.items() if option.api}
    for name, value in given.items():
        if value and OPTIONS[name].api == "administrator" != caller.role:
            raise AccessError(f"refused: only a template, or an administrator, sets {name}")
    folder = None if (asked.workspace or "").startswith("@") else asked.workspace
    # Before anything looks at them, so that an error does not tell what exists.
    if asked.image is not None:
        _check_image(asked.image, config)
    for path in (folder, *(mount.split(":")[0] for mount in asked.mounts)):
        if path is not None:
            _check_mountable(path, config)
    if any("\0" in text for text in asked.mounts):
        raise SandtrailError("a mount holds no NUL")
    given["workspace"] = asked.workspace if asked.workspace and not own else _empty_folder(home)
    given |= {"template": template_of(asked), "labels": labels_for(asked, caller)}
    options = sandbox_options(home, **given)
    for limit, most in _limits_of(given["template"], home, is_a_listed_folder=bool(folder)).items():
        wanted = getattr(options, limit)
        if most and wanted and wanted > most and caller.role != "administrator":
            raise AccessError(f"refused: the {limit} limit is {most} here; ask for no more")
        setattr(options, limit, wanted or most)
    options.lasting_workspace = own
    return options


def template_options(template: str, home: Home) -> SandboxOptions:
    """A template's options, with a workspace that ends with the sandbox."""
    limits = _limits_of(template, home)
    return sandbox_options(home, template=template, workspace=_empty_folder(home), **limits)


def _limits_of(name: str, home: Home, *, is_a_listed_folder: bool = False) -> dict[str, Any]:
    """The limits of the template, or else of its policy or the system's, or else the defaults."""
    template = load_template(name, home)
    policies = [template.policy and load_policy(Path(template.policy)), system_policy(home)]
    sources = [template.limits, *(policy.limits for policy in policies if policy)]
    # A plain user may have no cgroup to enforce a memory limit with.
    usual = {"memory": None if os.geteuid() else DEFAULT_MEMORY, "pids": DEFAULT_PIDS}
    usual["disk"] = None if is_a_listed_folder else DEFAULT_DISK
    stated = {name: filter(None, [getattr(source, name) for source in sources]) for name in LIMITS}
    return {name: OPTIONS[name].checked(next(stated[name], usual.get(name))) for name in LIMITS}


def _empty_folder(home: Home) -> Path:
    home.empty_folder.mkdir(exist_ok=True)
    return home.empty_folder


def _is_mountable(path: str, config: Config) -> bool:
    """Only a listed folder itself: a sandbox could swap one below it for a link."""
    folders = (folder for folder in config.mountable if not folder.startswith("@"))
    return Path(path) in [Path(os.path.expanduser(folder)) for folder in folders]


def _check_image(image: str, config: Config) -> None:
    is_a_listed_name = is_listed(image, config.mountable) and not is_a_path(image)
    if not (is_a_listed_name or _is_mountable(image, config)):
        raise AccessError(
            f"refused: {image!r} is not an image that `mountable` lists in the daemon's "
            "config.toml; use a template, or ask the administrator"
        )


def _check_mountable(path: str, config: Config) -> None:
    if not _is_mountable(path, config):
        raise AccessError(
            f"refused: {path!r} is not a folder that `mountable` lists in the daemon's "
            "config.toml; use a named workspace, such as @data"
        )
