"""Checks a local user's options again, because any program may have sent them."""

import os
from typing import Any, Final

import msgspec

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.agent import Agent
from sandtrail.model.errors import AccessError, BusyError, SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.text import decode
from sandtrail.options.checks import check_name, check_own_labels, checked_destination, checked_env
from sandtrail.options.declaration import OPTIONS
from sandtrail.options.network import NetworkOptions
from sandtrail.options.network_policy import MAX_RULES, Rule
from sandtrail.options.policy import MAX_CHILDREN, MAX_DEPTH, system_policy
from sandtrail.options.protected import MAX_PATTERN_CHARS, MAX_PROTECTED
from sandtrail.options.sandbox import Caller, SandboxOptions
from sandtrail.rules.files import check_received
from sandtrail_runner.admission.ceiling import under_the_ceiling
from sandtrail_runner.admission.project_checks import check_project
from sandtrail_runner.host.rights import acting_as

_KERNELS_OWN: Final = ("/proc", "/sys", "/dev")  # where a file's mode does not say who may read it
_OVERRULED: Final[dict[str, Any]] = {
    "caller": None, "parent": None, "policy": None, "policy_digest": None, "is_guarded": True,
}  # fmt: skip
# These arrive in another form than a user gives them, so their options' own checks do not fit.
_CHECKED_BELOW: Final = (
    "mounts", "image", "env", "recorded", "keeps_changes", "network", "rules", "read_only",
    "hidden", "patterns", "agent", "children", "project",
)  # fmt: skip


def admitted(asked: SandboxOptions, caller: Caller, home: Home, config: Config) -> SandboxOptions:
    if len(list(home.live.glob(f"*@{caller.uid}"))) >= config.max_sandboxes:
        raise BusyError(f"you have {config.max_sandboxes} sandboxes, which is max_sandboxes")
    with acting_as(caller):
        options = checked_again(asked)
    if options.image is not None and options.image not in config.mountable:
        raise AccessError("refused: in system mode an image must be one that `mountable` lists")
    options.caller = caller
    if options.project:
        check_project(options.project, options)
    if policy := system_policy(home):
        under_the_ceiling(options, policy, home)
    elif asked.policy:
        options.policy = f"the caller's {asked.policy[:4096]}"
    return options


def checked_again(asked: SandboxOptions) -> SandboxOptions:
    """Every field is checked, or refused unless it has its default. None is silently dropped."""
    options = msgspec.structs.replace(asked, **_OVERRULED)
    for field in msgspec.structs.fields(options):
        option, value = OPTIONS.get(field.name), getattr(options, field.name)
        if field.name in _CHECKED_BELOW or field.name in _OVERRULED:
            continue
        if option and option.local_users:
            setattr(options, field.name, option.checked(value))
        elif value != (option.default if option else field.default):
            raise AccessError(
                f"refused: system mode has no {option.flag if option else field.name}"
            )
    if not options.capabilities.runs_in_system_mode:
        raise AccessError(f"refused: system mode has no --backend {options.backend}")
    check_own_labels(options.labels)
    checked_env({decode(name): decode(value) for name, value in options.env.items()})
    options.keeps_changes &= options.recorded
    options.intake &= options.recorded
    _check_the_rest(options)
    return options


def _check_the_rest(asked: SandboxOptions) -> None:
    workspace = asked.workspace
    for mount in asked.mounts:
        _check_destination(mount.destination)
    protected = [*asked.read_only, *asked.hidden]
    for path in (workspace, *protected, *(mount.source for mount in asked.mounts)):
        if "\0" in path or path != "/" + os.path.normpath(path).lstrip("/"):
            raise SandtrailError(f"{path[:200]!r} is no plain absolute path")
        if any(is_within(path, own) or is_within(own, path) for own in _KERNELS_OWN):
            raise AccessError("refused: system mode mounts nothing of /proc, /sys or /dev")
    if len(protected) + len(asked.mounts) > 3 * MAX_PROTECTED:
        raise SandtrailError("that is too many mounts and protected paths")
    if not all(is_within(path, workspace) for path in protected):
        raise SandtrailError("only paths in the workspace can be protected")
    if len(asked.patterns) > 4 * MAX_PROTECTED or any(
        p.folder != workspace or "\0" in p.glob or len(p.glob) > 4 * MAX_PATTERN_CHARS
        for p in asked.patterns
    ):
        raise SandtrailError("those patterns are too many, too long, or not the workspace's")
    if not (0 <= asked.children.count <= MAX_CHILDREN and 0 < asked.children.depth <= MAX_DEPTH):
        raise SandtrailError("that is too many children")
    for rule in asked.rules.rules:
        check_received(rule)
    if asked.network:
        _check_network(asked.network)
    if asked.agent:
        _check_agent(asked.agent)


def _check_destination(destination: str) -> None:
    if "\0" in destination or checked_destination(destination, "a mount") != destination:
        raise SandtrailError(f"{destination[:200]!r} is no plain absolute path")


def _check_network(network: NetworkOptions) -> None:
    hosts = [*network.allow, *network.inspect, *(secret.host for secret in network.secrets)]
    if len(hosts) > MAX_RULES:
        raise SandtrailError(f"a sandbox takes up to {MAX_RULES} hosts")
    for host in hosts:
        Rule.parse(host)


def _check_agent(agent: Agent) -> None:
    for name in (agent.name, *agent.links):
        check_name(name)
    for place in agent.files:
        _check_destination(place)
