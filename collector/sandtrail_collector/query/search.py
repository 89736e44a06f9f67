"""Finds the runs and calls that mention some text."""

from typing import Any, Final

import msgspec

from sandtrail.model.api import Hit, Search, SearchAnswer
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE
from sandtrail.model.records import SandboxRecord
from sandtrail_collector.query.queries import has_text
from sandtrail_collector.store.clickhouse import Store

MAX_HITS: Final = 500
_MAX_TEXT_CHARS: Final = 4096
_EXCERPT: Final = """substringUTF8({} AS whole,
    greatest(1, toInt64(positionCaseInsensitiveUTF8(whole, {{text:String}})) - 100), 300)"""
_CHOSEN: Final = """SELECT * FROM sandboxes WHERE {user:String} IN ('', user)
    AND {workspace:String} IN ('', workspace)
    AND arrayAll((k, v) -> mapContains(labels, k) AND labels[k] = v,
                 {keys:Array(String)}, {values:Array(String)})
    AND started_ns <= {until:Int64} AND ifNull(ended_ns, {until:Int64}) >= {since:Int64}"""
_EXAMPLE: Final = f"""
arrayFirst(text -> {has_text("text")}, arrayMap(text -> ifNull(text, ''), [
    arrayStringConcat(argv, ' '), path, target, via, url, domain,
    concat(address, ifNull(concat(':', toString(port)), '')),
    arrayStringConcat(arrayConcat(answers, secrets), ' ')
]))"""
# Counted first. Only the events that stand for the newest hits are then read whole.
_EVENT_HITS: Final = f"""
    SELECT sandbox_id, min(seq) AS first, count() AS count FROM events
    WHERE sandbox_id IN (SELECT id FROM ({_CHOSEN}))
        AND toUnixTimestamp64Nano(time) BETWEEN {{since:Int64}} AND {{until:Int64}}
        AND ({has_text("ifNull(path, '')")} OR (
            (via IS NOT NULL OR target IS NOT NULL OR kind NOT LIKE 'file.%') AND {_EXAMPLE} != ''))
    GROUP BY sandbox_id, trace_id, span_id, call, kind, access, error IS NULL
    ORDER BY min(time) DESC LIMIT {MAX_HITS + 1}"""
_FIRST_EVENTS: Final = f"""
    SELECT sandbox, sandbox_id, trace_id, span_id, call, access, seq,
        concat(kind, if(error IS NULL, '', ' (failed)')) AS where,
        toUnixTimestamp64Nano(time) AS time_ns, {_EXCERPT.format(_EXAMPLE)} AS example
    FROM events WHERE (sandbox_id, seq) IN {{firsts:Array(Tuple(String, UInt64))}}"""
_IN_CALLS: Final = f"""
    SELECT sandbox_id, trace_id, span_id, id AS call, started_ns AS at, 'call' AS place,
        arrayFirst(text -> {has_text("text")}, [arrayStringConcat(argv, ' '), stdout, stderr])
        AS example
    FROM calls WHERE example != ''"""
# A span from the host belongs with each sandbox that its trace used.
_IN_SPANS: Final = f"""
    SELECT if(spans.sandbox_id = '', used.sandbox_id, spans.sandbox_id) AS owner, spans.trace_id,
        span_id, NULL AS call, started_ns AS at, if(role = 'tool', 'tool call', 'prompt') AS place,
        assumeNotNull(input) AS example
    FROM spans LEFT JOIN (SELECT DISTINCT trace_id, sandbox_id FROM calls) AS used
        ON used.trace_id = spans.trace_id
    WHERE {has_text("input")} AND spans.sandbox_id IN ('', used.sandbox_id)"""
_OTHER_HITS: Final = f"""
    SELECT chosen.name AS sandbox, found.sandbox_id AS sandbox_id, trace_id, span_id, call,
        place AS where, count() AS count, min(at) AS time_ns,
        {_EXCERPT.format("argMin(found.example, at)")} AS example
    FROM ({_IN_CALLS} UNION ALL {_IN_SPANS}) AS found
    LEFT JOIN ({_CHOSEN}) AS chosen ON chosen.id = found.sandbox_id
    WHERE at BETWEEN {{since:Int64}} AND {{until:Int64}}
        AND (chosen.id != '' OR (found.sandbox_id = '' AND {{is_unfiltered:Bool}}))
    GROUP BY sandbox, sandbox_id, trace_id, span_id, call, place
    ORDER BY time_ns DESC LIMIT {MAX_HITS + 1}"""


def search(store: Store, asked: Search) -> SearchAnswer:
    if not 0 < len(asked.text) <= _MAX_TEXT_CHARS:
        raise SandtrailError(f"search for 1 to {_MAX_TEXT_CHARS} characters")
    parameters: dict[str, Any] = {
        "text": asked.text,
        "since": asked.since_ns or 0,
        "until": 2**63 - 1 if asked.until_ns is None else asked.until_ns,
        "user": asked.user or "",
        "workspace": "",
        "keys": list(asked.labels),
        "values": list(asked.labels.values()),
        "is_unfiltered": not (asked.user or asked.labels),
    }
    hits = _hits(store, parameters)
    holding = """SELECT DISTINCT workspace FROM sandboxes
                 WHERE workspace != '' AND startsWith({text:String}, workspace || '/')"""
    for row in store.select(dict[str, str], holding, parameters):  # a path as the host has it
        inside = {"text": WORKSPACE + asked.text[len(row["workspace"]) :], "is_unfiltered": False}
        hits += _hits(store, parameters | row | inside)
    hits.sort(key=lambda hit: -hit.time_ns)
    unsure = f"""{_CHOSEN} AND (NOT recorded OR gaps > 0 OR state = 'crashed')
                 ORDER BY started_ns DESC LIMIT {MAX_HITS}"""
    return SearchAnswer(
        hits[:MAX_HITS], len(hits) > MAX_HITS, store.select(SandboxRecord, unsure, parameters)
    )


def _hits(store: Store, parameters: dict[str, Any]) -> list[Hit]:
    rows = store.select(dict[str, Any], _EVENT_HITS, parameters)
    counts = {(row["sandbox_id"], row["first"]): row["count"] for row in rows}
    rows = store.select(dict[str, Any], _FIRST_EVENTS, parameters | {"firsts": list(counts)})
    hits = [msgspec.convert(r | {"count": counts[r["sandbox_id"], r["seq"]]}, Hit) for r in rows]
    return hits + store.select(Hit, _OTHER_HITS, parameters)
