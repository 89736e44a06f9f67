"""ClickHouse, embedded or on a server."""

import contextlib
import copy
import itertools
import os
import random
import re
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, TypeVar

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from sandtrail.model.errors import SandtrailError
from sandtrail_collector.store import schema
from sandtrail_collector.store.server import DATABASE, Server
from sandtrail_probes.linux import memfd_create

T = TypeVar("T")
_SETTINGS: Final = {
    "final": 1,  # rows that replace others do so at once, for users' queries too
    "max_query_size": 2**26,  # lists of ids are bound into the text
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_escape_forward_slashes": 0,
    "output_format_json_validate_utf8": 1,
}
# An insert must become one part, because only a part is written all or nothing.
_INSERT_SETTINGS: Final = {
    "min_insert_block_size_rows": 2**40,
    "min_insert_block_size_bytes": 2**40,
    "input_format_json_read_numbers_as_strings": 0,
}
_FILE_SETTINGS: Final = {
    "max_insert_threads": 1,  # each would make a part
    "input_format_defaults_for_omitted_fields": 0,
    "min_chunk_bytes_for_parallel_parsing": 2**21,
    "use_cache_for_count_from_files": 0,
    "use_structure_from_insertion_table_in_table_functions": 0,
}
# Whatever a server's profile says, an answer must mean that every row is stored.
_SERVER_INSERT_SETTINGS: Final = {
    "async_insert": 0,
    "input_format_allow_errors_num": 0,
    "input_format_allow_errors_ratio": 0,
    "input_format_skip_unknown_fields": 1,
}
# ClickHouse's codes for a value that it cannot parse, convert or hold.
_BAD_ROW_CODES: Final = (
    6, 25, 26, 27, 38, 41, 53, 69, 70, 72, 117, 130, 131, 321, 349, 407, 467, 469,
)  # fmt: skip
# Another daemon's DDL or quorum insert is under way, or this replica is catching up.
_RETRY_CODES: Final = (57, 82, 253, 286, 289, 473, 517)
_ATTEMPTS: Final = 20
_NAMES_A_QUERY: Final = 3000  # a server takes 128 KiB in one parameter


class DatabaseError(SandtrailError):
    """The database is not usable now. The journals are unharmed."""


class RowsRefusedError(DatabaseError):
    """The fault is in the rows, and none of them was stored."""


@dataclass
class _Pool:
    idle: list[Client] = field(default_factory=list)
    in_use: int = 0
    is_closed: bool = False
    changed: threading.Condition = field(default_factory=threading.Condition)


