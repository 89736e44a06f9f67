"""Sends the feed's records in batches, and sets aside those that the receiver refuses."""

import contextlib
import logging
import random
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Final

import msgspec

from sandtrail.evidence import ocsf
from sandtrail.model.text import json_line
from sandtrail_collector.sinks.feed.endpoint import RefusedError, TooLargeError
from sandtrail_collector.sinks.feed.records import FeedRecord, RefusedRecords
from sandtrail_collector.sinks.runner import Backoff
from sandtrail_collector.store.positions import Positions

_BATCH_BYTES: Final = 1_000_000
_RETRIES_AT_ONCE: Final = 50

log = logging.getLogger(__name__)


class BatchSender:
    """A position moves only after its record has arrived, or is safely on disk to be retried."""

    def __init__(
        self,
        send: Callable[[Sequence[bytes]], None],
        positions: Positions,
        refused: RefusedRecords,
        count_refusal: Callable[[], None],
    ) -> None:
        self._send, self._positions, self._refused = send, positions, refused
        self._count_refusal = count_refusal
        self._batch_bytes = _BATCH_BYTES
        self._retry_at, self._backoff = 0.0, Backoff(1, 60)

    def deliver(self, records: Iterable[FeedRecord]) -> None:
        batch, size = list[FeedRecord](), 0
        for record in records:
            if size and size + len(record.line) > self._batch_bytes:
                self._deliver(batch)
                batch, size = [], 0
            batch.append(record)
            size += len(record.line)
        if batch:
            self._deliver(batch)

    def retry_refused(self) -> None:
        if time.monotonic() < self._retry_at or not (files := self._refused.files()):
            return
        self._retry_at = time.monotonic() + self._backoff.seconds  # in case this raises
        is_any_accepted = False
        for path in random.sample(files, min(len(files), _RETRIES_AT_ONCE)):
            try:
                with contextlib.suppress(FileNotFoundError):  # an operator may delete it
                    self._send([path.read_bytes()])
                    path.unlink()
                    is_any_accepted = True
            except RefusedError:
                self._count_refusal()
        self._retry_at = time.monotonic() + self._backoff.update(has_failed=not is_any_accepted)

    def _deliver(self, batch: list[FeedRecord]) -> None:
        """A refused batch is halved until the records that cause it stand alone."""
        filled = [index for index, record in enumerate(batch) if record.line]
        try:
            if filled:
                self._send([batch[index].line for index in filled])
        except RefusedError as error:
            self._count_refusal()
            if len(filled) > 1:
                if isinstance(error, TooLargeError):
                    size = sum(len(record.line) for record in batch)
                    self._batch_bytes = min(self._batch_bytes, size // 2)
                middle = filled[len(filled) // 2]
                self.deliver(batch[:middle])
                self.deliver(batch[middle:])
                return
            self._set_aside(batch[filled[0]], error)
        self._positions.set_together({k: n for record in batch for k, n in record.offsets.items()})

    def _set_aside(self, record: FeedRecord, error: RefusedError) -> None:
        fields = msgspec.json.decode(record.line)
        uid = fields["metadata"]["uid"]
        reason = "the receiver refused a record, which is kept and will be offered again"
        # If this is refused too, the record was not the cause, and the feed waits as in an outage.
        self._send([json_line(ocsf.of_refusal(uid, fields["time"], reason))])
        self._refused.keep(record)
        log.warning("the feed keeps record %r in %s: %s", uid, self._refused.folder, error)
