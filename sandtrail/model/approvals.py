"""An act that a policy holds until a person decides."""

from typing import Any, Final

import msgspec

from sandtrail.model.events import rfc3339

ASKED, APPROVED, DENIED = "ask", "approve", "deny"  # in the journal's actions
NOBODY: Final = "sandtrail"  # as the user of an action that no person took


class Approval(msgspec.Struct, kw_only=True):
    id: str
    rule: str
    severity: str
    message: str
    covers: str  # what an answer for the rest of the sandbox applies to
    time_ns: int
    expires_ns: int  # when it is denied
    sandbox: str
    sandbox_id: str
    host: str | None = None
    user: str | None = None
    repository: str | None = None
    agent: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    call: str | None = None
    command: str | None = None  # of the process that waits

    def to_dict(self) -> dict[str, Any]:
        times = {"time": rfc3339(self.time_ns), "expires": rfc3339(self.expires_ns)}
        return times | msgspec.structs.asdict(self)


class Waiting(msgspec.Struct):
    approvals: list[Approval] = []
