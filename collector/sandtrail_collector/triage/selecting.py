"""The findings that a selection means: as a page, as groups, or as ids."""

from collections.abc import Sequence
from typing import Any, Final

import msgspec

from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import SEVERITIES, Finding
from sandtrail.model.triage import GROUPINGS, NONE, FindingGroup, Selection
from sandtrail.model.views import Page
from sandtrail_collector.investigation.listings import RANK
from sandtrail_collector.investigation.paging import select_page
from sandtrail_collector.query.queries import TRIAGED_FINDINGS, findings_in, has_words
from sandtrail_collector.services import Database

_STATUSES: Final = {
    "all": "1",
    "shown": "status != 'suppressed'",
    "closed": "status != 'open'",
    **{name: f"status = '{name}'" for name in ("open", "acknowledged", "suppressed")},
}
_WORDS: Final = """arrayStringConcat([message, toString(rule), sandbox, id, sandbox_id,
    ifNull(host, ''), ifNull(user, ''), ifNull(repository, '')], ' ')"""


def page_of(database: Database, wanted: Selection, offset: int) -> Page[Finding]:
    rows, parameters = _selected(database, wanted)
    sql = f"SELECT * {rows} ORDER BY {RANK} DESC, time_ns DESC, id"
    return select_page(database.store, Finding, sql, parameters, offset)


def ids_of(database: Database, wanted: Selection) -> list[str]:
    rows, parameters = _selected(database, wanted)
    found = database.store.select(dict[str, str], f"SELECT id {rows}", parameters)
    return [row["id"] for row in found]


def groups_of(database: Database, wanted: Selection, by: Sequence[str]) -> list[FindingGroup]:
    """The most severe first, and then the largest."""
    if not by or not set(by) <= set(GROUPINGS):
        raise SandtrailError(f"findings are grouped by one or more of {', '.join(GROUPINGS)}")
    rows, parameters = _selected(database, wanted)
    keys = ", ".join(by := sorted(set(by)))
    named = ", ".join(f"{_or_none(name)} AS {name}" for name in by)
    sql = f"""SELECT {keys}, {list(SEVERITIES)}[max(rank)] AS severity, count() AS found,
                  uniqExactIf(sandbox_id, sandbox_id != '') AS runs, min(time_ns) AS first_ns,
                  max(time_ns) AS last_ns, argMax(message, time_ns) AS latest
              FROM (SELECT {named}, {RANK} AS rank, sandbox_id, time_ns, message
                  FROM (SELECT * {rows}))
              GROUP BY {keys} ORDER BY max(rank) DESC, found DESC, {keys}"""
    # ClickHouse 26.3 takes a column that is named like a table for that table.
    return [
        FindingGroup(findings=row.pop("found"), sandboxes=row.pop("runs"), **row)
        for row in database.store.select(dict[str, Any], sql, parameters)
    ]


def _or_none(column: str) -> str:
    return f"ifNull(nullIf(toString({column}), ''), '{NONE}')"


def _selected(database: Database, wanted: Selection) -> tuple[str, dict[str, Any]]:
    for name, known in (("status", _STATUSES), ("severity", SEVERITIES)):
        if getattr(wanted, name) not in known:
            raise SandtrailError(f"{name} is one of {', '.join(known)}")
    parameters = msgspec.structs.asdict(wanted)
    conditions = [_STATUSES[wanted.status], f"{RANK} > {SEVERITIES.index(wanted.severity)}"]
    conditions += [has_words(_WORDS)] * bool(wanted.text)
    conditions += (
        f"{_or_none(name)} = {{{name}:String}}"
        for name in (*GROUPINGS, "exception")
        if parameters[name]
    )
    if wanted.ref:
        scope = database.queries.resolve(wanted.ref)
        conditions.append(findings_in(scope))
        parameters |= scope.parameters
    return f"FROM ({TRIAGED_FINDINGS}) WHERE ({') AND ('.join(conditions)})", parameters
