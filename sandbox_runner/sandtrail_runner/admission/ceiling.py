"""The system's policy: the most that a caller may ask for, and the least that it must accept."""

import contextlib
import os
from pathlib import Path

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.agent import Agent, Housekeeping
from sandtrail.model.errors import AccessError, SandtrailError
from sandtrail.model.events import is_within
from sandtrail.model.project import Project
from sandtrail.model.rules import UNLISTED_HOST, RuleSet
from sandtrail.options.agents.preset import load_preset
from sandtrail.options.checks import Mount
from sandtrail.options.declaration import LIMITS, OPTIONS
from sandtrail.options.network import checked_network
from sandtrail.options.policy import PolicyFile, Rules, digest_of, with_responses
from sandtrail.options.protected import protected_in
from sandtrail.options.sandbox import SandboxOptions
from sandtrail.rules.files import default_rules, load_rules
from sandtrail.rules.responses import check_responses
from sandtrail.rules.sources import by_source
from sandtrail_runner.admission.narrowing import narrowed_limit, narrowed_network
from sandtrail_runner.host.rights import acting_as

_WHOSE = "the system policy's"


def under_the_ceiling(options: SandboxOptions, policy: PolicyFile, home: Home) -> None:
    options.policy, options.policy_digest = str(home.config), digest_of(home.config)
    if options.agent and options.agent.habits != Housekeeping():
        _check_habits(options.agent, home)
    responds = with_responses(RuleSet(), policy.rules).responds
    if (policy.require_record or responds) and (not options.recorded or options.redact):
        raise AccessError("refused: the system's policy forbids --record none, and --redact")
    for name, most in policy.options().items():
        option = OPTIONS[name]
        if name in LIMITS:
            limit = narrowed_limit(name, getattr(options, name), option.checked(most), _WHOSE)
            setattr(options, name, limit)
        elif option.type is bool and getattr(options, name) and not most:
            raise AccessError(f"refused: the system's policy does not have {name}")
    wide = policy.network
    if most := checked_network("open" if wide.open else None, wide.allow, wide.inspect, [], env={}):
        most.host_stack = wide.host_stack
    options.network = narrowed_network(options.network, most, _WHOSE)
    asked, allowed = options.children, policy.children
    if asked.count > allowed.count or (asked.count and asked.depth > allowed.depth):
        raise AccessError(f"refused: {_WHOSE} children are {allowed.count}, {allowed.depth} deep")
    for mount in options.mounts:
        if not _is_permitted(mount, policy.files.mounts):
            access = "" if mount.read_only else " for writing"
            raise AccessError(f"refused: {_WHOSE} mounts do not have {mount.source}{access}")
    if options.project:
        _withdraw_what_is_not_permitted(options.project, policy)
    options.rules = _with_the_rules(options.rules, policy.rules)
    protect(options, policy)


def protect(options: SandboxOptions, policy: PolicyFile) -> None:
    with acting_as(options.caller):
        _protect(options, options.read_only, policy.files.read_only, hides=False)
        _protect(options, options.hidden, policy.files.hidden, hides=True)


def _check_habits(agent: Agent, home: Home) -> None:
    """Refuse a caller's own preset that calls things routine, as the rules skip those."""
    with contextlib.suppress(SandtrailError):
        if load_preset(agent.name, home)[1].habits == agent.habits:
            return
    raise AccessError(
        f"refused: under the system's policy, a preset with habits must be one in {home.presets}"
    )


def _withdraw_what_is_not_permitted(project: Project, policy: PolicyFile) -> None:
    """Drop the loans that the policy forbids. Nobody asked for them, so they are no error."""
    files = policy.files
    for loan in list(project.loans):
        if files.read_only or files.hidden:  # the patterns may be meant for its hooks
            loan.close()
        mounts = (Mount(path, path, access != "writable") for path, access in loan.paths.items())
        is_permitted = all(_is_permitted(mount, files.mounts) for mount in mounts)
        if not is_permitted or (loan.name == "git" and files.hidden):
            project.withdraw(loan)


def _is_permitted(mount: Mount, allowed: list[str]) -> bool:
    for text in allowed:
        is_within_it = is_within(mount.source, os.path.realpath(text.partition(":")[0]))
        if is_within_it and (mount.read_only or not text.lower().endswith(":ro")):
            return True
    return False


def _with_the_rules(asked: RuleSet, policy: Rules) -> RuleSet:
    own = load_rules(map(Path, policy.files))
    # A snapshot has the system's rules of its time, which give way to today's.
    theirs = [part for part in by_source(asked) if not (part[0] and part[0].is_the_systems)]
    asked = msgspec.structs.replace(
        asked,
        rules=[rule for _, rules in theirs for rule in rules],
        sources=[source for source, _ in theirs if source],
    )
    in_force = {rule.id for rule in (*default_rules(), *own.rules)} - set(policy.disable)
    if undone := in_force & {*asked.disable, *(rule.id for rule in asked.rules)}:
        raise AccessError(f"refused: the rule {min(undone)} is the system's, and stays as it is")
    if UNLISTED_HOST in asked.ask and UNLISTED_HOST not in policy.ask:
        raise AccessError(f"refused: {_WHOSE} network cannot be widened by asking")
    lists = ("disable", "pause", "kill", "block", "ask")
    sources = [msgspec.structs.replace(source, is_the_systems=True) for source in own.sources]
    merged = msgspec.structs.replace(
        asked,
        rules=[*asked.rules, *own.rules],
        sources=[*asked.sources, *sources],
        unsupported=[*asked.unsupported, *own.unsupported],
        ask_seconds=policy.ask_seconds if policy.ask else asked.ask_seconds,
        **{name: [*getattr(asked, name), *getattr(policy, name)] for name in lists},
    )
    check_responses(msgspec.structs.replace(merged, disable=[]), "the system's policy")
    return merged


def _protect(
    options: SandboxOptions, paths: list[str], patterns: list[str], *, hides: bool
) -> None:
    """Protect the policy's patterns in the workspace and in each mount."""
    sources = (mount.source for mount in options.mounts)
    for folder in filter(os.path.isdir, (options.workspace, *sources)):
        found = protected_in(folder, patterns, hides=hides)
        paths[:] = sorted({*paths, *found.paths})
        options.patterns += found.patterns
