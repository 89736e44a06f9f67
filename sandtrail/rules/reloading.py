"""Puts a source's new rules in the place of its old ones, if the policies allow. It does no I/O."""

from collections.abc import Collection

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.rules import RuleSet
from sandtrail.rules.files import (
    MAX_RULES,
    check_received,
    check_still_supported,
    default_rules,
    first_few,
    in_force,
)
from sandtrail.rules.responses import check_responses
from sandtrail.rules.sources import by_source


def reloaded(
    before: RuleSet, index: int, found: RuleSet, system_disables: Collection[str] | None
) -> RuleSet:
    """`found` is what the source at `index` has now. Without a system policy, the last is None."""
    source, parts = before.sources[index], [rules for _, rules in by_source(before)]
    for rule in found.rules:  # in system mode, a local user's process has sent them
        check_received(rule)
    check_still_supported(parts[index + 1], found)
    parts[index + 1], sources = found.rules, list(before.sources)
    stamp = found.sources[0].stamp if found.sources else ""
    sources[index] = msgspec.structs.replace(source, rules=len(found.rules), stamp=stamp)
    rules = [rule for part in parts for rule in part]
    after = msgspec.structs.replace(before, rules=rules, sources=sources)
    if len(found.rules) > MAX_RULES:
        raise SandtrailError(f"it brings more than {MAX_RULES:,} rules; give fewer")
    if system_disables is not None:
        systems = {r.id for s, own in by_source(after) if s and s.is_the_systems for r in own}
        fixed = (systems | {rule.id for rule in default_rules()}) - set(system_disables)
        known = {rule.id for rule in by_source(before)[index + 1][1]}
        taken = fixed & {rule.id for rule in found.rules} - known
        if taken and not source.is_the_systems:
            raise SandtrailError(f"the rule {min(taken)} is the system's, and stays as it is")
        after.disable = [name for name in after.disable if name not in fixed]
    # A disabled rule may go, but not one that the policy responds to.
    check_responses(msgspec.structs.replace(after, disable=[]), "the sandbox's policy")
    return after


def difference(before: RuleSet, after: RuleSet) -> str:
    """In words. It is empty if the same rules are in force."""
    # Compared as they travel, since a tuple comes back as a list.
    old, new = (
        {rule.id: msgspec.json.encode(rule) for rule in in_force(rules)}
        for rules in (before, after)
    )
    changes = {
        "added": [name for name in new if name not in old],
        "changed": [name for name in new if old.get(name, new[name]) != new[name]],
        "removed": [name for name in old if name not in new],
    }
    return "; ".join(f"{verb} {first_few(names)}" for verb, names in changes.items() if names)
