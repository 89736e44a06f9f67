"""What a command gave, and what it did."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from sandtrail.account.model import Account, Effects
from sandtrail.rules.model import Finding


@dataclass(frozen=True)
class Result:
    exit_code: int
    stdout: str
    stderr: str
    truncated: bool  # the middle of either stream was left out, for `max_output`
    ended_by: str | None  # the limit that ended it: time, memory or pids
    trace_id: str
    span_id: str
    call: str
    _read_account: Callable[[], Account] = field(repr=False, compare=False)

    @property
    def timed_out(self) -> bool:
        return self.ended_by == "time"

    @functools.cached_property
    def _account(self) -> Account:
        return self._read_account()

    @property
    def findings(self) -> list[Finding]:
        """Those that the recorder raised for this call, the most severe first."""
        return self._account.findings

    @property
    def effects(self) -> Effects:
        """What this call's processes had done when it ended. Needs no daemon."""
        return self._account.effects
