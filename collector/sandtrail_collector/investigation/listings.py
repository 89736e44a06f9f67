"""Pages of sandboxes and of findings."""

from typing import Any, Final

from sandtrail.model.findings import SEVERITIES, Finding
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import command_line
from sandtrail.model.views import FindingContext, Page, SandboxRow
from sandtrail_collector.investigation.paging import select_page
from sandtrail_collector.query.queries import TRIAGED_FINDINGS, has_text
from sandtrail_collector.services import Database
from sandtrail_collector.store.clickhouse import Store

RANK: Final = f"indexOf({list(SEVERITIES)}, severity)"
SANDBOX_FITS: Final = has_text("""concat(name, ' ', id, ' ', user, '@', host, ' ', backend, ' ',
    arrayStringConcat(arrayMap((k, v) -> k || '=' || v, labels.keys, labels.values), ' '))""")
_SHOWN_EVENTS: Final = 8
_NEIGHBOURS: Final = 3


def sandbox_page(database: Database, text: str, offset: int) -> Page[SandboxRow]:
    sql = f"SELECT * FROM sandboxes WHERE {SANDBOX_FITS} ORDER BY started_ns DESC"
    page = select_page(database.store, SandboxRecord, sql, {"text": text}, offset)
    rows, endings = sandbox_rows(database.store, page.rows), database.queries.endings(page.rows)
    for row in rows:
        row.ending = endings[row.sandbox.id]
    return Page(rows, page.has_more, page.total)


def sandbox_rows(store: Store, sandboxes: list[SandboxRecord]) -> list[SandboxRow]:
    if not sandboxes:
        return []
    sql = f"""
        SELECT sandbox_id, arrayMap(word -> leftUTF8(word, 200), arraySlice(
            argMax(argv, started_ns), 1, 30)) AS latest, 0 AS rank
        FROM calls WHERE sandbox_id IN {{ids:Array(String)}} GROUP BY sandbox_id
        UNION ALL SELECT sandbox_id, [], max({RANK}) FROM ({TRIAGED_FINDINGS})
        WHERE sandbox_id IN {{ids:Array(String)}} AND status != 'suppressed' GROUP BY sandbox_id"""
    rows = {sandbox.id: SandboxRow(sandbox, "", None) for sandbox in sandboxes}
    for found in store.select(dict[str, Any], sql, {"ids": list(rows)}):
        if found["rank"]:
            rows[found["sandbox_id"]].severity = SEVERITIES[found["rank"] - 1]
        else:
            rows[found["sandbox_id"]].command = command_line(found["latest"])
    return list(rows.values())


def finding_page(store: Store, status: str, severity: str, text: str, offset: int) -> Page[Finding]:
    sql = f"""SELECT * FROM ({TRIAGED_FINDINGS})
              WHERE {{status:String}} IN ('all', status) AND {RANK} > {SEVERITIES.index(severity)}
              AND {has_text("concat(message, ' ', rule, ' ', sandbox)")}
              ORDER BY {RANK} DESC, time_ns DESC, id"""
    return select_page(store, Finding, sql, {"status": status, "text": text}, offset)


def finding_context(database: Database, finding_id: str) -> FindingContext:
    finding = database.queries.finding(finding_id)
    numbers = {
        near
        for seq in finding.events[:_SHOWN_EVENTS]
        for near in range(max(1, seq - _NEIGHBOURS), seq + _NEIGHBOURS + 1)
    }
    return FindingContext(finding, database.queries.events_by_seq(finding.sandbox_id, numbers))
