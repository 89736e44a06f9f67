"""The tabs under one timeline row: its summary, files, events and diff."""

from typing import Any, Final

from sandtrail.model.changes import Cause
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE, Event
from sandtrail.model.views import PAGE_ROWS, Diff, FileRow, Page, RowSummary
from sandtrail.summary import noise
from sandtrail.summary.effects import effects_of
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.investigation.paging import select_page
from sandtrail_collector.investigation.timeline import PROCESS_COLUMNS, exits_of
from sandtrail_collector.investigation.timeline_rows import TimelineEntry, TimelineRows
from sandtrail_collector.query.queries import EVENT_COLUMNS, has_words

MAX_FOLDED_EVENTS: Final = 20_000
_PROCESS_EVENTS: Final = 2000
_TO_A_DEVICE: Final = "access = 'write' AND path IN {devices:Array(String)}"
_ACTIONS: Final = {
    "deleted": "kind = 'file.delete'",
    "renamed": "kind = 'file.rename'",
    "created": f"""(ifNull(created, false) AND NOT ({_TO_A_DEVICE}))
        OR kind IN ('file.mkdir', 'file.link', 'file.symlink')""",
    "written": f"(access = 'write' AND NOT ({_TO_A_DEVICE})) OR kind = 'file.truncate'",
    "mode or owner": "kind IN ('file.chmod', 'file.chown')",
    "refused": f"{noise.FILE_REFUSED.sql} OR ifNull(verdict, '') = 'blocked'",
    "read": noise.READ.sql,
    "device or pipe": _TO_A_DEVICE,
    "failed": "1",
}
# What is shown even among too many events to fold.
_NOTABLE: Final = """kind = 'content.change' OR verdict = 'blocked'
    OR (kind = 'net.sql' AND (stake = 'data' OR operation = 'unread' OR verdict = 'approved'))"""
_FAILURES: Final = ("refused", "failed")
# The position in _ACTIONS of what a file event did.
_ACTION: Final = "multiIf({}, 0)".format(
    ", ".join(
        f"error IS {'NOT ' * (name in _FAILURES)}NULL AND ({test}), {position}"
        for position, (name, test) in enumerate(_ACTIONS.items())
    )
)
# What a filter looks in: all that the row shows.
_FILE_TEXT: Final = f"""arrayStringConcat([{list(_ACTIONS)}[{_ACTION} + 1], target, error,
    splitByChar('/', ifNull(exe, ''))[-1]], ' ')"""
_EVENT_TEXT: Final = """arrayStringConcat(arrayConcat(argv, answers, secrets, flags, [
    kind, toString(pid), exe, requested, path, target, via, access, operation, data, protocol,
    ifNull(domain, address) || ':' || toString(port), domain, address, method, url,
    toString(status), dialect, database, statement, stake, detail, verdict, reason, error, signal,
    `limit`, attribution, 'exit ' || toString(exit_code), if(created, 'created', NULL),
    if(routine, 'routine', NULL), if(verdict = 'blocked', 'refused by a rule', NULL),
    if(error IS NOT NULL OR signal IS NOT NULL OR exit_code != 0, 'failed', NULL)]), ' ')"""


def summary(rows: TimelineRows, entry: TimelineEntry) -> RowSummary:
    (where, parameters), store, tally = rows.condition([entry]), rows.store, None
    if entry.row.events <= MAX_FOLDED_EVENTS:
        events = rows.events_in(entry)
    else:
        sql = f"""SELECT {PROCESS_COLUMNS} FROM events
                  WHERE kind IN ('process.fork', 'process.exec') AND {where}
                  ORDER BY sandbox_id, seq LIMIT {_PROCESS_EVENTS}"""
        events = store.select(Event, sql, parameters)
        events += exits_of(rows, events)
        sql = f"""SELECT {EVENT_COLUMNS} FROM events WHERE ({_NOTABLE}) AND {where}
                  ORDER BY stake = 'data' DESC, sandbox_id, seq LIMIT {_PROCESS_EVENTS}"""
        events += store.select(Event, sql, parameters)
        sql = f"""SELECT kind, {_ACTION} AS action, count() AS count FROM events WHERE {where}
                  GROUP BY kind, action ORDER BY count DESC"""
        tally = dict[str, int]()
        for row in store.select(dict[str, Any], sql, _with_devices(rows, where, parameters)):
            is_file = row["kind"].startswith("file.")
            name = f"file {list(_ACTIONS)[row['action']]}" if is_file else row["kind"]
            tally[name] = tally.get(name, 0) + row["count"]
    earlier = reversed(rows.all[: rows.all.index(entry)])
    prompts = (e.step.input for e in earlier if e.step and e.step.kind != "tool")
    return RowSummary(
        step=entry.step,
        prompt=next(filter(None, prompts), None) if entry.row.kind == "tool" else None,
        calls=entry.calls[:PAGE_ROWS],
        call_count=len(entry.calls),
        effects=effects_of(events),
        tally=tally,
        findings=entry.findings[:PAGE_ROWS],
        finding_count=len(entry.findings),
    )