class Store:
    """Runs queries, inserts and migrations over a pool of clients. Any thread may use it."""

    def __init__(self, folder: Path, server: Server | None = None) -> None:
        self.server = server
        self.database = server.database if server else DATABASE
        self.pruned: set[str] = set()  # sandboxes that a request under way may have resolved
        self._folder = folder
        self.filter_settings: dict[str, Any] = {}
        self._pool = _Pool()
        self._plain_types: dict[str, dict[str, tuple[str, str]]] = {}  # with their defaults
        if not server:
            # The engine would take a ? in the home's path for the start of its options.
            os.chdir(folder.parent)
        with self._as_database_error():
            self._anchor = self._connect(None, {})  # the engine lives as long as one client does
        try:
            self.migrate()
        except BaseException:
            self.close()
            raise

    def filtered(self, conditions: Mapping[str, str]) -> "Store":
        """The same database, where every query sees only the rows that meet a table's condition."""
        tables = {f"{self.database}.{table}": sql for table, sql in conditions.items()}
        pairs = (f"{_quoted(table)}: {_quoted(sql)}" for table, sql in tables.items())
        narrow = copy.copy(self)
        narrow.filter_settings = {
            "additional_table_filters": "{" + ", ".join(pairs) + "}",
            "optimize_use_projections": 0,
        }
        return narrow

    @contextlib.contextmanager
    def client(self, *, reusable: bool = True) -> Iterator[Client]:
        """Borrow a client from the pool: each serves one thread at a time."""
        pool = self._pool
        with pool.changed:
            if pool.is_closed:  # what has taken its place may be half loaded
                raise DatabaseError("the database was closed or rebuilt meanwhile; ask again")
            pool.in_use += 1
            client = pool.idle.pop() if reusable and pool.idle else None
        try:
            client = client or self._connect(self.database, _SETTINGS)
            yield client
        finally:
            if client and not reusable:
                client.close()
            with pool.changed:
                pool.idle += [client] if client and reusable else []
                pool.in_use -= 1
                pool.changed.notify_all()

    def command(self, sql: str, parameters: Mapping[str, Any] | None = None) -> None:
        self._run(lambda client: client.command(sql, parameters=dict(parameters or {})))

    def select(
        self, row_type: type[T], sql: str, parameters: Mapping[str, Any] | None = None
    ) -> list[T]:
        given = dict(parameters or {})
        lines = self._run(
            lambda c: c.raw_query(sql, given, self.filter_settings, fmt="JSONEachRow")
        )
        if self.pruned and not self.pruned.isdisjoint([given.get("id"), *given.get("ids", ())]):
            raise DatabaseError("a record was pruned while it was being read; ask again")
        return msgspec.json.Decoder(row_type).decode_lines(lines)

    def select_read_only(self, sql: str, limits: Mapping[str, Any], fmt: str) -> bytes:
        """The embedded engine never leaves read-only mode, so its client serves only once."""
        settings = {**limits, **self.filter_settings, "readonly": 1}  # last: it bars the rest
        with self.client(reusable=bool(self.server)) as client:
            return client.raw_query(sql, settings=settings, fmt=fmt)

    def insert(
        self, table: str, json_lines: bytes | list[bytes], columns: Sequence[str] | None = None
    ) -> None:
        pieces = [json_lines] if isinstance(json_lines, bytes) else json_lines
        settings: dict[str, Any] = dict(_INSERT_SETTINGS)
        if self.server:
            # The same for each attempt, yet never again: going by content, replicas would
            # drop rows that are loaded anew after a delete.
            settings |= _SERVER_INSERT_SETTINGS
            settings["insert_deduplication_token"] = os.urandom(16).hex()

        def insert(client: Client) -> None:
            try:
                if columns and not self.server:
                    self._insert_from_file(client, table, pieces, columns)
                else:
                    client.raw_insert(table, columns, b"".join(pieces), settings, fmt="JSONEachRow")
            except ClickHouseError as error:
                if _code_of(error) in _BAD_ROW_CODES:
                    raise RowsRefusedError(_refusal(error)) from None
                raise

        self._run(insert)

    def _insert_from_file(
        self, client: Client, table: str, pieces: list[bytes], columns: Sequence[str]
    ) -> None:
        """Parsing into LowCardinality columns takes four times as long as converting afterwards."""
        if table not in self._plain_types:
            sql = f"""SELECT name, replaceRegexpOne(type, 'LowCardinality\\\\((.*?)\\\\)', '\\\\1'),
                          if(default_kind = 'DEFAULT', default_expression, '')
                      FROM system.columns
                      WHERE database = currentDatabase() AND table = '{table}'"""
            rows = client.query(sql).result_rows
            self._plain_types[table] = {name: (kind, default) for name, kind, default in rows}
        known = self._plain_types[table]
        structure = ", ".join(f"`{name}` {known[name][0]}" for name in columns)
        values = (
            f"if(empty(`{name}`), {default}, `{name}`)"
            if (default := known[name][1])
            else f"`{name}`"
            for name in columns
        )
        with open(memfd_create(table), "wb") as file:
            file.writelines(pieces)
            file.flush()
            client.command(
                f"""INSERT INTO {table} (`{"`, `".join(columns)}`) SELECT {", ".join(values)}
                    FROM file('/proc/self/fd/{file.fileno()}', JSONEachRow, '{structure}')""",
                settings=_INSERT_SETTINGS | _FILE_SETTINGS,
            )

    def delete(self, table: str, condition: str, names: Collection[str]) -> None:
        """`condition` has the parameter `names`. Returns when the rows are gone everywhere."""
        for batch in in_batches(names):
            # A mutation passes over the whole table, even if it finds nothing.
            sql = f"SELECT 1 AS found FROM {table} WHERE {condition} LIMIT 1 SETTINGS final = 0"
            if self.select(dict[str, int], sql, {"names": batch}):
                sql = f"ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 2"
                self.command(sql, {"names": batch})

    def migrate(self, *, from_the_start: bool = False) -> None:
        """Apply the missing migrations, or all of them, which recreates dropped tables."""
        with self._as_database_error():
            exists = self._anchor.command(f"EXISTS DATABASE {self.database}")
            if not exists:  # asked first, as a server's user may have no right to create one
                sql = schema.adapted(f"CREATE DATABASE IF NOT EXISTS {self.database}", self.server)
                _with_retries(lambda: self._anchor.command(sql or ""))
        if not self.select(dict[str, int], "EXISTS TABLE migrations")[0]["result"]:
            self._define(schema.LEDGER)
        rows = self.select(dict[str, int], "SELECT max(number) AS latest FROM migrations")
        applied, scripts = rows[0]["latest"], schema.migrations()
        if applied > max(scripts):
            place = self.server or self._folder
            raise SandtrailError(f"a later Sandtrail wrote {place}; upgrade this one")
        for number, statements in scripts.items():
            if from_the_start or number > applied:
                for statement in statements:
                    self._define(statement)
                self.insert("migrations", b'{"number": %d}' % number)

    def close(self) -> None:
        pool = self._pool
        with pool.changed:
            pool.is_closed = True
            pool.changed.wait_for(lambda: not pool.in_use)
            while pool.idle:
                pool.idle.pop().close()
        self._anchor.close()

    def failure(self, error: Exception) -> DatabaseError:
        if not self.server:
            return unusable(error)
        cause = self.server.without_password(str(error).partition("\n")[0])[:400]
        return DatabaseError(
            f"ClickHouse at {self.server} is not usable ({cause}); recording goes on, and "
            "the journals are loaded when it is back"
        )

    def _define(self, statement: str) -> None:
        if sql := schema.adapted(statement, self.server):
            self.command(sql)

    def _connect(self, database: str | None, settings: dict[str, Any]) -> Client:
        if self.server:
            return self.server.connect(database, settings)
        options: dict[str, Any] = {"path": f"file:{self._folder.name}", "settings": settings}
        options |= {"database": database} if database else {}
        return clickhouse_connect.get_client(interface="chdb", **options)

    def _run(self, work: Callable[[Client], T]) -> T:
        with self._as_database_error(), self.client() as client:
            return _with_retries(lambda: work(client))

    @contextlib.contextmanager
    def _as_database_error(self) -> Iterator[None]:
        try:
            yield
        except (ClickHouseError, OSError) as error:
            raise self.failure(error) from None  # the cause may hold the password


