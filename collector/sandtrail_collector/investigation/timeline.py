"""A page of a record's timeline, with the facts that hold for the whole record."""

from collections import defaultdict
from typing import Final

from sandtrail import Event, NotFoundError
from sandtrail.model.account import Gap
from sandtrail.model.records import ActionRecord
from sandtrail.model.views import PAGE_ROWS, Page, Timeline
from sandtrail.summary.effects import effects_of
from sandtrail.summary.family import why_unrecorded
from sandtrail.summary.noise import STARTS_A_COMMAND
from sandtrail.summary.render_calls import narrowed
from sandtrail_collector.investigation.paging import select_page
from sandtrail_collector.investigation.timeline_rows import KNOWN_SPAN, TimelineEntry, TimelineRows
from sandtrail_collector.query.queries import argv_ends

_COMMANDS_IN_A_ROW: Final = 3
_LISTED: Final = 6
PROCESS_COLUMNS: Final = f"""kind, toUnixTimestamp64Nano(time) AS time_ns, seq, sandbox_id,
    trace_id, span_id, call, process, parent, pid, exe, path, error, exit_code, signal, requested,
    routine, {argv_ends("events.argv", 100, 2000)} AS argv"""


def timeline(
    rows: TimelineRows, name: str | None, offset: int | None, only: str | None = None
) -> Timeline:
    """`name` chooses a row, by default the most important. `offset` defaults to that row's page.

    `only` names one of the filters of `show`.
    """
    scope, store, listed = rows.scope, rows.store, rows.all
    if only:
        wanted = {call.number for call in narrowed(rows.queries.account(scope).numbered, [only])}
        listed = [entry for entry in rows.all if entry.row.number in wanted]
    try:
        chosen, missing = rows.find(name) if name else _most_important(rows, listed), None
    except NotFoundError:
        chosen, missing = None, name
    if offset is None:
        offset = listed.index(chosen) // PAGE_ROWS * PAGE_ROWS if chosen in listed else 0
    page = Page.of(listed, offset)
    _add_commands(rows, page.rows)
    gaps, causes = list[Gap](), 0
    if has_gaps := any(entry.row.gaps for entry in rows.all):
        sql = f"""SELECT ifNull(reason, '') AS reason, kinds, sum(ifNull(lost, 1)) AS count
                  FROM events WHERE kind = 'gap' AND {rows.in_scope}
                  GROUP BY reason, kinds ORDER BY min(seq)"""
        found = select_page(store, Gap, sql, scope.parameters, 0)
        gaps, causes = found.rows[:_LISTED], found.total
    gaps += [Gap(reason=doubt, kinds=[], count=1) for doubt in scope.doubts]
    sql = """SELECT * FROM actions WHERE subject IN {ids:Array(String)}
             AND action NOT IN ('export', 'run') AND action NOT LIKE 'read %'
             ORDER BY time_ns DESC"""
    actions = select_page(store, ActionRecord, sql, scope.parameters, 0)
    traces = list({call.trace_id: None for call in rows.calls if call.trace_given})
    findings = [finding for finding in rows.findings if finding.status != "suppressed"]
    return Timeline(
        ref=scope.lasting_ref,
        trace_id=scope.trace_id,
        sandboxes=scope.sandboxes,
        traces=traces[:_LISTED],
        trace_count=len(traces),
        complete=not (has_gaps or gaps or why_unrecorded(scope.sandboxes)),
        events=sum(entry.row.events for entry in rows.all),
        gaps=gaps,
        gaps_left_out=max(0, causes - _LISTED),
        findings=findings[:_LISTED],
        finding_count=len(findings),
        actions=actions.rows[:_LISTED],
        action_count=actions.total,
        page=Page([entry.row for entry in page.rows], page.has_more, page.total),
        offset=offset,
        row_count=len(rows.all),
        call_count=len(rows.numbers.all),
        missing=missing,
        chosen=chosen.row if chosen else None,
    )


def _most_important(rows: TimelineRows, listed: list[TimelineEntry]) -> TimelineEntry | None:
    for finding in rows.findings:
        span = (finding.trace_id, finding.span_id)
        entry = rows.row_of(finding.sandbox_id, span, finding.call)
        if finding.status != "suppressed" and entry in listed:
            return entry
    return min(listed, key=lambda e: (not e.row.events, e.row.kind != "tool"), default=None)


def _add_commands(rows: TimelineRows, page: list[TimelineEntry]) -> None:
    where, parameters = rows.condition(page)
    sql = f"""SELECT {PROCESS_COLUMNS} FROM events PREWHERE kind = 'process.exec'
              WHERE {STARTS_A_COMMAND.sql} AND {where} ORDER BY sandbox_id, seq
              LIMIT {_COMMANDS_IN_A_ROW} BY sandbox_id, {KNOWN_SPAN}, call"""
    by_row = defaultdict[str, list[Event]](list)
    starts = rows.store.select(Event, sql, parameters)
    ends = {event.process: event for event in exits_of(rows, starts)}
    for event in starts:
        entry = rows.row_of(event.sandbox_id or "", (event.trace_id, event.span_id), event.call)
        by_row[entry.row.id].append(event)
    for entry in page:
        own = by_row[entry.row.id][:_COMMANDS_IN_A_ROW]
        own += [ends[event.process] for event in own if event.process in ends]
        entry.row.commands = effects_of(own).commands


def exits_of(rows: TimelineRows, events: list[Event]) -> list[Event]:
    sql = f"""SELECT {PROCESS_COLUMNS} FROM events WHERE kind = 'process.exit'
              AND sandbox_id IN {{ids:Array(String)}} AND process IN {{processes:Array(String)}}"""
    processes = list({event.process for event in events if event.process})
    parameters = rows.scope.parameters | {"processes": processes}
    return rows.store.select(Event, sql, parameters) if processes else []