def _with_devices(rows: TimelineRows, where: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Add the paths whose writes `show` folds because they change no file."""
    sql = f"""SELECT DISTINCT path FROM events
              WHERE access = 'write' AND match(path, '^(/dev/|/proc/|memfd:)') AND {where}"""
    paths = (row["path"] for row in rows.store.select(dict[str, str], sql, parameters))
    return parameters | {"devices": list(filter(noise.is_device_or_pipe, paths))}


def files(rows: TimelineRows, entry: TimelineEntry, text: str, offset: int) -> Page[FileRow]:
    """Changes first, then refusals, reads of the workspace, other reads, and what is noise."""
    where, parameters = rows.condition([entry])
    parameters = _with_devices(rows, where, parameters)
    of_files = f"startsWith(kind, 'file.') AND {where}"
    rank = f"if({_ACTION} < 5, 0, {_ACTION}) * 2 + NOT startsWith(ifNull(path, ''), '{WORKSPACE}/')"
    fits = has_words(f"name || ' ' || arrayStringConcat(groupUniqArray({_FILE_TEXT}), ' ')")
    sql = f"""SELECT ifNull(path, '') AS name FROM events WHERE {of_files} GROUP BY name
              HAVING {fits if text else 1} ORDER BY min(({rank}) * {2**48} + seq), name"""
    found = select_page(rows.store, dict[str, str], sql, parameters | {"text": text}, offset)
    paths = [row["name"] for row in found.rows]
    sql = f"""SELECT path, any(target) AS target, any(why) AS error,
                  arrayMap(at -> {list(_ACTIONS)}[at + 1], arraySort(groupUniqArray(action)))
                  AS actions, ifNull(argMin(exe, seq), '') AS program, count() AS count,
                  toUnixTimestamp64Nano(min(time)) AS time_ns, toBool(max(folder)) AS is_folder
              FROM (
                  SELECT ifNull(events.path, '') AS path, target, exe, seq, time,
                      if(verdict = 'blocked', 'by a rule: ' || reason, error) AS why,
                      {_ACTION} AS action, kind = 'file.mkdir' OR ifNull(directory, false) AS folder
                  FROM events WHERE path IN {{paths:Array(String)}} AND {of_files}
              ) GROUP BY path ORDER BY indexOf({{paths:Array(String)}}, path)"""
    listed = rows.store.select(FileRow, sql, parameters | {"paths": paths})
    return Page(listed, found.has_more, found.total)


def events(
    rows: TimelineRows, entry: TimelineEntry, kinds: list[str], text: str, offset: int
) -> Page[Event]:
    where, parameters = rows.condition([entry])
    where += " AND kind IN {kinds:Array(String)}" * bool(kinds)
    where += f" AND {has_words(_EVENT_TEXT)}" * bool(text)
    sql = f"SELECT {EVENT_COLUMNS} FROM events WHERE {where} ORDER BY sandbox_id, seq"
    return select_page(rows.store, Event, sql, parameters | {"kinds": kinds, "text": text}, offset)


def diff(
    rows: TimelineRows, entry: TimelineEntry, investigation: Investigation, text: str, offset: int
) -> Diff:
    calls = {call.id for call in entry.calls} | {g.call for g in entry.groups if g.call}
    sandbox_of = {call.id: call.sandbox_id for call in rows.calls}

    def is_own(cause: Cause) -> bool:
        return rows.row_of(sandbox_of.get(cause[0], ""), cause[1:], cause[0]) is entry

    owners = {call.sandbox_id for call in entry.calls} | {g.sandbox_id for g in entry.groups}
    try:
        page = investigation.patch_page(rows.scope, is_own, owners, text, offset)
    except SandtrailError as error:
        return Diff("", False, str(error))
    own = [entry.row] if entry.step else [call for call in rows.calls if call.id in calls]
    if any(each.ended_ns is None for each in own):
        page.caveat = "It is still running. Its changes are shown when it ends."
    elif "claimed" in entry.row.attribution:
        page.caveat = (
            "This call ran within a longer command, which did not announce it. So this has other "
            "calls' edits to its files too, and lacks what was undone later."
        )
    return page
