"""What one destination has received."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sandtrail.model.text import json_line
from sandtrail_collector.store.positions import Positions

Marks = dict[tuple[str, str], int]  # (what is counted, of which subject) -> how far


def digest(text: str | bytes) -> str:
    raw = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return hashlib.sha256(raw).hexdigest()[:15]  # as a number, it fits SQLite's integers


@dataclass(slots=True)
class Shipment:
    """A record, and the marks to store once it has arrived. Without a line, only the marks."""

    marks: Marks
    line: bytes = b""
    sandbox_id: str = ""

    @classmethod
    def of(cls, record: dict[str, Any], marks: Marks, sandbox_id: str = "") -> "Shipment":
        return cls(marks, json_line(record), sandbox_id)


class Progress:
    def __init__(self, positions: Positions, destination: str) -> None:
        self._positions, self._prefix = positions, f"feed {destination} "

    def of(self, kind: str, subject: str) -> int | None:
        return self._positions.get(self._prefix + kind, subject)

    def advance(self, shipments: Iterable[Shipment]) -> None:
        latest = {key: mark for shipment in shipments for key, mark in shipment.marks.items()}
        self._positions.set_together(
            {(self._prefix + kind, subject): mark for (kind, subject), mark in latest.items()}
        )
