"""A rule once it is read, whichever kind of file it came from."""

from typing import Any

import msgspec

from sandtrail.model.findings import SEVERITIES, Finding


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

    def response_to(self, finding: Finding) -> str | None:
        reached = SEVERITIES[: SEVERITIES.index(finding.severity) + 1]
        for response, triggers in (("kill", self.kill), ("pause", self.pause)):
            if {finding.rule, *reached}.intersection(triggers):
                return response
        return None
