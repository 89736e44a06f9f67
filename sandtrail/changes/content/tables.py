"""A program that compares the tables of `old` and `new`, two private copies of a SQLite database
in its working directory, and prints the result as JSON.

The copies are a sandbox's bytes, so this runs in a process of its own, with little memory and
without root. It imports nothing of Sandtrail's, to start quickly.
"""

import contextlib
import itertools
import json
import marshal
import os
import re
import resource
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator

_MAX_MEMORY_BYTES = 512 * 2**20
_MAX_TABLES = 2000
_MAX_COMPARED_VALUES = 1_000_000  # rows times columns, in all tables together
_SAMPLED_VALUES = 200
_VARIED_VALUES = 10
_NOBODY = 65534
# What full-text and R*Tree tables keep beside their rows, and rearrange at will.
_INDEX_PARTS = ("data", "idx", "docsize", "config", "segments", "segdir", "stat", "node", "parent")


class _Database:
    def __init__(self, path: str) -> None:
        self.rows: dict[str, int] = {}
        if not os.path.exists(path):
            return
        self._connection = connection = sqlite3.connect(path)
        connection.text_factory = lambda raw: raw.decode(errors="replace")
        # The copy is opened for writing only so that SQLite can replay its log.
        for setting in ("trusted_schema=0", "cell_size_check=1", "synchronous=0", "query_only=1"):
            connection.execute(f"PRAGMA {setting}")
        schema = dict(
            connection.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        )
        if len(schema) > _MAX_TABLES:
            raise sqlite3.DataError(f"it has more than {_MAX_TABLES:,} tables")
        plain = {n for n, sql in schema.items() if re.match(r"(?i)CREATE\s+TABLE\b", str(sql))}
        parts = {f"{name}_{part}" for name in schema.keys() - plain for part in _INDEX_PARTS}
        for name in sorted(plain - parts):
            for collation in re.findall(r"(?i)COLLATE\W+(\w+)", schema[name]):
                if collation.upper() not in ("BINARY", "NOCASE", "RTRIM"):  # an application's own
                    connection.create_collation(collation, lambda a, b: (a > b) - (a < b))
            if not name.startswith("sqlite_"):
                self.rows[name] = self.count(name, "*")

    def count(self, table: str, what: str) -> int:
        sql = f"SELECT count({what}) FROM {_quoted(table)} NOT INDEXED"
        return int(self._connection.execute(sql).fetchone()[0])

    def columns(self, table: str) -> dict[str, str]:
        """By their names in lower case, as SQLite compares them. Generated ones are left out."""
        found = self._connection.execute(f"PRAGMA table_info({_quoted(table)})")
        return {row[1].lower(): row[1] for row in found}

    def sample(self, table: str, column: str) -> list[tuple[bytes]]:
        name = _quoted(column)
        return self._connection.execute(
            f"SELECT substr(CAST({name} AS BLOB), 1, 64) FROM {_quoted(table)} NOT INDEXED "
            f"WHERE {name} IS NOT NULL LIMIT {_SAMPLED_VALUES}"
        ).fetchall()

    def digests(self, table: str, columns: list[str]) -> Counter[int]:
        """How often each combination of those columns' values occurs."""
        sql = f"SELECT {', '.join(map(_quoted, columns))} FROM {_quoted(table)} NOT INDEXED"
        connection, as_text = self._connection, self._connection.text_factory
        connection.text_factory = bytes
        try:  # version 2 of marshal writes equal values alike, whichever objects they are
            return Counter(hash(marshal.dumps(row, 2)) for row in connection.execute(sql))
        finally:
            connection.text_factory = as_text

    def is_uniform(self, table: str, column: str) -> bool:
        name = _quoted(column)
        sql = (
            f"SELECT DISTINCT {name} FROM {_quoted(table)} NOT INDEXED WHERE {name} NOTNULL LIMIT 2"
        )
        return len(self._connection.execute(sql).fetchall()) < 2


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _heir(
    old: _Database, table: str, column: str, new: _Database, new_table: str, among: list[str]
) -> str | None:
    """The column that begins with the same values."""
    values = old.sample(table, column)
    return next((c for c in among if new.sample(new_table, c)[: len(values)] == values), None)


def _is_renamed(old: _Database, table: str, new: _Database, new_table: str) -> bool:
    """Whether most of its columns are there. A migration may drop one as it copies."""
    if not 0 < old.rows[table] <= new.rows[new_table]:
        return False
    among = list(new.columns(new_table).values())
    filled = [column for column in old.columns(table).values() if old.sample(table, column)]
    kept = sum(bool(_heir(old, table, column, new, new_table, among)) for column in filled)
    return 2 * kept > len(filled)


