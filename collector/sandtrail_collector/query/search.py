"""Finds the runs and calls that mention some text."""

import contextlib
import json
import re
import shlex
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Final

from sandtrail.model.api import Hit, Search, SearchAnswer
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import HOME_IN_SANDBOX, WORKSPACE
from sandtrail.model.records import CUT_MARK, SandboxRecord
from sandtrail_collector.query.event_search import EXCERPT, MAX_HITS, event_hits
from sandtrail_collector.query.queries import has_text
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.store.text_index import SEARCH_SETTINGS

_MAX_TEXT_CHARS: Final = 4096
_MAX_SECRET_CHARS: Final = 65536
_ID: Final = re.compile(r"[0-9a-fA-F]{6,32}")
_CHOSEN: Final = """SELECT * FROM sandboxes WHERE {user:String} IN ('', user)
    AND {workspace:String} IN ('', workspace)
    AND arrayAll((k, v) -> mapContains(labels, k) AND labels[k] = v,
                 {keys:Array(String)}, {values:Array(String)})
    AND started_ns <= {until:Int64} AND ifNull(ended_ns, {until:Int64}) >= {since:Int64}"""
_HAS_ID: Final = "({{is_an_id:Bool}} AND startsWith({0}, lower({{text:String}})))"
_IN_CALLS: Final = f"""
    SELECT sandbox_id, trace_id, span_id, id AS call, started_ns AS at, 'call' AS place,
        if({" OR ".join(map(_HAS_ID.format, ("id", "trace_id", "span_id")))},
            arrayStringConcat(argv, ' '),
            arrayFirst(text -> {has_text("text")}, arrayConcat(
                [arrayStringConcat(argv, ' '), stdout, stderr], mapValues(redirected)))) AS example
    FROM calls WHERE example != ''"""
# A span from the host belongs with each sandbox that its trace used.
_IN_SPANS: Final = f"""
    SELECT if(spans.sandbox_id = '', used.sandbox_id, spans.sandbox_id) AS owner, spans.trace_id,
        span_id, NULL AS call, started_ns AS at, part.1 AS place, part.2 AS example
    FROM (
        SELECT sandbox_id, trace_id, span_id, started_ns, arrayJoin(arrayFilter(
            part -> {has_text("part.2")} OR (part.1 = 'span' AND {_HAS_ID.format("span_id")}), [
                (if(role = 'tool', 'tool call', 'prompt'), ifNull(input, '')),
                (if(role = 'tool', 'tool result', 'answer'), ifNull(output, '')),
                ('error', ifNull(error, '')),
                ('span', concat(name, ifNull(concat(' ', tool_call_id), ''))),
                ('tool request', arrayStringConcat(arrayMap(r -> r.arguments, requests), ' '))
            ])) AS part
        FROM spans
    ) AS spans LEFT JOIN (SELECT DISTINCT trace_id, sandbox_id FROM calls) AS used
        ON used.trace_id = spans.trace_id
    WHERE spans.sandbox_id IN ('', used.sandbox_id)"""
_IN_FINDINGS: Final = f"""
    SELECT sandbox_id, trace_id, span_id, call, time_ns AS at, 'finding' AS place,
        concat(message, ' (', rule, ')') AS example
    FROM findings WHERE {has_text("example")} OR {_HAS_ID.format("id")}"""
_IN_RUNS: Final = f"""
    SELECT id, NULL, NULL, NULL, greatest(started_ns, {{since:Int64}}) AS at, 'run' AS place,
        arrayStringConcat(arrayConcat(
            [name, concat(user, '@', host), ifNull(repository, ''), ifNull(commit, '')],
            arrayMap((k, v) -> concat(k, '=', v), mapKeys(labels), mapValues(labels)), notes
        ), ' ') AS example
    FROM ({_CHOSEN}) WHERE {has_text("example")} OR {_HAS_ID.format("id")}"""
_OTHER_HITS: Final = f"""
    SELECT chosen.name AS sandbox, found.sandbox_id AS sandbox_id, trace_id, span_id, call,
        place AS where, count() AS count, min(at) AS time_ns,
        {EXCERPT.format("argMin(found.example, at)")} AS example
    FROM ({_IN_CALLS} UNION ALL {_IN_SPANS} UNION ALL {_IN_FINDINGS} UNION ALL {_IN_RUNS})  AS found
    LEFT JOIN ({_CHOSEN}) AS chosen ON chosen.id = found.sandbox_id
    WHERE at BETWEEN {{since:Int64}} AND {{until:Int64}}
        AND (chosen.id != '' OR (found.sandbox_id = '' AND {{is_unfiltered:Bool}}))
    GROUP BY sandbox, sandbox_id, trace_id, span_id, call, place
    ORDER BY time_ns DESC LIMIT {MAX_HITS + 1}"""

