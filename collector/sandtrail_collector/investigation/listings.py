"""Pages of sandboxes, and a finding among its events."""

from typing import Any, Final

from sandtrail.model.findings import SEVERITIES
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import command_line
from sandtrail.model.views import FindingContext, Page, SandboxRow
from sandtrail_collector.investigation.paging import select_page
from sandtrail_collector.query.queries import TRIAGED_FINDINGS, WORDS, argv_ends
from sandtrail_collector.services import Database
from sandtrail_collector.store.clickhouse import Store

RANK: Final = f"indexOf({list(SEVERITIES)}, severity)"
_FAILED: Final = "(ifNull(exit_code, 0) != 0 OR ended_by IS NOT NULL)"
_SANDBOX_TEXT: Final = """concat(name, ' ', id, ' ', user, '@', host, ' ', backend, ' ', state, ' ',
    ifNull(end_reason, ''), if(state = 'crashed', ' recorder died failed ', ' '),
    multiIf(NOT recorded, 'unrecorded ', gaps > 0, 'incomplete ', ''),
    arrayStringConcat(arrayMap((k, v) -> k || '=' || v, labels.keys, labels.values), ' '))"""
_CALL_TEXT: Final = f"""concat(arrayStringConcat(argv, ' '), ' ', id, ' ', trace_id, ' ',
    ifNull(ended_by, ''), ifNull(' exit ' || toString(exit_code), ''),
    if({_FAILED}, ' failed', ''))"""
_SHOWN_EVENTS: Final = 8
_NEIGHBOURS: Final = 3


def sandbox_fits(text: str) -> str:
    """SQL for whether each word of the parameter `text` is in a sandbox's row, or in a call's."""
    if not text.strip():
        return "1"
    return f"""arrayAll(word -> positionCaseInsensitiveUTF8({_SANDBOX_TEXT}, word) > 0
        OR (id, word) IN (SELECT sandbox_id, wanted FROM calls ARRAY JOIN {WORDS} AS wanted
            WHERE positionCaseInsensitiveUTF8({_CALL_TEXT}, wanted) > 0), {WORDS})"""


def sandbox_page(database: Database, text: str, offset: int) -> Page[SandboxRow]:
    sql = f"SELECT * FROM sandboxes WHERE {sandbox_fits(text)} ORDER BY started_ns DESC"
    page = select_page(database.store, SandboxRecord, sql, {"text": text}, offset)
    rows, endings = sandbox_rows(database.store, page.rows), database.queries.endings(page.rows)
    for row in rows:
        row.ending = endings[row.sandbox.id]
    return Page(rows, page.has_more, page.total)


def sandbox_rows(store: Store, sandboxes: list[SandboxRecord]) -> list[SandboxRow]:
    if not sandboxes:
        return []
    sql = f"""
        SELECT sandbox_id, argMax({argv_ends("argv", 30, 200)}, started_ns) AS latest,
            countIf({_FAILED}) AS failed, 0 AS rank
        FROM calls WHERE sandbox_id IN {{ids:Array(String)}} GROUP BY sandbox_id
        UNION ALL SELECT sandbox_id, [], 0, max({RANK}) FROM ({TRIAGED_FINDINGS})
        WHERE sandbox_id IN {{ids:Array(String)}} AND status != 'suppressed' GROUP BY sandbox_id"""
    rows = {sandbox.id: SandboxRow(sandbox, "", None) for sandbox in sandboxes}
    for found in store.select(dict[str, Any], sql, {"ids": list(rows)}):
        if found["rank"]:
            rows[found["sandbox_id"]].severity = SEVERITIES[found["rank"] - 1]
        else:
            rows[found["sandbox_id"]].command = command_line(found["latest"])
            rows[found["sandbox_id"]].failed_calls = found["failed"]
    return list(rows.values())


def finding_context(database: Database, finding_id: str) -> FindingContext:
    finding = database.queries.finding(finding_id)
    numbers = {
        near
        for seq in finding.events[:_SHOWN_EVENTS]
        for near in range(max(1, seq - _NEIGHBOURS), seq + _NEIGHBOURS + 1)
    }
    return FindingContext(finding, database.queries.events_by_seq(finding.sandbox_id, numbers))
