"""Tells a search which events it need not read.

A sandbox's events are cut into chunks by their numbers. A row of `text_index` has the hashes of all
runs of four characters in one chunk's texts. A chunk is passed over only if it has such a row, made
from as many events as it has now, and that row lacks a run of the wanted text. So an index that is
behind or lost makes a search slow, and never short.

ClickHouse's own text and skipping indexes would be built again in every merge.
"""

import re
import unicodedata
import zlib
from typing import Any, Final

import msgspec

from sandtrail_collector.store.clickhouse import Store

# An event's texts, in the order in which one is chosen as its example. Nearly every event has a
# name and few have any other text, so the two sorts are indexed and read apart.
_BEFORE_NAMES: Final = (
    "arrayStringConcat(argv, ' ')", "requested", "statement", "concat(path, ': ', detail)",
)  # fmt: skip
NAMES: Final = ("path", "target", "via")
_PORT: Final = "ifNull(concat(':', toString(port)), '')"
_ADDRESS: Final = "if(address LIKE '%:%' AND port IS NOT NULL, concat('[', address, ']'), address)"
_AFTER_NAMES: Final = (
    "interpreter", "url", "reason", "data", "database", f"concat(domain, {_PORT})",
    f"concat({_ADDRESS}, {_PORT})", "arrayStringConcat(arrayConcat(answers, secrets), ' ')",
    "if(kind = 'process.exec', exe, NULL)",
)  # fmt: skip
OTHERS: Final = _BEFORE_NAMES + _AFTER_NAMES
TEXTS: Final = _BEFORE_NAMES + NAMES + _AFTER_NAMES

CHUNK_EVENTS: Final = 8192
CHUNK: Final = f"intDiv(seq, {CHUNK_EVENTS})"
# The text may be a secret, and a server keeps a log. Compiling takes longer than it saves.
SEARCH_SETTINGS: Final = """ SETTINGS log_queries = 0, compile_expressions = 0,
    compile_aggregate_expressions = 0, compile_sort_description = 0"""
_MAX_RUNS: Final = 256  # of a wanted text
_CHUNKS_A_STEP: Final = 64
_MAX_TEXT_BYTES: Final = 2**19  # a chunk with more is said to have every run
_HASHES: Final = "arrayMap(run -> toUInt16(cityHash64(run)), {})"
# The Kelvin sign and İ are the only letters beyond ASCII whose lower case is within it.
_FOLDED: Final = r"replaceAll(replaceAll(lower({}), '\xE2\x84\xAA', 'k'), '\xC4\xB0', 'i')"


def or_empty(texts: tuple[str, ...]) -> list[str]:
    return [f"ifNull({text}, '')" for text in texts]


def _bitmap(texts: tuple[str, ...], alias: str) -> str:
    """Each folder's and file's name is taken once, however many paths it is in."""
    distinct = ", ".join(f"groupUniqArray({text})" for text in texts)
    parts = f"arrayDistinct(splitByChar('/', arrayStringConcat(arrayConcat({distinct}), '/')))"
    joined = _FOLDED.format(f"concat('/', arrayStringConcat({parts}, '/'), '/')")
    hashes = _HASHES.format(f"ngrams(left({alias}, {_MAX_TEXT_BYTES}), 4)")
    every = f"range(length({joined} AS {alias}) > {_MAX_TEXT_BYTES} ? 65536 : 0)"
    return f"bitmapBuild(arrayConcat({hashes}, {every}::Array(UInt16)))"


_BITMAPS: Final = f"{_bitmap(NAMES, 'all_names')}, {_bitmap(OTHERS, 'all_others')}"
_RECIPE: Final = zlib.crc32(_BITMAPS.encode())  # rows that were made another way are not believed
_ADD: Final = f"""
    INSERT INTO text_index
    SELECT sandbox_id, {CHUNK} AS chunk, count(), {_RECIPE}, toUnixTimestamp64Nano(max(time)),
        {_BITMAPS}
    FROM events WHERE (sandbox_id, {CHUNK}) IN {{chunks:Array(Tuple(String, UInt64))}}
    GROUP BY sandbox_id, chunk
    SETTINGS max_memory_usage = {2**31}"""
