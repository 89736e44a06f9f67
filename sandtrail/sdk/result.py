"""What a command gave, and what it did."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from sandtrail.account.model import Effects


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
    _read_effects: Callable[[], Effects] = field(repr=False, compare=False)

    @property
    def timed_out(self) -> bool:
        return self.ended_by == "time"

    @functools.cached_property
    def effects(self) -> Effects:
        """What this call's processes had done when it ended. Needs no daemon."""
        return self._read_effects()
