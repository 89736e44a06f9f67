"""Chooses what keep_days and keep_size remove, oldest first."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.model.api import Identity, Pruned, PrunedJournal
from sandtrail.model.events import rfc3339
from sandtrail.model.records import ActionRecord
from sandtrail.options.checks import parse_size
from sandtrail.record import journal
from sandtrail.record.contents import Contents
from sandtrail_collector.ingest.loader import Ingester
from sandtrail_collector.ingest.names import is_span_journal, path_of
from sandtrail_collector.query.queries import TRIAGED_FINDINGS
from sandtrail_collector.retention import holds
from sandtrail_collector.retention.references import (
    PRUNE,
    ReferenceReader,
    References,
    digests_of_restores,
)
from sandtrail_collector.store.clickhouse import Store

_DAY_NS: Final = 86_400 * 10**9
_EVIDENCE: Final = "evidence of an open high finding"
# Only a person's decision lets evidence go. An exception does not.
_OPEN_AND_HIGH: Final = f"""
    SELECT id, sandbox_id, trace_id, journal FROM ({TRIAGED_FINDINGS})
    WHERE severity IN ('high', 'critical')
    AND (status = 'open' OR id NOT IN (SELECT finding FROM triage))"""
_TRACES: Final = """
    SELECT DISTINCT sandbox_id, assumeNotNull(trace_id) AS trace FROM (
        SELECT DISTINCT sandbox_id, trace_id FROM events UNION ALL
        SELECT sandbox_id, trace_id FROM calls UNION ALL SELECT sandbox_id, trace_id FROM spans
    ) WHERE sandbox_id != '' AND trace_id != ''"""
_ROWS: Final = """
    SELECT toString(sandbox_id) AS name, 'events' AS of, count() AS rows FROM events GROUP BY 1
    UNION ALL SELECT sandbox_id, 'calls', count() FROM calls GROUP BY 1
    UNION ALL SELECT id, 'sandboxes', count() FROM sandboxes GROUP BY 1
    UNION ALL SELECT toString(journal), 'spans', count() FROM spans GROUP BY 1
    UNION ALL SELECT journal, 'findings', count() FROM findings GROUP BY 1
    UNION ALL SELECT journal, 'triage', count() FROM triage GROUP BY 1
    UNION ALL SELECT journal, 'actions', count() FROM actions GROUP BY 1"""
_TABLE_BYTES: Final = """SELECT name, ifNull(total_bytes, 0) AS bytes FROM system.tables
                         WHERE database = currentDatabase()"""


class _Sandbox(msgspec.Struct):
    id: str
    name: str
    parent: str | None
    children: list[str]
    ended_ns: int | None
    started_ns: int


@dataclass(eq=False)
class _Unit:
    """Journals that are removed together: an answer from only some would be incomplete."""

    journals: list[str] = field(default_factory=list)  # those that this home has
    ended_ns: int = 0
    spared: str | None = None
    is_shared: bool = False  # another home keeps some of its rows
    bytes: int = 0


class Retention:
    """Groups journals into units, spares those that are still needed, and removes the rest."""

    def __init__(
        self, home: Home, config: Config, needed_by: Sequence[Callable[[Path], bool]]
    ) -> None:
        self.has_limits = config.keep_days is not None or config.keep_size is not None
        self._home, self._config, self._needed_by = home, config, needed_by
        self._references = ReferenceReader(home)
        self._now_ns = 0  # one moment for a whole pruning

    def prune(self, store: Store, ingester: Ingester, caller: Identity, *, dry_run: bool) -> Pruned:
        if not self.has_limits:
            return Pruned(dry_run=dry_run, has_limits=False)
        references, self._now_ns = self._references.of_all(), time.time_ns()
        ingester.sync()  # so that the tables know of every journal that was just read
        sql = f"SELECT {', '.join(_Sandbox.__struct_fields__)} FROM sandboxes"
        sandboxes = {sandbox.id: sandbox for sandbox in store.select(_Sandbox, sql)}
        units = self._units(store, ingester, sandboxes, references)
        self._measure(store, units, references)
        pruned = self._choose(units, sandboxes, dry_run)
        if not dry_run:
            if pruned.removed:
                ingester.remove(_actions(pruned.removed, caller))
                ingester.sync()
            self._sweep_contents()
        return pruned

    def _units(
        self,
        store: Store,
        ingester: Ingester,
        sandboxes: Mapping[str, _Sandbox],
        references: Mapping[str, References],
    ) -> list[_Unit]:
        """Oldest first. A span journal comes after all the records that it refers to."""
        # From the journals too, in case the database has lost a hold.
        journaled = [action for found in references.values() for action in found.hold_actions]
        held = {hold.subject for hold in holds.in_force(journaled + holds.stored_actions(store))}
        rows = store.select(dict[str, Any], _OPEN_AND_HIGH)
        evidence = {name for row in rows for name in row.values() if name}
        shared = ingester.claims.claimed_elsewhere(references)
        own_records = [name for name in references if not is_span_journal(name)]
        unit_of: dict[str, _Unit] = {}
        for members in _connected([*sandboxes, *own_records], _links(store, sandboxes)):
            unit = _Unit(sorted(name for name in members if name in references))
            known = [sandboxes[name] for name in members if name in sandboxes]
            unit.ended_ns = max(map(self._age_start, known), default=0)
            unit.is_shared = any(s.id in shared or s.id not in references for s in known)
            if not held.isdisjoint(members):
                unit.spared = "on hold"
            elif any(name not in sandboxes for name in unit.journals):
                unit.spared = "unreadable"
            elif any(sandbox.ended_ns is None for sandbox in known):
                unit.spared = "running"
            else:
                unit.spared = self._why_in_use(unit.journals)
                self._spare_if(not evidence.isdisjoint(members), unit)
            unit_of |= dict.fromkeys(members, unit)
        units = [unit for unit in dict.fromkeys(unit_of.values()) if unit.journals]
        for row in store.select(dict[str, Any], "SELECT id, sandbox_id, trace_id FROM findings"):
            if owner := unit_of.get(row["sandbox_id"]) or unit_of.get(row["trace_id"]):
                unit_of[row["id"]] = owner
        for name in sorted(filter(is_span_journal, references)):
            units.append(unit := self._span_unit(name, references[name], unit_of, held))
            self._spare_if(not evidence.isdisjoint({name, *references[name].subjects}), unit)
        return sorted(units, key=lambda unit: unit.ended_ns)

    def _span_unit(
        self, name: str, found: References, unit_of: Mapping[str, _Unit], held: set[str]
    ) -> _Unit:
        records = {unit_of[subject] for subject in found.subjects if subject in unit_of}
        written_ns = path_of(self._home, name).stat().st_mtime_ns
        unit = _Unit([name], max([written_ns, *(record.ended_ns for record in records)]))
        if not found.is_known:
            unit.spared = "unreadable"
        elif found.has_exceptions:
            unit.spared = "a record of exceptions"
        elif found.hold_actions or (found.is_upkeep and found.subjects):
            unit.spared = "a record of holds or pruning"
        elif not held.isdisjoint(found.subjects):
            unit.spared = "on hold"
        elif any(record.spared == _EVIDENCE for record in records):
            unit.spared = _EVIDENCE
        elif any(record.spared or record.is_shared for record in records):
            unit.spared = "part of a record that stays"
        else:
            unit.spared = self._why_in_use([name])
        return unit

    def _spare_if(self, is_evidence: bool, unit: _Unit) -> None:
        """Only from keep_size: a flood must not push evidence out, but an age limit binds."""
        if is_evidence and not unit.spared and not self._is_old(unit):
            unit.spared = _EVIDENCE

    def _is_old(self, unit: _Unit) -> bool:
        days = self._config.keep_days
        return days is not None and unit.ended_ns < self._now_ns - days * _DAY_NS

    def _age_start(self, sandbox: _Sandbox) -> int:
        """A record's age counts from its end, or from its import if that is later."""
        key = self._home.key_of_imported(sandbox.id)
        imported_ns = key.stat().st_mtime_ns if key.exists() else 0
        return max(sandbox.ended_ns or sandbox.started_ns, imported_ns)

    def _why_in_use(self, names: list[str]) -> str | None:
        paths = [path_of(self._home, name) for name in names]
        if any(map(journal.is_being_written, paths)):
            return "being written"
        if any(is_needed(path) for is_needed in self._needed_by for path in paths):
            return "not yet sent on"
        return None

    def _measure(
        self, store: Store, units: list[_Unit], references: Mapping[str, References]
    ) -> None:
        """A saved content counts for the last unit to need it, as only that one frees it."""
        in_tables = _table_shares(store)
        by_departure = sorted(units, key=lambda unit: bool(unit.spared))
        sizes: dict[bytes, int] = {}
        if self._home.contents.exists():
            with contextlib.closing(Contents(self._home)) as contents:
                sizes = contents.sizes()
        for unit in reversed(by_departure):
            for name in unit.journals:
                digests = references[name].digests | digests_of_restores(self._home, name)
                unit.bytes += sum(sizes.pop(digest, 0) for digest in digests)
                unit.bytes += path_of(self._home, name).stat().st_size + in_tables[name]
                for path in self._home.undo_of(name).glob("*"):
                    with contextlib.suppress(FileNotFoundError):  # a recorder has just taken it
                        unit.bytes += path.stat().st_size

    def _choose(
        self, units: list[_Unit], sandboxes: Mapping[str, _Sandbox], dry_run: bool
    ) -> Pruned:
        size = self._config.keep_size
        most_bytes = float("inf") if size is None else parse_size(size, "keep_size")
        pruned = Pruned(dry_run=dry_run, bytes_kept=sum(unit.bytes for unit in units))
        for unit in units:
            is_old = self._is_old(unit)
            if not is_old and pruned.bytes_kept <= most_bytes:
                break
            if unit.spared:
                pruned.spared |= dict.fromkeys(unit.journals, unit.spared)
                pruned.bytes_for_findings += unit.bytes * (unit.spared == _EVIDENCE)
                continue
            for name in unit.journals:
                known_as = sandboxes[name].name if name in sandboxes else None
                limit = "keep_days" if is_old else "keep_size"
                pruned.removed.append(PrunedJournal(name, known_as, unit.ended_ns, limit))
            pruned.bytes_kept -= unit.bytes
            pruned.bytes_freed += unit.bytes
        pruned.bytes_over = int(max(0, pruned.bytes_kept - most_bytes))
        pruned.is_over_size = pruned.bytes_over > 0
        return pruned

    def _sweep_contents(self) -> None:
        def journaled() -> set[bytes]:
            found = self._references.of_all().values()
            if all(references.is_known for references in found):
                return digests_of_restores(self._home, "*").union(*(each.digests for each in found))
            return set(contents.sizes())

        if self._home.contents.exists():
            with contextlib.closing(Contents(self._home)) as contents:
                contents.sweep(journaled)


