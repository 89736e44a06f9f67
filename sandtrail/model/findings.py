"""What a rule found, and what a person decided about it."""

from collections.abc import Collection, Iterable
from typing import Any, Final

import msgspec

from sandtrail.model.events import rfc3339
from sandtrail.model.records import SandboxRecord

SEVERITIES: Final = ("info", "low", "medium", "high", "critical")
ORIGINS: Final = ("host", "user", "repository", "agent")


def is_at_least(severity: str, threshold: str) -> bool:
    return SEVERITIES.index(severity) >= SEVERITIES.index(threshold)


class Alert(msgspec.Struct, kw_only=True):
    """What a rule has to say, and where it arose. Findings and approvals share it."""

    id: str
    rule: str
    severity: str
    message: str
    time_ns: int
    sandbox: str
    sandbox_id: str
    host: str | None = None
    user: str | None = None
    repository: str | None = None
    agent: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    call: str | None = None


class Finding(Alert, kw_only=True):
    """One rule's matches in one tool call."""

    events: list[int] = []  # the first hundred, by their `seq`
    count: int = 1
    path: str | None = None  # the one file, or the deepest folder, that has all its matches
    author: str | None = None
    reference: str | None = None
    response: str | None = None  # block, ask, pause or kill
    status: str = "open"  # or acknowledged, suppressed
    status_reason: str | None = None
    status_by: str | None = None
    exception: str | None = None  # the id of the one that covers it

    def to_dict(self) -> dict[str, Any]:
        return {"time": rfc3339(self.time_ns), **msgspec.structs.asdict(self)}


def origin_of(sandbox: SandboxRecord) -> dict[str, Any]:
    """The fields by which a finding says where it arose."""
    return {
        "sandbox": sandbox.name, "sandbox_id": sandbox.id, "host": sandbox.host,
        "user": sandbox.user, "repository": sandbox.repository, "agent": sandbox.agent,
    }  # fmt: skip


def origins_that_differ(findings: Collection[Finding]) -> list[str]:
    """Those of `ORIGINS` that tell these findings apart, and so are worth a column."""
    return [name for name in ORIGINS if len({getattr(f, name) for f in findings}) > 1]


def most_severe_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda f: (-SEVERITIES.index(f.severity), f.time_ns))


class Triage(msgspec.Struct):
    finding: str
    status: str
    reason: str | None
    user: str
    time_ns: int
