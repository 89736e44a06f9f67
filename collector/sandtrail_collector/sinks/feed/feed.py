"""The feed's thread: it ships what is due, waits out failures, and says how it is doing."""

import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail_collector.services import Database
from sandtrail_collector.sinks.feed.actions import ActionBacklog
from sandtrail_collector.sinks.feed.batch_sender import ClosingError, Courier
from sandtrail_collector.sinks.feed.events import EventBacklog
from sandtrail_collector.sinks.feed.findings import FindingBacklog
from sandtrail_collector.sinks.feed.progress import Progress, digest
from sandtrail_collector.sinks.feed.refused import Refused
from sandtrail_collector.sinks.feed.settings import destination_of, selection_of
from sandtrail_collector.sinks.lag import Lag
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.store.positions import Positions

_PAUSE_SECONDS: Final = 0.5
_LONGEST_PAUSE_SECONDS: Final = 15.0
_ROUND_SECONDS: Final = 5.0  # after which a backlog of events gives way to new findings
_RECHECK_SECONDS: Final = 30.0  # for rows that this daemon's ingester did not insert

log = logging.getLogger(__name__)


class Feed:
    def __init__(
        self,
        home: Home,
        config: Config,
        synced: Callable[[], Database],
        review: Callable[[], object],
    ) -> None:
        self.lag = Lag()
        self.problem: str | None = None
        self.failures = 0
        self._home, self._config, self._synced, self._review = home, config, synced, review
        self._selection = selection_of(config)
        self._destination = destination_of(config)
        self._key = digest(self._destination.identity)
        self._refused = Refused(home.path / "feed-refused" / self._key)
        self._shipped: frozenset[str] = frozenset()  # replaced whole, so that any thread may read
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="feed")
        self._thread.start()

    def has_shipped(self, sandbox_id: str) -> bool:
        """Whether it has ended, and its events and findings were all out at the last look."""
        return sandbox_id in self._shipped and not self._refused.has_any_of(sandbox_id)

    def still_needs(self, journal: Path) -> bool:
        if journal.parent == self._home.journals:
            return not self.has_shipped(journal.stem)
        return self.lag.is_behind

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                with contextlib.closing(Positions(self._home.export_state)) as positions:
                    self._keep_shipping(Progress(positions, self._key))
            except ClosingError:
                return
            except Exception as error:
                self._note_failure(error)
                self._closing.wait(_LONGEST_PAUSE_SECONDS)

    def _keep_shipping(self, progress: Progress) -> None:
        courier = Courier(
            self._destination, progress, self._refused, self._closing, self._count_failure
        )
        events = EventBacklog(progress, self._selection)
        findings = FindingBacklog(progress, self._config.feed_severity)
        actions = ActionBacklog(progress)
        pause, settled_at = 0.0, None
        while not self._closing.wait(pause):
            try:
                self._review()
                database = self._synced()
                ingester = database.ingester
                moment = (ingester, ingester.inserts, time.monotonic() // _RECHECK_SECONDS)
                has_moved = moment != settled_at and self._ship_round(
                    database.store, courier, events, findings, actions
                )
                settled_at = None if has_moved else moment
                courier.retry_refused()
                self._note_state(events.with_holes)
                pause = 0 if has_moved and events.has_more else _PAUSE_SECONDS
            except ClosingError:
                raise
            except Exception as error:
                self._note_failure(error)
                pause = min(max(2 * pause, _PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
                settled_at = None

    def _ship_round(
        self,
        store: Store,
        courier: Courier,
        events: EventBacklog,
        findings: FindingBacklog,
        actions: ActionBacklog,
    ) -> bool:
        """Whether anything could be shipped."""
        # Sandboxes first: the row that says that one has ended is stored after its findings.
        sandboxes, due_findings = events.due(store), findings.due(store)
        due_actions = actions.due(store)
        self._shipped = frozenset(events.finished - {due.sandbox_id for due in due_findings})
        has_moved = bool(due_findings or due_actions)
        if has_moved or sandboxes:
            self.lag.is_behind = True
        courier.deliver(due_findings)
        courier.deliver(actions.shipments(due_actions))
        deadline = time.monotonic() + _ROUND_SECONDS
        for page in events.pages(store, sandboxes):
            courier.deliver(page)
            has_moved |= bool(page)
            if self._closing.is_set() or (has_moved and time.monotonic() > deadline):
                break
        self.lag.is_behind = events.has_more or bool(events.with_holes)
        return has_moved

    def _count_failure(self) -> None:
        self.failures += 1

    def _note_state(self, with_holes: set[str]) -> None:
        problem = None
        if with_holes:
            problem = (
                f"the feed waits for events of sandbox {min(with_holes)} that the database lacks; "
                "run `sandtrail reindex`"
            )
        elif count := len(self._refused.files()):
            problem = (
                f"the feed's receiver refuses {count} of its records, which are offered again "
                f"from {self._refused.folder}"
            )
        self._report(problem)

    def _note_failure(self, error: Exception) -> None:
        self.lag.is_behind = True
        cause = str(error)
        if not isinstance(error, SandtrailError | OSError | sqlite3.Error):
            log.error("cannot feed", exc_info=error)
            cause = "the daemon's log says why"
        self._report(f"the feed is failing, and will resume: {cause}")

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            log.warning("%s", problem or "the feed has resumed")
        self.problem = problem
