"""What lies in one lane of the waterfall."""

import contextlib
from typing import Any, Final

from sandtrail.model.changes import Cause
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE, Event
from sandtrail.model.views import PAGE_ROWS, Diff, FileRow, LaneSummary, Page
from sandtrail.summary.effects import effects_of
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.investigation.timeline import PROCESS_COLUMNS, exits_of
from sandtrail_collector.investigation.timeline_rows import Filled, Lanes
from sandtrail_collector.query.queries import EVENT_COLUMNS

MAX_FOLDED_EVENTS: Final = 20_000
_PROCESS_EVENTS: Final = 2000
_DIFF_FILES: Final = 40
_DIFF_BYTES: Final = 100_000
_ACTIONS: Final = {
    "deleted": "kind = 'file.delete'",
    "renamed": "kind = 'file.rename'",
    "created": "ifNull(created, false) OR kind IN ('file.mkdir', 'file.link', 'file.symlink')",
    "written": "access = 'write' OR kind = 'file.truncate'",
    "mode or owner": "kind IN ('file.chmod', 'file.chown')",
    "refused": "error IN ('EACCES', 'EPERM', 'EROFS', 'ENOSPC', 'EDQUOT')",
    "read": "access = 'read'",
    "failed": "1",
}
_FAILURES: Final = ("refused", "failed")
# The position in _ACTIONS of what a file event did.
_ACTION: Final = "multiIf({}, 0)".format(
    ", ".join(
        f"error IS {'NOT ' * (name in _FAILURES)}NULL AND ({test}), {position}"
        for position, (name, test) in enumerate(_ACTIONS.items())
    )
)


def summary(lanes: Lanes, filled: Filled) -> LaneSummary:
    (where, parameters), store, tally = lanes.condition([filled]), lanes.store, None
    if filled.lane.events <= MAX_FOLDED_EVENTS:
        events = lanes.events_in(filled)
    else:
        sql = f"""SELECT {PROCESS_COLUMNS} FROM events
                  WHERE kind IN ('process.fork', 'process.exec') AND {where}
                  ORDER BY sandbox_id, seq LIMIT {_PROCESS_EVENTS}"""
        events = store.select(Event, sql, parameters)
        events += exits_of(lanes, events)
        sql = f"""SELECT kind, {_ACTION} AS action, count() AS count FROM events WHERE {where}
                  GROUP BY kind, action ORDER BY count DESC"""
        tally = dict[str, int]()
        for row in store.select(dict[str, Any], sql, parameters):
            is_file = row["kind"].startswith("file.")
            name = f"file {list(_ACTIONS)[row['action']]}" if is_file else row["kind"]
            tally[name] = tally.get(name, 0) + row["count"]
    earlier = reversed(lanes.all[: lanes.all.index(filled)])
    prompts = (f.step.input for f in earlier if f.step and f.step.kind != "tool")
    return LaneSummary(
        step=filled.step,
        prompt=next(filter(None, prompts), None) if filled.lane.kind == "tool" else None,
        calls=filled.calls[:PAGE_ROWS],
        effects=effects_of(events),
        tally=tally,
        findings=filled.findings[:PAGE_ROWS],
    )


def files(lanes: Lanes, filled: Filled, text: str, offset: int) -> Page[FileRow]:
    """Changes first, then refusals, reads of the workspace, other reads, and failed lookups."""
    where, parameters = lanes.condition([filled])
    of_files = f"startsWith(kind, 'file.') AND {where}"
    rank = f"if({_ACTION} < 5, 0, {_ACTION}) * 2 + NOT startsWith(ifNull(path, ''), '{WORKSPACE}/')"
    names = "ifNull(path, '') || ' ' || ifNull(target, '')"
    fits = f"positionCaseInsensitiveUTF8({names}, {{text:String}}) > 0" if text else "1"
    sql = f"""SELECT ifNull(path, '') AS name FROM events WHERE {of_files} AND {fits} GROUP BY name
              ORDER BY min(({rank}) * {2**48} + seq), name
              LIMIT {PAGE_ROWS + 1} OFFSET {offset:d}"""
    found = lanes.store.select(dict[str, str], sql, parameters | {"text": text})
    paths = [row["name"] for row in found]
    sql = f"""SELECT path, any(target) AS target, any(error) AS error,
                  arrayMap(at -> {list(_ACTIONS)}[at + 1], arraySort(groupUniqArray(action)))
                  AS actions, ifNull(argMin(exe, seq), '') AS program, count() AS count,
                  toUnixTimestamp64Nano(min(time)) AS time_ns
              FROM (
                  SELECT ifNull(events.path, '') AS path, target, error, exe, seq, time,
                      {_ACTION} AS action
                  FROM events WHERE path IN {{paths:Array(String)}} AND {of_files}
              ) GROUP BY path ORDER BY indexOf({{paths:Array(String)}}, path)"""
    return Page.of(lanes.store.select(FileRow, sql, parameters | {"paths": paths}))


def events(lanes: Lanes, filled: Filled, kinds: list[str], text: str, offset: int) -> Page[Event]:
    where, parameters = lanes.condition([filled])
    where += " AND kind IN {kinds:Array(String)}" * bool(kinds)
    where += """ AND positionCaseInsensitiveUTF8(arrayStringConcat(arrayConcat(
                     argv, [path, target, url, domain, address, exe, error]), ' '),
                 {text:String}) > 0""" * bool(text)
    sql = f"""SELECT {EVENT_COLUMNS} FROM events WHERE {where} ORDER BY sandbox_id, seq
              LIMIT {PAGE_ROWS + 1} OFFSET {offset:d}"""
    return Page.of(lanes.store.select(Event, sql, parameters | {"kinds": kinds, "text": text}))


def diff(lanes: Lanes, filled: Filled, investigation: Investigation) -> Diff:
    calls = {call.id for call in filled.calls} | {g.call for g in filled.groups if g.call}
    sandbox_of = {call.id: call.sandbox_id for call in lanes.calls}

    def is_own(cause: Cause) -> bool:
        return lanes.lane_of(sandbox_of.get(cause[0], ""), cause[1:], cause[0]) is filled

    owners = {call.sandbox_id for call in filled.calls} | {g.sandbox_id for g in filled.groups}
    patch, has_more = b"", False
    try:
        parts = investigation.patch_parts(lanes.scope, is_own, owners)
        with contextlib.closing(parts):
            for number, part in enumerate(parts):
                if has_more := number >= 2 * _DIFF_FILES or len(patch) > _DIFF_BYTES:
                    break
                patch += part
    except SandtrailError as error:
        return Diff("", False, str(error))
    own = [filled.lane] if filled.step else [call for call in lanes.calls if call.id in calls]
    caveat = None
    if any(each.ended_ns is None for each in own):
        caveat = "It is still running. Its changes are shown when it ends."
    elif "claimed" in filled.lane.attribution:
        caveat = (
            "This call ran within a longer command, which did not announce it. So this has other "
            "calls' edits to its files too, and lacks what was undone later."
        )
    return Diff(
        patch[:_DIFF_BYTES].decode("utf-8", "backslashreplace"),
        has_more or len(patch) > _DIFF_BYTES,
        caveat,
    )
