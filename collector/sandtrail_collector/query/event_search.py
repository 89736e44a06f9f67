"""The part of a search that reads events: only where the index allows, and the newest first."""

from typing import Any, Final

import msgspec

from sandtrail.model.api import Hit
from sandtrail_collector.query.queries import has_text
from sandtrail_collector.store import text_index
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.store.text_index import (
    NAMES,
    OTHERS,
    SEARCH_SETTINGS,
    TEXTS,
    Candidate,
    or_empty,
)

MAX_HITS: Final = 500
# Around the match. Where a text goes on, it says so, or a command would seem to end there.
EXCERPT: Final = """concat(
    if((greatest(1, toInt64(positionCaseInsensitiveUTF8({} AS whole, {{text:String}})) - 100)
        AS excerpt_start) > 1, '…', ''),
    substringUTF8(whole, excerpt_start, 300),
    if(lengthUTF8(whole) < excerpt_start + 300, '', concat(
        if(lengthUTF8(whole) >= excerpt_start + 340, '…', ''),
        substringUTF8(whole, greatest(excerpt_start + 300, toInt64(lengthUTF8(whole)) - 39)))))"""
_FIRST_CHUNKS: Final = 32
_MAX_CHUNKS: Final = 2000  # in a query, as a server takes 128 KiB in one parameter


def _any_has_text(texts: tuple[str, ...]) -> str:
    return f"({' OR '.join(map(has_text, or_empty(texts)))})"


def _first_match(texts: tuple[str, ...]) -> str:
    return f"arrayFirst(text -> {has_text('text')}, [{', '.join(or_empty(texts))}])"


def _rows(sort: str, conditions: tuple[str, str], counts: str, found: str) -> str:
    """The first condition is the cheaper, and leaves few rows for the second."""
    listed = f"(SELECT arrayJoin({{{sort}:Array(Tuple(String, Array(UInt64)))}}) AS chunks)"
    return f"""
        SELECT sandbox_id, trace_id, span_id, call, kind, access, error IS NULL AS has_worked,
            verdict = 'blocked' AS is_blocked, if(dialect IS NULL, NULL, operation) AS verb,
            sandbox, seq, toUnixTimestamp64Nano(time) AS at, {int(sort == "by_name")} AS is_a_name,
            {counts} AS counts, {found} AS found
        FROM events PREWHERE {conditions[0]}
        WHERE (sandbox_id, {text_index.CHUNK}) IN (
                SELECT chunks.1, arrayJoin(chunks.2) FROM {listed})
            AND {conditions[1]} AND at BETWEEN {{since:Int64}} AND {{until:Int64}}"""


_MAY_HAVE_OTHERS: Final = f"""kind NOT LIKE 'file.%' OR via IS NOT NULL OR target IS NOT NULL
    OR reason IS NOT NULL OR {_any_has_text(("path",))}"""
# An event that is found both ways is counted by its name, and has its example from the other row.
_ROWS: Final = {
    "by_name": _rows("by_name", (_any_has_text(NAMES), "1"), "1", _first_match(NAMES)),
    "by_other": _rows(
        "by_other",
        (_MAY_HAVE_OTHERS, _any_has_text(OTHERS)),
        f"NOT {_any_has_text(NAMES)}",
        EXCERPT.format(_first_match(TEXTS)),
    ),
}


def event_hits(store: Store, sandboxes: str, parameters: dict[str, Any]) -> list[Hit]:
    """The newest groups of events that have the text: one more than an answer may hold."""
    left = text_index.candidates(store, sandboxes, parameters)[::-1]
    found: list[dict[str, Any]] = []
    read, size = 0, _FIRST_CHUNKS
    while left:
        batch, goal = [], read + min(size, _MAX_CHUNKS)
        while left and read < goal:
            batch.append(candidate := left.pop())
            read += len({*candidate.by_name, *candidate.by_other})
        found += _groups(store, batch, parameters)
        found = sorted(found, key=lambda row: -row["earliest"])[: MAX_HITS + 1]
        if len(found) > MAX_HITS:
            left = [older for older in left if older.latest_ns > found[-1]["earliest"]]
            size *= 2
        else:  # a little more than should be enough, going by the hits so far
            size = int(read * (1.15 * (MAX_HITS + 1) / max(1, len(found)) - 1))
    return msgspec.convert(found, list[Hit])


def _groups(
    store: Store, batch: list[Candidate], parameters: dict[str, Any]
) -> list[dict[str, Any]]:
    chunks = {
        sort: [(each.sandbox_id, getattr(each, sort)) for each in batch if getattr(each, sort)]
        for sort in _ROWS
    }
    sql = f"""
        SELECT sandbox_id, trace_id, span_id, call, access, count, earliest, first.1 AS sandbox,
            first.2 AS time_ns, if(first.3, {EXCERPT.format("first.4")}, first.4) AS example,
            concat(kind, multiIf(is_blocked, ' (refused by a rule)', has_worked, '', ' (failed)'))
                AS where
        FROM (
            SELECT sandbox_id, trace_id, span_id, call, kind, access, has_worked, is_blocked,
                sum(counts) AS count, min(at) AS earliest,
                argMin((sandbox, at, is_a_name, found), seq * 2 + is_a_name) AS first
            FROM ({" UNION ALL ".join(_ROWS[sort] for sort in _ROWS if chunks[sort])})
            GROUP BY sandbox_id, trace_id, span_id, call, kind, access, has_worked, is_blocked, verb
            ORDER BY earliest DESC LIMIT {MAX_HITS + 1})"""
    return store.select(dict[str, Any], sql + SEARCH_SETTINGS, parameters | chunks)
