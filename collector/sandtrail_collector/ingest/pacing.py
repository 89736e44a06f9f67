"""When to load journals that nobody has asked about.

gVisor slows down whenever another process takes a core, and each insert has a fixed cost and leaves
a part to merge. So loading waits for the sandboxes to pause. A request never waits for that.
"""

import time
from collections.abc import Callable
from typing import Final

MAX_BACKLOG_BYTES: Final = 4 * 2**20  # what the next request may have to load: a second or two
MAX_WAIT_SECONDS: Final = 30


class Pacing:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._backlog, self._loaded_at = 0, clock()

    def can_wait(self, backlog: int) -> bool:
        """Asked at intervals, with the bytes of journal that are not loaded. If not, load them."""
        is_overdue = self._clock() - self._loaded_at >= MAX_WAIT_SECONDS
        if self._backlog < backlog < MAX_BACKLOG_BYTES and not is_overdue:
            self._backlog = backlog
            return True
        self._backlog, self._loaded_at = 0, self._clock()
        return False
