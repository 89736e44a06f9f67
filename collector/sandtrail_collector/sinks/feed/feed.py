"""The feed's sender: findings first, then actions, then a page of each sandbox's events."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

from sandtrail.evidence import ocsf
from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import ALL_KINDS, Event
from sandtrail.model.records import ActionRecord
from sandtrail.model.text import json_line
from sandtrail.options.checks import parse_size
from sandtrail.summary import noise
from sandtrail_collector.query.event_filter import expand_kinds
from sandtrail_collector.services import Database
from sandtrail_collector.sinks.feed.batch_sender import BatchSender
from sandtrail_collector.sinks.feed.endpoint import Endpoint
from sandtrail_collector.sinks.feed.events import EventBacklog
from sandtrail_collector.sinks.feed.findings import FindingBacklog
from sandtrail_collector.sinks.feed.folder import Folder
from sandtrail_collector.sinks.feed.origins import subjects_of
from sandtrail_collector.sinks.feed.records import FeedRecord, RefusedRecords, digest
from sandtrail_collector.sinks.runner import DatabaseSender, Round
from sandtrail_collector.sinks.scan import ChangeScan

_ROUND_SECONDS: Final = 5.0  # after which a backlog of events gives way to new findings
_MIN_FILE_BYTES: Final = 4096
_ACTION: Final = "user, role, action, subject, detail"


class Feed(DatabaseSender):
    """Sends what is due to the folder or endpoint, and tells retention which journals it needs."""

    title = "the feed"
    recheck_seconds = 30  # on a shared server, another daemon may triage a finding

    def __init__(self, home: Home, config: Config, database: Callable[[], Database]) -> None:
        selection, self._destination = _selection_of(config), _destination_of(config)
        key = digest(self._destination.identity)
        super().__init__(home, database, prefix=f"feed {key} ")
        self._refused = RefusedRecords(home.path / "feed-refused" / key)
        self._batches = BatchSender(self._send, self._positions, self._refused, self._count_refusal)
        self._events = EventBacklog(self._positions, selection)
        self._findings = FindingBacklog(self._positions, config.feed_severity)
        self._actions = ChangeScan(ActionRecord, "SELECT * FROM actions", "time_ns", _ACTION)
        self._has_moved = False  # in this round
        self._shipped: frozenset[str] = frozenset()  # replaced whole, so that any thread may read

    def has_shipped(self, sandbox_id: str) -> bool:
        """Whether it has ended, and all its events and findings had been sent at the last look."""
        return sandbox_id in self._shipped and not self._refused.has_any_of(sandbox_id)

    def still_needs(self, journal: Path) -> bool:
        if journal.parent == self._home.journals:
            return not self.has_shipped(journal.stem)
        return self.lag.is_behind

    def _send_due(self) -> Round:
        self._has_moved = False
        super()._send_due()
        self._batches.retry_refused()
        has_more, with_holes, problem = self._events.has_more, self._events.with_holes, None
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
        return Round(has_more and self._has_moved, has_more or bool(with_holes), problem)

    def _send_rows(self, database: Database) -> bool:
        store = database.store
        # Sandboxes first: the row that says that one has ended is stored after its findings.
        sandboxes, findings = self._events.due(store), self._findings.due(store)
        actions = sorted(self._actions.due(store, self._is_unsent), key=lambda due: due.time_ns)
        self._shipped = frozenset(self._events.finished - {due.sandbox_id for due in findings})
        self._has_moved = bool(findings or actions)
        if self._has_moved or sandboxes:
            self.lag.is_behind = True
        self._batches.deliver(findings)
        subjects = subjects_of(store, actions)
        self._batches.deliver(
            FeedRecord({_key_of(a): 1}, json_line(ocsf.of_action(a, subjects.get(a.subject))))
            for a in actions
        )
        deadline = time.monotonic() + _ROUND_SECONDS
        for page in self._events.pages(store, sandboxes):
            self._batches.deliver(page)
            self._stop_if_closing()
            self._has_moved |= bool(page)
            if self._has_moved and time.monotonic() > deadline:
                break
        return not self._has_moved  # only the next look finds which sandboxes are now finished

    def _is_unsent(self, action: ActionRecord) -> bool:
        return self._positions.get(*_key_of(action)) is None

    def _send(self, lines: Sequence[bytes]) -> None:
        self._stop_if_closing()
        self._destination.send(lines)

    def _count_refusal(self) -> None:
        self.failures += 1


def _selection_of(config: Config) -> Callable[[Event], bool]:
    """The test for which events are sent. Gaps always are."""
    try:
        kinds = frozenset(expand_kinds(config.feed_kinds) or ALL_KINDS)
    except SandtrailError as error:
        raise SandtrailError(f"feed_kinds: {error}") from error
    return lambda event: (
        event.kind == "gap"
        or (event.kind in kinds and (config.feed_noise or not noise.is_noise(event)))
    )


def _destination_of(config: Config) -> Endpoint | Folder:
    if (file_bytes := parse_size(config.feed_file_size, "feed_file_size")) < _MIN_FILE_BYTES:
        raise SandtrailError(f"feed_file_size must be 4K or more, not {config.feed_file_size}")
    if "://" in (place := config.feed or ""):
        return Endpoint(place, config.feed_authorization)
    return Folder(Path(os.path.expanduser(place)), file_bytes, config.feed_files)


def _key_of(action: ActionRecord) -> tuple[str, str]:
    """Each action has its own position, because they are loaded in any order."""
    return "action", ocsf.action_uid(action)
