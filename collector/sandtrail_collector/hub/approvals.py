"""What waits for a person on a hub's hosts, by each host's last delivery."""

import re
import time
from collections.abc import Callable
from typing import Final

import msgspec

from sandtrail.model.api import ApprovalList
from sandtrail.model.approvals import Approval
from sandtrail.model.events import MAX_TIME_NS
from sandtrail.model.findings import SEVERITIES

MAX_A_HOST: Final = 1000
_CURRENT_SECONDS: Final = 10  # a host that reports does so twice a second
_ID: Final = re.compile(r"[0-9a-z]{1,64}")  # people paste it into a shell


class HostApprovals:
    """Kept in memory only, because each delivery repeats all that waits."""

    def __init__(self, host_of: Callable[[str], str | None]) -> None:
        self._host_of = host_of
        self._reports: dict[str, tuple[float, ApprovalList]] = {}

    def take(self, host: str, reported: ApprovalList) -> None:
        """A host speaks only for the sandboxes whose journals it has sent."""

        def is_its_own(sandbox_id: str) -> bool:
            return (self._host_of(sandbox_id) or "").lower() == host.lower()

        approvals = [
            msgspec.structs.replace(approval, host=host)
            for approval in reported.approvals[:MAX_A_HOST]
            if _is_well_formed(approval) and is_its_own(approval.sandbox_id)
        ]
        silent = list(filter(is_its_own, reported.silent[:MAX_A_HOST]))
        self._reports[host.lower()] = (time.monotonic(), ApprovalList(approvals, silent))

    def added_to(self, own: ApprovalList) -> ApprovalList:
        approvals, silent = list(own.approvals), list(own.silent)
        for heard, report in list(self._reports.values()):
            if time.monotonic() - heard < _CURRENT_SECONDS:
                approvals += report.approvals
                silent += report.silent
            else:  # no answer could reach it now
                silent += {a.sandbox_id for a in report.approvals if a.expires_ns > time.time_ns()}
        return ApprovalList(sorted(approvals, key=lambda approval: approval.time_ns), silent)


def _is_well_formed(approval: Approval) -> bool:
    has_times = 0 <= approval.time_ns <= approval.expires_ns < MAX_TIME_NS
    return has_times and approval.severity in SEVERITIES and bool(_ID.fullmatch(approval.id))
