"""A sandbox's own rules for tool calls. Its record carries them to whoever has the spans."""

import functools
from collections.abc import Iterable

import msgspec

from sandtrail.model.rules import Rule, RuleSet
from sandtrail.rules.checks import NEVER, narrowed
from sandtrail.rules.files import default_rules
from sandtrail.rules.sources import by_source


class ToolRules(msgspec.Struct, omit_defaults=True):
    rules: list[Rule] = []
    disable: list[str] = []
    # In system mode. A pattern can take for ever, so only the user's own process runs these.
    local_users: list[Rule] = []

    def over(self, usual: Iterable[Rule]) -> list[Rule]:
        by_id = {rule.id: rule for rule in (*usual, *self.rules)}
        return for_tool_calls(rule for rule in by_id.values() if rule.id not in self.disable)


def for_tool_calls(rules: Iterable[Rule]) -> list[Rule]:
    return [r for r in rules if narrowed(r.when, lambda _: "tool", ["kind"]) is not NEVER]


def encoded(given: RuleSet, *, is_a_local_users: bool) -> str | None:
    """The record's `tool_rules`: None if they do not differ from the default ones."""
    kept = {rule.id: rule for rule in given.rules if rule.id not in given.disable}
    own = ToolRules(for_tool_calls(kept.values()))
    defaults = {rule.id for rule in for_tool_calls(default_rules())}
    replaced = (defaults & kept.keys()) - {rule.id for rule in own.rules}
    named = {rule.id for rule in for_tool_calls(given.rules)} if not is_a_local_users else set()
    own.disable = sorted(replaced | (set(given.disable) & (defaults | named)))
    if is_a_local_users:
        systems = {r.id for s, rules in by_source(given) if s and s.is_the_systems for r in rules}
        own.local_users = [rule for rule in own.rules if rule.id not in systems]
        own.rules = [rule for rule in own.rules if rule.id in systems]
    return msgspec.json.encode(own).decode() if own != ToolRules() else None


@functools.lru_cache(maxsize=64)
def decoded(text: str | None) -> ToolRules:
    return msgspec.json.decode(text, type=ToolRules) if text else ToolRules()
