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
from sandtrail.model.text import printable
from sandtrail.record import journal
from sandtrail.record.journal import Kind, Position
from sandtrail.record.seals import Signer
from sandtrail_collector.hub import messages
from sandtrail_collector.hub.messages import Delivery, Order, Outcome, Part, Receipt
from sandtrail_collector.sandboxes import recorders
from sandtrail_collector.sinks.lag import Lag
from sandtrail_collector.sinks.uplink import Uplink
from sandtrail_collector.store.positions import Positions

_PAUSE_SECONDS: Final = 0.5
_LONGEST_PAUSE_SECONDS: Final = 5.0
_REFUSED_SECONDS: Final = 60
_PART_BYTES: Final = 2**20
_DELIVERY_BYTES: Final = 4 * 2**20
_DONE: Final = -1  # in place of an offset

log = logging.getLogger(__name__)


class Forwarder:
    def __init__(self, home: Home, config: Config) -> None:
        self.lag = Lag()
        self.problem: str | None = None
        self.failures = self.waiting_bytes = 0
        self._home, self._host = home, config.host
        self._uplink = Uplink(config, Signer(home))
        self._hub: str | None = None
        self._offsets: dict[str, int] = {}
        self._refused: dict[str, tuple[float, str]] = {}  # when to try again, and why it was
        self._outcomes: list[Outcome] = []
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="forwarder", daemon=True)
        self._thread.start()

    def still_needs(self, path: Path) -> bool:
        is_own = not self._home.key_of_imported(path.stem).exists()
        return is_own and self._offsets.get(path.stem) != _DONE

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_LONGEST_PAUSE_SECONDS)  # a hub that hangs must not hold up a restart

    def _run(self) -> None:
        pause = 0.0
        while not self._closing.wait(pause):
            try:
                with contextlib.closing(Positions(self._home.export_state)) as positions:
                    while not self._closing.wait(0 if self._round(positions) else _PAUSE_SECONDS):
                        pause = 0
            except Exception as error:
                if not isinstance(error, SandtrailError):
                    log.exception("cannot forward")
                self.failures, self.lag.is_behind = self.failures + 1, True
                self._report(f"forwarding is held up: {error}")
                pause = min(2 * pause or _PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._uplink.close()

    def _report(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s", printable(problem))
        self.problem = problem

    def _round(self, positions: Positions) -> bool:
        """Returns whether more is waiting."""
        parts, is_cut = self._parts() if self._hub else ([], True)
        self.lag.is_behind = is_cut or bool(self._refused)
        outcomes = list(self._outcomes)
        delivery = Delivery(
            messages.VERSION, sandtrail.__version__, self._host, self.lag.seconds,
            self.waiting_bytes, parts, outcomes,
        )  # fmt: skip
        receipt = self._uplink.deliver(delivery)
        del self._outcomes[: len(outcomes)]
        if receipt.hub != self._hub:
            self._hub, self._offsets = receipt.hub, positions.of(f"hub {receipt.hub}")
            self._refused.clear()
        else:
            self._note(parts, receipt, positions)
        if receipt.closed_in_all < operator.countOf(self._offsets.values(), _DONE):
            log.warning("the hub has lost journals, so all are offered again")
            positions.forget(f"hub {self._hub}")
            self._offsets = {}
        for order in receipt.orders:
            threading.Thread(target=self._obey, args=[order], daemon=True).start()
        self._report(next((f"the hub refused {why}" for _, why in self._refused.values()), None))
        return is_cut

    def _note(self, parts: list[Part], receipt: Receipt, positions: Positions) -> None:
        for part in parts:
            self._refused.pop(part.id, None)
            if reason := receipt.refusals.get(part.id):
                self._refused[part.id] = (time.monotonic() + _REFUSED_SECONDS, reason)
                continue
            offset = _DONE if part.id in receipt.closed else receipt.offsets[part.id]
            if offset != self._offsets.get(part.id):
                self._offsets[part.id] = offset
                positions.set(f"hub {self._hub}", part.id, offset)

    def _parts(self) -> tuple[list[Part], bool]:
        """The journals that changed last come first, so that a backlog holds up nothing live."""
        parts, room, is_cut, waiting_bytes = list[Part](), _DELIVERY_BYTES, False, 0
        for _, size, path in sorted(self._unfinished(), reverse=True):
            offset = self._offsets.get(path.stem, Position().offset)
            waiting_bytes += max(0, size - offset)
            if time.monotonic() < self._refused.get(path.stem, (0, ""))[0]:
                continue
            if room <= 0 or len(parts) == messages.MAX_PARTS:
                is_cut = True
                continue
            with contextlib.suppress(FileNotFoundError):
                parts.append(part := _part_of(path, offset, path.parent == self._home.journals))
                room, is_cut = room - len(part.entries), is_cut or not part.is_all
        self.waiting_bytes = waiting_bytes
        return parts, is_cut

    def _unfinished(self) -> Iterator[tuple[int, int, Path]]:
        for folder in (self._home.journals, self._home.span_journals):
            for name in os.listdir(folder):
                stem = name.removesuffix(journal.SUFFIX)
                is_open = stem != name and self._offsets.get(stem) != _DONE
                if (
                    is_open
                    and messages.JOURNAL_ID.fullmatch(stem)
                    and self.still_needs(folder / name)
                ):
                    with contextlib.suppress(FileNotFoundError):
                        status = (folder / name).stat()
                        yield status.st_mtime_ns, status.st_size, folder / name

    def _obey(self, order: Order) -> None:
        try:
            outcome = Outcome(order.id, recorders.order(self._home, order.sandbox_id, order.verb))
        except (SandtrailError, OSError) as error:
            outcome = Outcome(order.id, failure=str(error))
        self._outcomes.append(outcome)


def _part_of(path: Path, offset: int, is_of_a_sandbox: bool) -> Part:
    # Asked first: a writer that is gone has written all that it ever will.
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
