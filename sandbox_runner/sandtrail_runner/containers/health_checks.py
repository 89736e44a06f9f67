"""Which of a container's commands are health checks. Docker says so, and a kubelet does not."""

import itertools
from collections import deque
from typing import Final

_MAX_COMMANDS: Final = 64
_STARTS_KEPT: Final = 8  # a liveness and a readiness probe may have the same command
_SHORTEST_PERIOD: Final = 0.9
_JITTER_SECONDS: Final = 0.1


class HealthChecks:
    """In a pod, a command is taken for one from its fourth start at a regular interval."""

    def __init__(self, declared: list[str] | None, *, is_in_a_pod: bool) -> None:
        self._known = {tuple(declared)} if declared else set()
        self._is_in_a_pod = is_in_a_pod
        self._starts: dict[tuple[str, ...], deque[float]] = {}

    def is_one(self, argv: list[str], now: float, *, has_a_trace: bool) -> bool:
        # Whoever gave a trace will look for this call. `kubectl exec` gives one through `env`.
        if has_a_trace or any("TRACEPARENT=" in word for word in argv):
            return False
        words = tuple(argv)
        if self._is_in_a_pod and words not in self._known and len(self._known) < _MAX_COMMANDS:
            self._starts[words] = starts = self._starts.pop(words, deque(maxlen=_STARTS_KEPT))
            if len(self._starts) > _MAX_COMMANDS:
                del self._starts[next(iter(self._starts))]
            if any(_is_regular(*earlier, now) for earlier in itertools.combinations(starts, 3)):
                self._known.add(words)
            starts.append(now)
        return words in self._known


def _is_regular(*times: float) -> bool:
    periods = [later - earlier for earlier, later in itertools.pairwise(times)]
    return min(periods) >= _SHORTEST_PERIOD and max(periods) - min(periods) <= 2 * _JITTER_SECONDS
