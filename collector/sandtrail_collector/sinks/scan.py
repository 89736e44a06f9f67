"""Finds the rows that are due without reading a whole table each time, and without trusting time.

Rows are spread over buckets, and the database gives a checksum of each. A bucket is read only if
that has changed since it last held nothing due. Checksums are kept in memory: a start reads all.
"""

from collections.abc import Callable, Iterable
from typing import Any, Final, Generic, TypeVar

import msgspec

from sandtrail.model.findings import Finding, is_at_least
from sandtrail_collector.query.queries import TRIAGED_FINDINGS
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.store.positions import Positions

T = TypeVar("T")
_BUCKETS: Final = 512
_ROWS_AT_ONCE: Final = 50_000


class _Bucket(msgspec.Struct, frozen=True):
    number: int
    rows: int
    checksum: int


class ChangeScan(Generic[T]):
    def __init__(self, row_type: type[T], select: str, key: str, state: str) -> None:
        """`key` is the columns that identify a row of `select`, and `state` those that change."""
        self._row_type = row_type
        bucket = f"cityHash64({key}) % {_BUCKETS}"
        checksum = f"cityHash64({key}, {state})"
        self._sums = f"""SELECT {bucket} AS number, count() AS rows,
                         sum({checksum}) AS checksum FROM ({select}) GROUP BY 1"""
        self._rows = f"""SELECT {bucket} AS bucket, {checksum} AS checksum, * FROM ({select})
                         WHERE bucket IN {{numbers:Array(UInt16)}}"""
        self._settled: dict[int, _Bucket] = {}

    def due(self, store: Store, is_due: Callable[[T], bool]) -> list[T]:
        changed = [b for b in store.select(_Bucket, self._sums) if self._settled.get(b.number) != b]
        due: list[T] = []
        while changed:
            group, rows = [], 0
            while changed and rows < _ROWS_AT_ONCE:
                group.append(changed.pop())
                rows += group[-1].rows
            due += self._read(store, group, is_due)
        return due

    def _read(self, store: Store, group: list[_Bucket], is_due: Callable[[T], bool]) -> list[T]:
        numbers = {"numbers": [bucket.number for bucket in group]}
        due, unsettled = [], set()
        seen = {bucket.number: (0, 0) for bucket in group}
        for fields in store.select(dict[str, Any], self._rows, numbers):
            number = fields["bucket"]
            rows, checksum = seen[number]
            seen[number] = (rows + 1, (checksum + fields["checksum"]) % 2**64)
            if is_due(row := msgspec.convert(fields, self._row_type)):
                due.append(row)
                unsettled.add(number)
                self._settled.pop(number, None)
        # Keep the checksums of what was read: during a rebuild, rows can vanish between queries.
        self._settled |= {n: _Bucket(n, *sums) for n, sums in seen.items() if n not in unsettled}
        return due


class UnsentFindings:
    """The findings that a receiver has yet to get, for receivers that get each only once."""

    def __init__(
        self, positions: Positions, kind: str, severity: str | None = None, *, alerts: bool = False
    ) -> None:
        """A receiver that `alerts` people gets none that an exception keeps quiet."""
        quiet = " WHERE exception IS NULL OR status = 'open'" * alerts
        self._positions, self._kind, self._severity = positions, kind, severity
        self._scan = ChangeScan(
            Finding, f"SELECT * FROM ({TRIAGED_FINDINGS}){quiet}", "id", "severity"
        )

    def due(self, store: Store) -> list[Finding]:
        return sorted(self._scan.due(store, self._is_due), key=lambda finding: finding.time_ns)

    def mark_sent(self, findings: Iterable[Finding]) -> None:
        self._positions.set_together({(self._kind, finding.id): 1 for finding in findings})

    def _is_due(self, finding: Finding) -> bool:
        is_wanted = not self._severity or is_at_least(finding.severity, self._severity)
        return is_wanted and self._positions.get(self._kind, finding.id) is None