_PERIOD: Final = "BETWEEN {since:Int64} AND {until:Int64}"
_WAS_CUT: Final = "position({}, '" + CUT_MARK + "') > 0"
# What is missing from the record, and so could hold the text.
_DOUBTS: Final = f"""
    SELECT id, arrayStringConcat(arraySort(groupUniqArray(reason)), '; ') AS why FROM (
    SELECT id, if(recorded, 'its record is incomplete', 'it is unrecorded') AS reason
    FROM ({_CHOSEN}) WHERE NOT recorded OR gaps > 0 OR state = 'crashed'
    UNION ALL SELECT DISTINCT sandbox_id,
        if(output_kept, 'some of its output was cut', 'its output was not kept')
    FROM calls WHERE started_ns <= {{until:Int64}}
        AND ifNull(ended_ns, {{until:Int64}}) >= {{since:Int64}}
        AND (NOT output_kept OR {_WAS_CUT.format("stdout")} OR {_WAS_CUT.format("stderr")})
    UNION ALL SELECT DISTINCT if(sandbox_id = '', trace_id, sandbox_id),
        if(coalesce(input, output) IS NULL, 'its prompts or results were not kept',
            'a prompt or result was cut')
    FROM spans WHERE started_ns {_PERIOD} AND (
        {_WAS_CUT.format("input")} OR {_WAS_CUT.format("output")}
        OR (role IN ('model', 'tool') AND coalesce(input, output, error) IS NULL
            AND empty(requests)))
    UNION ALL SELECT DISTINCT sandbox_id, 'it sent bytes that were not inspected, as in TLS'
    FROM events WHERE kind = 'net.close' AND bytes_sent > 0 AND error IS NULL
        AND toUnixTimestamp64Nano(time) {_PERIOD} AND (sandbox_id, ifNull(connection, 0)) NOT IN (
            SELECT sandbox_id, ifNull(connection, 0) FROM events
            WHERE kind IN ('net.http', 'net.sql'))
    UNION ALL SELECT DISTINCT sandbox_id, if(operation = 'unread',
        'a database connection could not be read', 'its statements may lack their values')
    FROM events WHERE kind = 'net.sql' AND toUnixTimestamp64Nano(time) {_PERIOD}
    ) GROUP BY id"""


def search(store: Store, asked: Search, fingerprint: Callable[[str], str]) -> SearchAnswer:
    text = asked.text.strip()
    if not 0 < len(text) <= (_MAX_SECRET_CHARS if asked.is_secret else _MAX_TEXT_CHARS):
        raise SandtrailError(f"search for 1 to {_MAX_TEXT_CHARS} characters")
    parameters: dict[str, Any] = {
        "since": asked.since_ns or 0,
        "until": 2**63 - 1 if asked.until_ns is None else asked.until_ns,
        "user": asked.user or "",
        "workspace": "",
        "keys": list(asked.labels),
        "values": list(asked.labels.values()),
        "is_unfiltered": not (asked.user or asked.labels),
        "is_an_id": bool(_ID.fullmatch(text)) and not asked.is_secret,
    }
    with ThreadPoolExecutor(1, "doubts") as beside:
        doubts = beside.submit(_doubts, store, parameters)
        hits = _all_hits(
            store, parameters | {"text": text}, fingerprint(text) if asked.is_secret else None
        )
        return SearchAnswer(hits[:MAX_HITS], len(hits) > MAX_HITS, *doubts.result())


def _all_hits(store: Store, parameters: dict[str, Any], fingerprint: str | None) -> list[Hit]:
    hits = _hits(store, parameters)
    if fingerprint:
        for hit in hits:  # a part of it may stand at the excerpt's edge, so none of that is shown
            hit.example = "(not redacted there)"
        hits += _hits(store, parameters | {"text": fingerprint})
    else:
        hits += _by_the_hosts_path(store, parameters)
        for other in _other_spellings(parameters["text"]) if not hits else ():
            hits += _hits(store, parameters | {"text": other})
    return sorted(hits, key=lambda hit: -hit.time_ns)


def _doubts(store: Store, parameters: dict[str, Any]) -> tuple[list[SandboxRecord], dict[str, str]]:
    chosen = (
        f"{_CHOSEN} AND id IN {{unsure:Array(String)}} ORDER BY started_ns DESC LIMIT {MAX_HITS}"
    )
    doubts = {row["id"]: row["why"] for row in store.select(dict[str, str], _DOUBTS, parameters)}
    unsure = store.select(SandboxRecord, chosen, parameters | {"unsure": list(doubts)})
    traces = [id for id in doubts if len(id) == 32 and parameters["is_unfiltered"]][:MAX_HITS]
    return unsure, {id: doubts[id] for id in (*(sandbox.id for sandbox in unsure), *traces)}


def _by_the_hosts_path(store: Store, parameters: dict[str, Any]) -> Iterator[Hit]:
    holding = """SELECT DISTINCT workspace FROM sandboxes
                 WHERE workspace != '' AND startsWith({text:String}, workspace || '/')"""
    for row in store.select(dict[str, str], holding, parameters):
        inside = WORKSPACE + parameters["text"][len(row["workspace"]) :]
        yield from _hits(store, parameters | row | {"text": inside, "is_unfiltered": False})


def _other_spellings(text: str) -> list[str]:
    """How the record may have what was pasted from our own output, a shell or a browser."""
    bare = text[1:-1] if len(text) > 2 and text[0] == text[-1] in "\"'`" else text
    others = [
        bare,
        json.dumps(bare, ensure_ascii=False)[1:-1],  # in a tool's arguments or result
        re.sub(r"^\.(?=/)", WORKSPACE, re.sub(r"^~(?=/)", HOME_IN_SANDBOX, bare)).rstrip("/"),
        re.sub(r"^[\w.-]+@(?=[\w.-]+(?::\d+)?$)", "", bare),  # the host of user@host
        re.sub(r"^https?://([^/]+)/?$", r"\1", bare),
        max(bare.split("…"), key=len).strip(),  # we shorten in the middle
    ]
    with contextlib.suppress(ValueError):  # a command as we quote it
        others.append(" ".join(shlex.split(text)))
    return [other for other in dict.fromkeys(others) if other != text and len(other) > 2]


def _hits(store: Store, parameters: dict[str, Any]) -> list[Hit]:
    of_events = event_hits(store, _CHOSEN, parameters)
    return of_events + store.select(Hit, _OTHER_HITS + SEARCH_SETTINGS, parameters)
