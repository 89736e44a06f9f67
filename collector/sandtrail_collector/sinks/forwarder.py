"""Sends a host's journals to its hub. The journals themselves are the buffer in an outage."""

import contextlib
import logging
import operator
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import sandtrail
from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol import approvals
from sandtrail.record import journal
from sandtrail.record.journal import Kind, Position
from sandtrail.record.seals import Signer
from sandtrail_collector.hub import messages
from sandtrail_collector.hub.messages import JOURNAL_ID, Delivery, Order, Outcome, Part, Receipt
from sandtrail_collector.sandboxes import recorders
from sandtrail_collector.sinks.hub_client import HubClient
from sandtrail_collector.sinks.runner import POLL_SECONDS, Round, Sender

_REFUSED_SECONDS: Final = 60
_PART_BYTES: Final = 2**20
_DELIVERY_BYTES: Final = 4 * 2**20
_DONE: Final = -1  # in place of an offset

log = logging.getLogger(__name__)


class Forwarder(Sender):
    """Each round is one delivery: a heartbeat, new journal entries, approvals and outcomes."""

    title = "forwarding"
    longest_backoff_seconds = 5  # the hub takes a longer silence for a lost host
    close_seconds = 5  # a hub that hangs must not hold up a restart

    def __init__(self, home: Home, config: Config) -> None:
        super().__init__(home)
        self._host, self._client = config.host, HubClient(config, Signer(home))
        self._hub: str | None = None
        self._offsets: dict[str, int] = {}
        self._refused: dict[str, tuple[float, str]] = {}  # when to try again, and why it was
        self._outcomes: list[Outcome] = []

    def still_needs(self, path: Path) -> bool:
        is_done = self._offsets.get(path.stem) == _DONE
        return not (is_done or self._home.key_of_imported(path.stem).exists())

    def _send_due(self) -> Round:
        # The first delivery is empty: its receipt says which hub's positions apply.
        parts, has_more, waiting_bytes = self._parts() if self._hub else ([], True, 0)
        self.lag.is_behind = has_more or bool(self._refused)
        outcomes = list(self._outcomes)
        delivery = Delivery(
            messages.VERSION, sandtrail.__version__, self._host, self.lag.seconds,
            waiting_bytes, parts, outcomes, approvals.waiting_in(self._home, POLL_SECONDS),
        )  # fmt: skip
        receipt = self._client.deliver(delivery)
        del self._outcomes[: len(outcomes)]
        if receipt.hub != self._hub:
            self._hub, self._offsets = receipt.hub, self._positions.of(f"hub {receipt.hub}")
            self._refused.clear()
        else:
            self._store_offsets(parts, receipt)
        if receipt.closed_in_all < operator.countOf(self._offsets.values(), _DONE):
            log.warning("the hub has lost journals, so all are offered again")
            self._positions.forget(f"hub {self._hub}")
            self._offsets = {}
        for order in receipt.orders:
            threading.Thread(target=self._execute, args=[order], daemon=True).start()
        problem = next((f"the hub refused {why}" for _, why in self._refused.values()), None)
        return Round(has_more, is_blocked=bool(self._refused), problem=problem)

    def _store_offsets(self, parts: list[Part], receipt: Receipt) -> None:
        for part in parts:
            self._refused.pop(part.id, None)
            if reason := receipt.refusals.get(part.id):
                self._refused[part.id] = (time.monotonic() + _REFUSED_SECONDS, reason)
                continue
            offset = _DONE if part.id in receipt.closed else receipt.offsets[part.id]
            if offset != self._offsets.get(part.id):
                self._offsets[part.id] = offset
                self._positions.set(f"hub {self._hub}", part.id, offset)

    def _parts(self) -> tuple[list[Part], bool, int]:
        """What to send now, whether more is ready, and how many bytes the hub lacks."""
        parts, room, has_more, waiting_bytes = list[Part](), _DELIVERY_BYTES, False, 0
        # Newest first, so that a backlog holds up no running sandbox.
        for _, size, path in sorted(self._unfinished(), reverse=True):
            offset = self._offsets.get(path.stem, Position().offset)
            waiting_bytes += max(0, size - offset)
            if time.monotonic() < self._refused.get(path.stem, (0, ""))[0]:
                continue
            if room <= 0 or len(parts) == messages.MAX_PARTS:
                has_more = True
                continue
            with contextlib.suppress(FileNotFoundError):
                parts.append(part := _part_of(path, offset, path.parent == self._home.journals))
                room, has_more = room - len(part.entries), has_more or not part.is_all
        return parts, has_more, waiting_bytes

    def _unfinished(self) -> Iterator[tuple[int, int, Path]]:
        for folder in (self._home.journals, self._home.span_journals):
            for name in os.listdir(folder):
                stem = name.removesuffix(journal.SUFFIX)
                is_open = stem != name and self._offsets.get(stem) != _DONE
                if is_open and JOURNAL_ID.fullmatch(stem) and self.still_needs(folder / name):
                    with contextlib.suppress(FileNotFoundError):
                        status = (folder / name).stat()
                        yield status.st_mtime_ns, status.st_size, folder / name

    def _execute(self, order: Order) -> None:
        outcome = Outcome(order.id)
        try:
            if order.decision:
                outcome.approval = approvals.decide(self._home, order.sandbox_id, order.decision)
            else:
                outcome.sandbox = recorders.order(self._home, order.sandbox_id, order.verb)
        except (SandtrailError, OSError) as error:
            outcome.failure = str(error)
        self._outcomes.append(outcome)


def _part_of(path: Path, offset: int, is_of_a_sandbox: bool) -> Part:
    # Check before reading: if the writer is gone now, the file is complete.
    has_ended, end, is_all = not journal.is_being_written(path), offset, True
    with path.open("rb") as file:
        last = offset
        for kind, last in journal.outline(file, offset):
            if end - offset >= _PART_BYTES:
                is_all = False
                break
            end = last if kind == Kind.SEAL or not is_of_a_sandbox else end
        end = last if has_ended and is_all else end
        entries = os.pread(file.fileno(), end - offset, offset)
    return Part(path.stem, is_of_a_sandbox, offset, entries, is_all, has_ended and is_all)