def _links(store: Store, sandboxes: Mapping[str, _Sandbox]) -> list[tuple[str, str]]:
    """The pairs that belong together: parent and child, and sandbox and trace."""
    links = [(row["sandbox_id"], row["trace"]) for row in store.select(dict[str, str], _TRACES)]
    for sandbox in sandboxes.values():
        links += [(sandbox.id, other) for other in (sandbox.parent, *sandbox.children) if other]
    return links


def _connected(starts: Iterable[str], links: Iterable[tuple[str, str]]) -> list[set[str]]:
    neighbours: dict[str, set[str]] = {}
    for one, other in links:
        neighbours.setdefault(one, set()).add(other)
        neighbours.setdefault(other, set()).add(one)
    groups, seen = [], set[str]()
    for start in starts:
        group, edge = set[str](), {start} - seen
        while edge:
            group |= edge
            edge = {other for name in edge for other in neighbours.get(name, ())} - group
        seen |= group
        groups += [group] if group else []
    return groups


def _table_shares(store: Store) -> Counter[str]:
    """Each journal's bytes, by its part of each table's rows."""
    size_of = {row["name"]: row["bytes"] for row in store.select(dict[str, Any], _TABLE_BYTES)}
    counted, totals, shares = store.select(dict[str, Any], _ROWS), Counter[str](), Counter[str]()
    for row in counted:
        totals[row["of"]] += row["rows"]
    for row in counted:
        shares[row["name"]] += size_of[row["of"]] * row["rows"] // totals[row["of"]]
    return shares


def _actions(removed: Sequence[PrunedJournal], caller: Identity) -> list[ActionRecord]:
    actions = []
    # Actions are told apart by their time.
    for time_ns, item in enumerate(removed, time.time_ns()):
        detail = f"{item.name or 'spans'}, of {rfc3339(item.ended_ns)}, by {item.limit}"
        actions.append(ActionRecord(time_ns, caller.name, caller.role, PRUNE, item.id, detail))
    return actions
