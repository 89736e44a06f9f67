"""The loop that every sender runs: its thread, backoff, failure count, lag and logging."""

import abc
import contextlib
import logging
import math
import sqlite3
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Final

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import printable
from sandtrail_collector.services import Database
from sandtrail_collector.store.positions import Positions

POLL_SECONDS: Final = 0.5
_LONGEST_AFTER_A_REFUSAL: Final = 900
_REFUSALS_TO_STAY_FOR: Final = 8

log = logging.getLogger(__name__)


class DeliveryError(SandtrailError):
    """The records may not have arrived. The message holds no credential."""


class LastingError(DeliveryError):
    """A refusal that will be repeated until someone changes the receiver or the settings."""


class StopSending(Exception):
    """Ends a sender's thread, without counting as a failure."""


class Backoff:
    """A delay that doubles with each failure in a row, up to a limit."""

    def __init__(self, first: float, longest: float) -> None:
        self.seconds = self._first = first
        self._longest = longest

    def update(self, *, has_failed: bool) -> float:
        self.seconds = min(2 * self.seconds, self._longest) if has_failed else self._first
        return self.seconds


class Lag:
    """How long a sender has had something that it has not delivered."""

    def __init__(self) -> None:
        self._since: float | None = time.monotonic()

    @property
    def is_behind(self) -> bool:
        return self._since is not None

    @is_behind.setter
    def is_behind(self, is_behind: bool) -> None:
        self._since = (self._since or time.monotonic()) if is_behind else None

    @property
    def seconds(self) -> float:
        since = self._since
        return time.monotonic() - since if since else 0


@dataclass(frozen=True)
class Round:
    """What is left after a round that did not fail."""

    has_more: bool = False  # the next round starts at once
    is_blocked: bool = False  # something is due that cannot be sent now
    problem: str | None = None


class Sender(abc.ABC):
    """Calls `_send_due` again and again in a thread, backing off while it raises.

    A subclass stores a position only after delivery, so a failure can repeat records but never
    skip them.
    """

    title: ClassVar[str]  # in messages
    longest_backoff_seconds: ClassVar[float] = 15
    close_seconds: ClassVar[float | None] = None  # how long `close` waits for a round to end

    def __init__(self, home: Home, prefix: str = "") -> None:
        self.lag, self.failures = Lag(), 0
        self.problem: str | None = None
        self._home, self._positions = home, Positions(home.export_state, prefix)
        self._backoff = Backoff(POLL_SECONDS, self.longest_backoff_seconds)
        self._refusals = 0  # lasting ones, in a row
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name=self.title, daemon=True)

    @property
    def can_catch_up(self) -> bool:
        return self.lag.is_behind and self._refusals < _REFUSALS_TO_STAY_FOR

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(self.close_seconds)

    def run_round(self) -> float:
        """Send what is due, and return the seconds to wait before the next round."""
        try:
            left = self._send_due()
        except StopSending:
            raise
        except Exception as error:
            cause = str(error)
            if not isinstance(error, SandtrailError | OSError | sqlite3.Error):
                log.exception("%s has failed unexpectedly", self.title)
                cause = f"see {self._home.daemon_log}"
            self.failures += 1
            self.lag.is_behind = True
            self._report(f"{self.title} is failing, and will resume: {cause}")
            self._refusals = self._refusals + 1 if isinstance(error, LastingError) else 0
            refused = min(POLL_SECONDS * 2.0 ** min(self._refusals, 20), _LONGEST_AFTER_A_REFUSAL)
            return max(self._backoff.update(has_failed=True), refused)
        self._refusals = 0
        self.lag.is_behind = left.has_more or left.is_blocked
        self._report(left.problem)
        pause = self._backoff.update(has_failed=False)
        return 0 if left.has_more else pause

    @abc.abstractmethod
    def _send_due(self) -> Round: ...

    def _stop_if_closing(self) -> None:
        if self._closing.is_set():
            raise StopSending

    def _run(self) -> None:
        with contextlib.suppress(StopSending), contextlib.closing(self._positions):
            while not self._closing.wait(self.run_round()):
                pass

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            log.warning("%s", printable(problem or f"{self.title} has resumed"))
        self.problem = problem


class DatabaseSender(Sender):
    """A sender of stored rows. It queries nothing until the ingester has inserted something."""

    recheck_seconds: ClassVar[float] = math.inf  # for rows that another daemon inserts

    def __init__(self, home: Home, database: Callable[[], Database], prefix: str = "") -> None:
        super().__init__(home, prefix)
        self._database = database
        self._sent_version: object = None

    def _send_due(self) -> Round:
        database = self._database()
        ingester, period = database.ingester, time.monotonic() // self.recheck_seconds
        if (version := (ingester, ingester.inserts, period)) != self._sent_version:
            self._sent_version = None
            if self._send_rows(database):
                self._sent_version = version
        return Round()

    @abc.abstractmethod
    def _send_rows(self, database: Database) -> bool:
        """Return whether there is no need to look again before the next insert."""