def unusable(error: Exception) -> DatabaseError:
    cause = str(error).partition("\n")[0][:200]
    return DatabaseError(
        f"the database is not usable ({cause}); if it is damaged, run `sandtrail reindex`, "
        "and it is rebuilt from the journals"
    )


def erase(folder: Path) -> None:
    """Empty a closed embedded database. The folder stays, as it may be a link or a mount."""
    if not folder.is_dir():
        folder.unlink(missing_ok=True)
        return
    # Moved first, because that is quick, and a crash should not leave half of each table.
    parts, aside = list(folder.iterdir()), folder / f"erased-{os.urandom(4).hex()}"
    aside.mkdir()
    for part in parts:
        part.rename(aside / part.name)
    shutil.rmtree(aside)


def in_batches(names: Collection[str]) -> Iterator[list[str]]:
    remaining = iter(sorted(names))
    while batch := list(itertools.islice(remaining, _NAMES_A_QUERY)):
        yield batch


def _with_retries(work: Callable[[], T]) -> T:
    for attempt in range(1, _ATTEMPTS):
        try:
            return work()
        except ClickHouseError as error:
            if _code_of(error) not in _RETRY_CODES:
                raise
        time.sleep(random.uniform(0, 0.1 * attempt))
    return work()


def _code_of(error: ClickHouseError) -> int | None:
    return getattr(error, "code", None)


def _refusal(error: ClickHouseError) -> str:
    """The error's name and column, without the quoted rows, which may be another record's."""
    key = re.search(r"while reading the value of key (\w{1,40})\)", str(error))
    name = getattr(error, "name", None) or f"error {_code_of(error)}"
    return f"{name} in {key[1]}" if key else name


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
