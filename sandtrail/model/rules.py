"""A rule once it is read, whichever kind of file it came from."""

from typing import Any, Final

import msgspec

from sandtrail.model.findings import SEVERITIES, Finding
from sandtrail.model.rule_sources import RuleSource

ASK_SECONDS: Final = 120
UNLISTED_HOST: Final = "egress-refused"  # under `ask`, a person can let such a host through


class Check(msgspec.Struct, frozen=True):
    """all, any or none of `parts`; or a fact that matches, equals or is within `value`."""

    how: str
    fact: str = ""
    value: Any = None
    parts: tuple["Check", ...] = ()


class Rule(msgspec.Struct, kw_only=True):
    id: str
    severity: str
    says: str
    when: Check
    after: Check | None = None
    same: tuple[str, str] | None = None  # a fact of the earlier event, and one of the later
    at_least: int = 1
    per: str | None = None
    author: str | None = None
    reference: str | None = None


class RuleSet(msgspec.Struct):
    """What a sandbox is given beside the default rules."""

    rules: list[Rule] = []
    disable: list[str] = []
    pause: list[str] = []  # rules' ids, and severities from which on
    kill: list[str] = []
    unsupported: list[str] = []  # each rule that was left out, and why
    block: list[str] = []
    ask: list[str] = []
    ask_seconds: float = ASK_SECONDS
    sources: list[RuleSource] = []

    @property
    def responds(self) -> bool:
        return bool(self.block or self.ask or self.pause or self.kill)

    def lists(self, response: str, rule: str, severity: str) -> bool:
        """Whether that response names the rule, or a severity that it reaches."""
        reached = SEVERITIES[: SEVERITIES.index(severity) + 1]
        return not {rule, *reached}.isdisjoint(getattr(self, response))

    def response_to(self, finding: Finding) -> str | None:
        """What follows a finding."""
        listing = (r for r in ("kill", "pause") if self.lists(r, finding.rule, finding.severity))
        return next(listing, None)
