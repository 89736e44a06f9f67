"""A rule once it is read, whichever kind of file it came from, and what it finds."""

from collections.abc import Iterable
from typing import Any, Final

import msgspec

from sandtrail.events import rfc3339

SEVERITIES: Final = ("info", "low", "medium", "high", "critical")


def is_at_least(severity: str, threshold: str) -> bool:
    return SEVERITIES.index(severity) >= SEVERITIES.index(threshold)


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

    def response_to(self, finding: "Finding") -> str | None:
        reached = SEVERITIES[: SEVERITIES.index(finding.severity) + 1]
        for response, triggers in (("kill", self.kill), ("pause", self.pause)):
            if {finding.rule, *reached}.intersection(triggers):
                return response
        return None


class Finding(msgspec.Struct, kw_only=True):
    """One rule's matches in one tool call."""

    id: str
    rule: str
    severity: str
    message: str
    time_ns: int
    sandbox: str
    sandbox_id: str
    trace_id: str | None = None
    span_id: str | None = None
    call: str | None = None
    events: list[int] = []  # the first hundred, by their `seq`
    count: int = 1
    author: str | None = None
    reference: str | None = None
    response: str | None = None  # pause or kill
    status: str = "open"  # or acknowledged, suppressed
    status_reason: str | None = None
    status_by: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"time": rfc3339(self.time_ns), **msgspec.structs.asdict(self)}


def most_severe_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (-SEVERITIES.index(f.severity), f.time_ns))


class Triage(msgspec.Struct):
    finding: str
    status: str
    reason: str | None
    user: str
    time_ns: int
