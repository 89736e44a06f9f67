"""A sandbox's options, from what the caller gives, a policy, a preset and the home's own rules."""

import os
from pathlib import Path
from typing import Any

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.project import Access
from sandtrail.model.rule_sources import RuleSource
from sandtrail.model.rules import UNLISTED_HOST, RuleSet
from sandtrail.options.checks import NAME, listed
from sandtrail.options.declaration import OPTIONS
from sandtrail.options.network import NetworkOptions
from sandtrail.options.protected import names_git
from sandtrail.options.sandbox import SandboxOptions, checked_options


def sandbox_options(home: Home, **given: Any) -> SandboxOptions:
    """Without `lend`, the caller is remote, and gets no host path, git identity, container engine
    or registry login."""
    if (template := given.get("template")) is not None:
        from sandtrail.options.templates import load_template  # start-up time counts

        given = load_template(template, home).filled_in(given)
    given["backend"] = given.get("backend") or None  # an empty one means the default too
    if isinstance(workspace := given.get("workspace"), str) and workspace.startswith("@"):
        given["workspace"] = named_workspace(home, workspace[1:])
    for name, option in OPTIONS.items():
        if option.type == list[str]:
            given[name] = listed(() if given.get(name) is None else given[name])
    options, allows_host_stack = _under_the_policy(home, given)
    if (agent := given.get("agent")) is not None:
        from sandtrail.options.agents.setup import add_agent  # start-up time counts

        add_agent(options, os.fspath(agent), home, is_offline=given.get("network") == "none")
    if "lend" in given:
        from sandtrail.options.project.discovery import add_project  # only a launch needs it

        is_hidden = names_git(given["hidden"])
        access: Access = "read-only" if names_git(given["read_only"]) else "writable"
        add_project(options, home, lends=given["lend"], repository=None if is_hidden else access)
        options.pulls_as_owner = bool(options.image_name) and not home.system
    if options.network:
        options.network.host_stack = allows_host_stack
    return options


def named_workspace(home: Home, name: str) -> Path:
    if not NAME.fullmatch(name):
        raise SandtrailError("after @, name a workspace with letters, digits, '_', '.' and '-'")
    with home.owner.acting():
        (home.workspaces / name).mkdir(parents=True, exist_ok=True)
    return home.workspaces / name


def _under_the_policy(home: Home, given: dict[str, Any]) -> tuple[SandboxOptions, bool]:
    """The caller's lists add to the policy's, and the caller's limits replace its limits."""
    if (policy := given.get("policy")) is None:
        options = checked_options(**given)
        options.rules = rules_of(home, given["rules"])
        return options, True
    # Imported late, as most runs have no policy and start-up time counts.
    from sandtrail.options.policy import digest_of, load_policy, with_responses
    from sandtrail.rules.responses import check_responses

    file = load_policy(Path(policy))
    for name, value in file.options().items():
        if name == "rules":  # later files replace earlier ones' rules, and the policy's must stand
            given[name] += value
        elif isinstance(value, list):
            given[name] = value + given[name]
        elif given.get(name) is None or given[name] is False:
            given[name] = value
    given["network"] = given.get("network") or ("open" if file.network.open else None)
    options = checked_options(**given)
    options.policy, options.policy_digest = str(Path(policy).resolve()), digest_of(Path(policy))
    options.children = file.children
    if file.children.count and not options.intake:
        raise SandtrailError(
            f"{policy} permits children, so it cannot go with --no-intake or --record none"
        )
    options.rules = chosen = with_responses(rules_of(home, given["rules"]), file.rules)
    if file.require_record and not options.recorded:
        raise SandtrailError(f"{policy} forbids --record none")
    check_responses(chosen, str(policy), works_on_copies=options.capabilities.works_on_copies)
    if UNLISTED_HOST in chosen.ask and given["network"] != "none":
        options.network = options.network or NetworkOptions(False, [], [], [])
    if chosen.responds and not options.recorded:
        raise SandtrailError(f"{policy} responds to findings, so it cannot go with --record none")
    return options, file.network.host_stack


def rules_of(home: Home, files: list[str]) -> RuleSet:
    if not (files or os.path.lexists(home.rules)):
        return RuleSet(sources=[RuleSource(str(home.rules), may_be_empty=True)])
    from sandtrail.rules.files import load_rules  # start-up time counts

    return load_rules(map(Path, files), usual=home.rules)
