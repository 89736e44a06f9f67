"""Checks a local user's options again, because any program may have sent them."""

import os
from typing import Any, Final

import msgspec

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import AccessError, BusyError, SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.project import MAX_LENT_PATHS, Project
from sandtrail.model.rules import RuleSet
from sandtrail.model.text import decode
from sandtrail.options.checks import check_name, check_own_labels, checked_destination, checked_env
from sandtrail.options.declaration import OPTIONS
from sandtrail.options.images.names import is_listed
from sandtrail.options.network_policy import MAX_RULES, Rule
from sandtrail.options.policy import MAX_CHILDREN, MAX_DEPTH, system_policy
from sandtrail.options.project.places import (
    SYSTEM_FOLDERS,
    is_plain,
    obstacle_to,
    obstacle_to_the_host_path,
)
from sandtrail.options.protected import MAX_PATTERN_CHARS, MAX_PROTECTED
from sandtrail.options.sandbox import Caller, SandboxOptions
from sandtrail.rules.files import check_received
from sandtrail_runner.admission.ceiling import under_the_ceiling
from sandtrail_runner.host.rights import acting_as

_KERNELS_OWN: Final = ("/proc", "/sys", "/dev")  # where a file's mode does not say who may read it
_MAX_RULE_PATHS: Final = 2000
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
    image = options.image
    if not (image is None or image in config.mountable or is_listed(image, config.mountable)):
        raise AccessError("refused: in system mode an image must be one that `mountable` lists")
    options.caller = caller
    if options.project:
        _check_project(options.project, options)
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
    _check_rules(asked.rules)
    if network := asked.network:
        hosts = [*network.allow, *network.inspect, *(secret.host for secret in network.secrets)]
        if len(hosts) > MAX_RULES:
            raise SandtrailError(f"a sandbox takes up to {MAX_RULES} hosts")
        for host in hosts:
            Rule.parse(host)
    if agent := asked.agent:
        for name in (agent.name, *agent.links):
            check_name(name)
        for place in agent.files:
            _check_destination(place)


def _check_rules(given: RuleSet) -> None:
    for rule in given.rules:
        check_received(rule)
    sources = given.sources
    if any(source.is_the_systems for source in sources):  # root would read it
        raise AccessError("refused: only the system's policy names the system's rules")
    paths = [path for source in sources for path in (source.path, *source.distrusted)]
    if len(paths) > _MAX_RULE_PATHS or not all(p[:1] == "/" and "\0" not in p for p in paths):
        raise SandtrailError(f"give up to {_MAX_RULE_PATHS} rule files, by their absolute paths")
    counts = [source.rules for source in sources]
    if min(counts, default=0) < 0 or sum(counts) > len(given.rules):
        raise SandtrailError("those rules are not of those files")


def _check_destination(destination: str) -> None:
    if "\0" in destination or checked_destination(destination, "a mount") != destination:
        raise SandtrailError(f"{destination[:200]!r} is no plain absolute path")


def _check_project(project: Project, options: SandboxOptions) -> None:
    """The runtime makes its places as root. Pinning checks that the caller may read them."""
    lent, loans = [path for loan in project.loans for path in loan.paths], project.loans
    links = [place for loan in loans for place in loan.links]
    files = [*project.files, *(place for loan in loans for place in loan.files)]
    folders = [folder for loan in loans for folder in loan.folders]
    hidden = [path for loan in loans for path in loan.hidden]
    checkouts = [loan.checkout for loan in loans if loan.checkout]
    places = [*lent, *links, *files, *folders, *(checkout.top for checkout in checkouts)]
    covers = [*hidden, *project.guarded]
    others = [*project.search_path, *project.unlent_path, *(c.git_dir for c in checkouts)]
    if len(places + covers + others) > 10 * MAX_LENT_PATHS or len(checkouts) > 1:
        raise SandtrailError("that is too much to lend; use --no-lend")
    texts = (text for loan in loans for text in loan.links.values())
    if not all(map(is_plain, places + covers + others)) or not all(map(str.isprintable, texts)):
        raise SandtrailError("what is lent must have plain absolute paths")
    for env in (project.env, *(loan.env for loan in loans)):
        checked_env(env)
    _check_the_host_path(project, options)

    # Below one of these, a link of the caller's could lead root anywhere.
    theirs = [*lent, *links, *files, *(mount.destination for mount in options.mounts)]
    theirs += [*SYSTEM_FOLDERS, *filter(None, [project.host_path])]
    for place in (*places, *filter(None, [project.host_path])):
        around = (other for other in theirs if other != place and is_within(place, other))
        obstacle = obstacle_to(place, options) or next(around, None)
        if obstacle and not (place == project.host_path and obstacle in SYSTEM_FOLDERS):
            raise AccessError(f"refused: {place} cannot be lent beside {obstacle}; use --no-lend")
    if len(set(lent + links + files + folders)) != len(lent + links + files + [*set(folders)]):
        raise AccessError("refused: two things are lent at one path; use --no-lend")
    with acting_as(options.caller):
        for path in covers:
            is_there = os.path.realpath(path) == path and os.path.exists(path)
            if not (is_there and any(is_within(path, folder) for folder in lent)):
                raise AccessError(f"refused: {path} is not within what is lent")
    for loan in loans:
        if loan.checkout and not (
            project.host_path
            and project.host_path.startswith(f"{loan.checkout.top}/")
            and any(is_within(loan.checkout.git_dir, path) for path in loan.paths)
        ):
            raise AccessError("refused: that repository is not the workspace's")


def _check_the_host_path(project: Project, options: SandboxOptions) -> None:
    is_the_workspaces = project.host_path == options.workspace
    if project.host_path and (not is_the_workspaces or obstacle_to_the_host_path(options)):
        raise AccessError("refused: the workspace cannot be at that path")
    project.source, project.is_withheld = options.workspace, False
    project.notes = project.notes[:10]
