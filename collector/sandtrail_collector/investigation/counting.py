"""Counts findings for `/metrics`, which must answer even while the database hangs."""

import contextlib
import threading
from typing import Any, Final, get_args

from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import SEVERITIES
from sandtrail.model.triage import Status
from sandtrail_collector.query.queries import TRIAGED_FINDINGS
from sandtrail_collector.services import Services

_WAIT_SECONDS: Final = 3
_SQL: Final = f"SELECT severity, status, count() AS n FROM ({TRIAGED_FINDINGS}) GROUP BY 1, 2"


class FindingCounter:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._counts: dict[tuple[str, str], int] = {}

    def counts(self) -> dict[tuple[str, str], int]:
        """By severity and status. Empty if they are not known now, as zero would be untrue."""
        with self._lock:
            if not (self._thread and self._thread.is_alive()):
                self._counts = {}
                self._thread = threading.Thread(target=self._count, name="count findings")
                self._thread.start()
            thread, counts = self._thread, self._counts
        thread.join(_WAIT_SECONDS)
        return dict(counts)

    def close(self) -> None:
        if self._thread:
            self._thread.join()

    def _count(self) -> None:
        with contextlib.suppress(SandtrailError):  # `failed_loads_total` says so
            rows = self._services.own().store.select(dict[str, Any], _SQL)
            zeros = {
                (severity, status): 0 for severity in SEVERITIES for status in get_args(Status)
            }
            self._counts.update(zeros | {(r["severity"], r["status"]): r["n"] for r in rows})
