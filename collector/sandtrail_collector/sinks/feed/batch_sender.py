"""Delivers in batches. A position moves only after its record has arrived, or is safely set aside,
so a failure can repeat records but never skip them."""

import contextlib
import logging
import random
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Final

import msgspec

from sandtrail.evidence import ocsf
from sandtrail.model.text import json_line
from sandtrail_collector.sinks.feed.destination import (
    DeliveryError,
    Destination,
    RefusedError,
    TooLargeError,
)
from sandtrail_collector.sinks.feed.progress import Progress, Shipment
from sandtrail_collector.sinks.feed.refused import Refused

_BATCH_BYTES: Final = 1_000_000
_RETRIES_AT_ONCE: Final = 50
_FIRST_RETRY_SECONDS: Final = 1.0
_LONGEST_RETRY_SECONDS: Final = 60.0

log = logging.getLogger(__name__)


class ClosingError(Exception):
    """The daemon is stopping."""


class Courier:
    def __init__(
        self,
        destination: Destination,
        progress: Progress,
        refused: Refused,
        closing: threading.Event,
        count_failure: Callable[[], None],
    ) -> None:
        self._destination, self._progress, self._refused = destination, progress, refused
        self._closing, self._count_failure = closing, count_failure
        self._batch_bytes = _BATCH_BYTES
        self._retry_at, self._retry_seconds = 0.0, _FIRST_RETRY_SECONDS

    def deliver(self, shipments: Iterable[Shipment]) -> None:
        batch, size = list[Shipment](), 0
        for shipment in shipments:
            if size and size + len(shipment.line) > self._batch_bytes:
                self._deliver(batch)
                batch, size = [], 0
            batch.append(shipment)
            size += len(shipment.line)
        if batch:
            self._deliver(batch)

    def retry_refused(self) -> None:
        if time.monotonic() < self._retry_at or not (files := self._refused.files()):
            return
        self._retry_at, taken = time.monotonic() + self._retry_seconds, 0  # also if this fails
        for path in random.sample(files, min(len(files), _RETRIES_AT_ONCE)):
            with contextlib.suppress(RefusedError, FileNotFoundError):  # an operator may delete it
                self._send([path.read_bytes()])
                path.unlink()
                taken += 1
        longer = min(2 * self._retry_seconds, _LONGEST_RETRY_SECONDS)
        self._retry_seconds = _FIRST_RETRY_SECONDS if taken else longer
        self._retry_at = time.monotonic() + self._retry_seconds

    def _deliver(self, batch: list[Shipment]) -> None:
        """A refused batch is halved until the records that cause it stand alone."""
        filled = [index for index, shipment in enumerate(batch) if shipment.line]
        try:
            if filled:
                self._send([batch[index].line for index in filled])
        except RefusedError as error:
            if len(filled) > 1:
                if isinstance(error, TooLargeError):
                    size = sum(len(shipment.line) for shipment in batch)
                    self._batch_bytes = min(self._batch_bytes, size // 2)
                middle = filled[len(filled) // 2]
                self.deliver(batch[:middle])
                self.deliver(batch[middle:])
                return
            self._set_aside(batch[filled[0]], error)
        self._progress.advance(batch)

    def _set_aside(self, shipment: Shipment, error: RefusedError) -> None:
        record = msgspec.json.decode(shipment.line)
        uid = record["metadata"]["uid"]
        reason = "the receiver refused a record, which is kept and will be offered again"
        # If this is refused too, the record was not the cause, and the feed waits as in an outage.
        self._send([json_line(ocsf.of_refusal(uid, record["time"], reason))])
        self._refused.keep(shipment)
        log.warning("the feed keeps record %r in %s: %s", uid, self._refused.folder, error)

    def _send(self, lines: Sequence[bytes]) -> None:
        if self._closing.is_set():
            raise ClosingError
        try:
            self._destination.send(lines)
        except DeliveryError:
            self._count_failure()
            raise