def _dropped_columns(
    old: _Database, table: str, new: _Database, new_table: str
) -> Iterator[tuple[str, int, str | None]]:
    before, after = old.columns(table), new.columns(new_table)
    added = [name for key, name in after.items() if key not in before]
    for column in (name for key, name in before.items() if key not in after):
        values = old.count(table, _quoted(column))
        yield column, values, _heir(old, table, column, new, new_table, added) if values else None


def _wiped_columns(old: _Database, table: str, new: _Database, new_table: str) -> Iterator[str]:
    """Those that had many different values, and now have one or none, as after a bare UPDATE."""
    after = new.columns(new_table) if new.rows[new_table] >= _VARIED_VALUES else {}
    for key, column in old.columns(table).items():
        was_varied = key in after and len({*old.sample(table, column)}) >= _VARIED_VALUES
        if was_varied and new.is_uniform(new_table, after[key]):
            yield column


def _overwritten(
    old: _Database, table: str, new: _Database, new_table: str, columns: list[str]
) -> tuple[int, list[str]]:
    """The rows that others have replaced, and the columns that so lost most of their variety."""
    deleted = max(0, old.rows[table] - new.rows[new_table])
    rows = (old.digests(table, columns) - new.digests(new_table, columns)).total() - deleted
    flattened = []
    for column in columns if 2 * rows > old.rows[table] else ():
        variety = len(old.digests(table, [column])) - deleted
        if variety >= _VARIED_VALUES and 2 * len(new.digests(new_table, [column])) < variety:
            flattened.append(column)
    return rows, flattened


def _small_tables(database: _Database) -> set[str]:
    """As many as can be compared row by row, from the smallest."""
    sizes = {name: rows * len(database.columns(name)) for name, rows in database.rows.items()}
    names = sorted(sizes, key=sizes.__getitem__)
    totals = itertools.accumulate(sizes[name] for name in names)
    return {n for n, total in zip(names, totals, strict=True) if total <= _MAX_COMPARED_VALUES}


def _compare(old: _Database, new: _Database) -> Iterator[dict[str, object]]:
    """Yields the fields of `databases.Table`."""
    names, old_names = {name.lower(): name for name in new.rows}, set(map(str.lower, old.rows))
    created = [name for key, name in names.items() if key not in old_names]
    small_before, small_after = _small_tables(old), _small_tables(new)
    for name, rows in old.rows.items():
        heir = names.get(name.lower())
        if heir is None:
            heir = next((other for other in created if _is_renamed(old, name, new, other)), None)
            created = [other for other in created if other != heir]
        if heir is None:
            yield {"name": name, "before": rows}
            continue
        wiped, after = list(_wiped_columns(old, name, new, heir)), new.columns(heir)
        kept = [c for key, c in old.columns(name).items() if key in after and c not in wiped]
        overwritten: tuple[int | None, list[str]] = 0, []
        if kept and rows and new.rows[heir]:
            is_small = name in small_before and heir in small_after
            overwritten = _overwritten(old, name, new, heir, kept) if is_small else (None, [])
        yield {
            "name": name, "before": rows, "after": new.rows[heir],
            "new_name": None if heir.lower() == name.lower() else heir,
            "dropped": list(_dropped_columns(old, name, new, heir)),
            "wiped": wiped, "overwritten": overwritten[0], "flattened": overwritten[1],
        }  # fmt: skip
    yield from ({"name": name, "after": new.rows[name]} for name in created)


def _confine() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if os.geteuid() == 0:
        with contextlib.suppress(OSError):  # the root of a user namespace may be its only user
            for name in (*os.listdir(), "."):
                os.chown(name, _NOBODY, _NOBODY)
            os.chroot(".")
            os.setgroups([])
            os.setgid(_NOBODY)
            os.setuid(_NOBODY)


def main() -> None:
    _confine()
    side = "old"
    try:
        old = _Database(side)
        new = _Database(side := "new")
        answer: dict[str, object] = {"tables": list(_compare(old, new))}
    except (sqlite3.Error, MemoryError, ValueError, TypeError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        is_ruined = side == "new" and code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        answer = {"error": str(error)[:200] or "it takes too much memory"}
        if is_ruined:
            answer["tables"] = [{"name": name, "before": rows} for name, rows in old.rows.items()]
    json.dump(answer, sys.stdout)
    sys.stdout.flush()
    os._exit(0)  # closing would first write each log into its copy


if __name__ == "__main__":
    main()
