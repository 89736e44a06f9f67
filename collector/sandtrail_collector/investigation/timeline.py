"""A page of the waterfall, and what holds for the whole record."""

from collections import defaultdict
from typing import Final

from sandtrail.model.account import Gap
from sandtrail.model.errors import NotFoundError
from sandtrail.model.events import Event
from sandtrail.model.records import ActionRecord
from sandtrail.model.views import PAGE_ROWS, Page, Timeline
from sandtrail.summary.effects import effects_of
from sandtrail_collector.investigation.timeline_rows import (
    KNOWN_SPAN,
    STARTS_A_COMMAND,
    Filled,
    Lanes,
)

_COMMANDS_IN_A_LANE: Final = 3
_LISTED: Final = 6
PROCESS_COLUMNS: Final = """kind, toUnixTimestamp64Nano(time) AS time_ns, seq, sandbox_id, trace_id,
    span_id, call, process, parent, pid, exe, path, error, exit_code, signal, requested, routine,
    arrayMap(word -> leftUTF8(word, 2000), arraySlice(events.argv, 1, 100)) AS argv"""


def timeline(lanes: Lanes, name: str | None, offset: int | None) -> Timeline:
    """Without a name, the lane that matters most is chosen. Without an offset, its page."""
    scope, store = lanes.scope, lanes.store
    try:
        chosen, missing = lanes.find(name) if name else _most_telling(lanes), None
    except NotFoundError:
        chosen, missing = None, name
    if offset is None:
        offset = lanes.all.index(chosen) // PAGE_ROWS * PAGE_ROWS if chosen else 0
    page = lanes.all[offset : offset + PAGE_ROWS + 1]
    _add_commands(lanes, page)
    gaps = []
    if has_gaps := any(filled.lane.gaps for filled in lanes.all):
        sql = f"""SELECT ifNull(reason, '') AS reason, kinds, sum(ifNull(lost, 1)) AS count
                  FROM events WHERE kind = 'gap' AND {lanes.in_scope}
                  GROUP BY reason, kinds ORDER BY min(seq) LIMIT {_LISTED}"""
        gaps = store.select(Gap, sql, scope.parameters)
    sql = f"""SELECT * FROM actions WHERE subject IN {{ids:Array(String)}}
              AND action NOT IN ('export', 'run') ORDER BY time_ns DESC LIMIT {_LISTED}"""
    is_recorded = bool(scope.sandboxes) and all(sandbox.recorded for sandbox in scope.sandboxes)
    gaps += [Gap(reason=doubt, kinds=[], count=1) for doubt in scope.doubts]
    findings = [finding for finding in lanes.findings if finding.status != "suppressed"]
    return Timeline(
        ref=scope.lasting_ref,
        trace_id=scope.trace_id,
        sandboxes=scope.sandboxes,
        traces=list({call.trace_id: None for call in lanes.calls if call.trace_given})[:_LISTED],
        complete=is_recorded and not (has_gaps or gaps),
        events=sum(filled.lane.events for filled in lanes.all),
        gaps=gaps,
        findings=findings[:_LISTED],
        finding_count=len(findings),
        actions=store.select(ActionRecord, sql, scope.parameters),
        lanes=Page.of([filled.lane for filled in page]),
        offset=offset,
        lane_count=len(lanes.all),
        missing=missing,
        chosen=chosen.lane if chosen else None,
    )


def _most_telling(lanes: Lanes) -> Filled | None:
    for finding in lanes.findings:
        filled = lanes.lane_of(
            finding.sandbox_id, (finding.trace_id, finding.span_id), finding.call
        )
        if finding.status != "suppressed" and filled in lanes.all:
            return filled
    return min(lanes.all, key=lambda f: (not f.lane.events, f.lane.kind != "tool"), default=None)


def _add_commands(lanes: Lanes, page: list[Filled]) -> None:
    where, parameters = lanes.condition(page)
    sql = f"""SELECT {PROCESS_COLUMNS} FROM events PREWHERE kind = 'process.exec'
              WHERE {STARTS_A_COMMAND} AND {where} ORDER BY sandbox_id, seq
              LIMIT {_COMMANDS_IN_A_LANE} BY sandbox_id, {KNOWN_SPAN}, call"""
    by_lane = defaultdict[str, list[Event]](list)
    starts = lanes.store.select(Event, sql, parameters)
    ends = {event.process: event for event in exits_of(lanes, starts)}
    for event in starts:
        filled = lanes.lane_of(event.sandbox_id or "", (event.trace_id, event.span_id), event.call)
        by_lane[filled.lane.id].append(event)
    for filled in page:
        own = by_lane[filled.lane.id][:_COMMANDS_IN_A_LANE]
        own += [ends[event.process] for event in own if event.process in ends]
        filled.lane.commands = effects_of(own).commands


def exits_of(lanes: Lanes, events: list[Event]) -> list[Event]:
    sql = f"""SELECT {PROCESS_COLUMNS} FROM events WHERE kind = 'process.exit'
              AND sandbox_id IN {{ids:Array(String)}} AND process IN {{processes:Array(String)}}"""
    processes = list({event.process for event in events if event.process})
    parameters = lanes.scope.parameters | {"processes": processes}
    return lanes.store.select(Event, sql, parameters) if processes else []