# The last chunk is open while it can grow, or can end in a gap that is not in the journal.
_CHUNKS: Final = f"""
    SELECT id AS sandbox_id, arrayJoin(range(intDiv(events, {CHUNK_EVENTS}) + 1)) AS chunk,
        toUInt64(least(events + 1, (chunk + 1) * {CHUNK_EVENTS})
            - greatest(1, chunk * {CHUNK_EVENTS})) AS size,
        state != 'finished' AND chunk = intDiv(events, {CHUNK_EVENTS}) AS is_open
    FROM ({{}}) WHERE events > 0"""


class Candidate(msgspec.Struct):
    """The chunks of one sandbox that may hold a text, by the sort of text."""

    sandbox_id: str
    latest_ns: int  # no event in them is later
    by_name: list[int]
    by_other: list[int]


def runs_of(text: str) -> list[str]:
    """Those that the index has for whatever holds the text, in any letter case."""
    has_one_form = (char.isascii() or unicodedata.category(char) == "Lo" for char in text)
    folded = "".join(c.lower() if ok else "\0" for c, ok in zip(text, has_one_form, strict=True))
    runs = re.findall(r"(?=([^\0][^\0/]{2}[^\0]))", folded)  # none that spans two names
    return list(dict.fromkeys(runs))[-_MAX_RUNS:]


def candidates(store: Store, sandboxes: str, parameters: dict[str, Any]) -> list[Candidate]:
    """Where the parameter `text` may be, among the sandboxes of that query. The latest first."""
    wanted = f"bitmapBuild({_HASHES.format('{runs:Array(String)}')})"
    sql = f"""
        SELECT sandbox_id, max(latest) AS latest_ns, groupArrayIf(chunk, in_names) AS by_name,
            groupArrayIf(chunk, in_others) AS by_other
        FROM (
            SELECT sandbox_id, chunk, is_open OR NOT is_indexed AS is_unknown,
                is_unknown OR has_name AS in_names, is_unknown OR has_other AS in_others,
                if(is_unknown, {2**63 - 1}::Int64, indexed_ns) AS latest
            FROM ({_CHUNKS.format(sandboxes)}) AS chunks LEFT ANY JOIN (
                SELECT sandbox_id, chunk, events AS size, 1 AS is_indexed, latest_ns AS indexed_ns,
                    bitmapHasAll(names, {wanted}) AS has_name,
                    bitmapHasAll(others, {wanted}) AS has_other
                FROM text_index WHERE recipe = {_RECIPE}
            ) AS indexed USING (sandbox_id, chunk, size))
        WHERE (in_names OR in_others) AND latest >= {{since:Int64}}
        GROUP BY sandbox_id ORDER BY latest_ns DESC {SEARCH_SETTINGS}, join_use_nulls = 0"""
    return store.select(Candidate, sql, parameters | {"runs": runs_of(parameters["text"])})


class Indexer:
    """Adds the chunks that are closed and have no row, in passes over the sandboxes."""

    def __init__(self, store: Store, own: str) -> None:
        """`own` is SQL for whether a sandbox is this daemon's to index."""
        self._store, self._after = store, ("", 0)
        self._due = f"""
            SELECT sandbox_id, chunk FROM ({_CHUNKS.format(f"SELECT * FROM sandboxes WHERE {own}")})
            WHERE NOT is_open AND (sandbox_id, chunk) > {{after:Tuple(String, UInt64)}}
                AND (sandbox_id, chunk, size) NOT IN (
                    SELECT sandbox_id, chunk, events FROM text_index WHERE recipe = {_RECIPE})
            ORDER BY sandbox_id, chunk LIMIT {_CHUNKS_A_STEP}"""

    def step(self) -> bool:
        """Index up to half a million events, and return whether the pass goes on."""
        rows = self._store.select(dict[str, Any], self._due, {"after": self._after})
        chunks = [(row["sandbox_id"], row["chunk"]) for row in rows]
        has_more = len(chunks) == _CHUNKS_A_STEP
        self._after = chunks[-1] if has_more else ("", 0)
        if chunks:
            self._store.command(_ADD, {"chunks": chunks})
        return has_more
