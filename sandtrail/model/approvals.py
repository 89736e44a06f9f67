"""An act that a policy holds until a person decides."""

from typing import Any, Final

import msgspec

from sandtrail.model.events import rfc3339
from sandtrail.model.findings import Alert

ASKED, APPROVED, DENIED = "ask", "approve", "deny"  # in the journal's actions
NOBODY: Final = "sandtrail"  # as the user of an action that no person took


class Approval(Alert, kw_only=True):
    covers: str  # what an answer for the rest of the sandbox applies to
    expires_ns: int  # when it is denied
    command: str | None = None  # of the process that waits

    def to_dict(self) -> dict[str, Any]:
        times = {"time": rfc3339(self.time_ns), "expires": rfc3339(self.expires_ns)}
        return times | msgspec.structs.asdict(self)


class Waiting(msgspec.Struct):
    approvals: list[Approval] = []
