"""ClickHouse, embedded or on a server."""

import contextlib
import copy
import itertools
import os
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, TypeVar

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from sandtrail.model.errors import SandtrailError
from sandtrail_collector.store import failures, schema
from sandtrail_collector.store.failures import BAD_ROW_CODES, code_of, refusal, with_retries
from sandtrail_collector.store.replicas import Replicas, copy_tables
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
    "max_block_size": 8192,  # stays in the processor's cache
    "use_cache_for_count_from_files": 0,
    "use_structure_from_insertion_table_in_table_functions": 0,
}
_ON_ONE_CORE: Final = {"input_format_parallel_parsing": 0, "max_threads": 1}  # a third less CPU
# Whatever a server's profile says, an answer must mean that every row is stored.
_SERVER_INSERT_SETTINGS: Final = {
    "async_insert": 0,
    "input_format_allow_errors_num": 0,
    "input_format_allow_errors_ratio": 0,
    "input_format_skip_unknown_fields": 1,
}
_NAMES_A_QUERY: Final = 3000  # a server takes 128 KiB in one parameter


class DatabaseError(SandtrailError):
    """The database is not usable now. The journals are unharmed."""


class RowsRefusedError(DatabaseError):
    """The fault is in the rows, and none of them was stored."""


class TooOldError(DatabaseError):
    """ClickHouse answers, and is older than the queries need."""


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
        self._replicas = Replicas()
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
        lines = self._run(lambda client: self._read(client, sql, given, {}, "JSONEachRow"))
        if self.pruned and not self.pruned.isdisjoint([given.get("id"), *given.get("ids", ())]):
            raise DatabaseError("a record was pruned while it was being read; ask again")
        return msgspec.json.Decoder(row_type).decode_lines(lines)

    def select_read_only(self, sql: str, limits: Mapping[str, Any], fmt: str) -> bytes:
        """The embedded engine never leaves read-only mode, so its client serves only once."""
        with self.client(reusable=bool(self.server)) as client:
            # Last, because it bars the other settings.
            return self._read(client, sql, None, {**limits, "readonly": 1}, fmt)

    def _read(
        self,
        client: Client,
        sql: str,
        parameters: dict[str, Any] | None,
        settings: dict[str, Any],
        fmt: str,
    ) -> bytes:
        def run(on_a_replica: dict[str, Any]) -> bytes:
            chosen = on_a_replica | self.filter_settings | settings
            return client.raw_query(sql, parameters, chosen, fmt=fmt)

        return self._replicas.read(client, f"{sql} {self.filter_settings}", run)

    def insert(
        self,
        table: str,
        json_lines: bytes | list[bytes],
        columns: Sequence[str] | None = None,
        *,
        in_parallel: bool = False,
    ) -> None:
        pieces = [json_lines] if isinstance(json_lines, bytes) else json_lines
        settings: dict[str, Any] = dict(_INSERT_SETTINGS)
        if self.server:
            # The same for each attempt, yet never again: going by content, replicas would
            # drop rows that are loaded anew after a delete.
            settings |= {**_SERVER_INSERT_SETTINGS, **self._replicas.insert_settings(table)}
            settings["insert_deduplication_token"] = os.urandom(16).hex()

        def insert(client: Client) -> None:
            try:
                if columns and not self.server:
                    self._insert_from_file(client, table, pieces, columns, in_parallel)
                else:
                    client.raw_insert(table, columns, b"".join(pieces), settings, fmt="JSONEachRow")
            except ClickHouseError as error:
                if code_of(error) in BAD_ROW_CODES:
                    raise RowsRefusedError(refusal(error)) from None
                raise

        self._run(insert)

    def _insert_from_file(
        self,
        client: Client,
        table: str,
        pieces: list[bytes],
        columns: Sequence[str],
        in_parallel: bool,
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
                settings=_INSERT_SETTINGS | _FILE_SETTINGS | ({} if in_parallel else _ON_ONE_CORE),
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
            self._prepare(on_every_node=from_the_start)
        if not self._run(lambda client: client.command("EXISTS TABLE migrations")):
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

    def _prepare(self, *, on_every_node: bool) -> None:
        """Create the database, and give a cluster's new nodes the tables that the others have."""
        server, anchor = self.server, self._anchor
        lacks_tables = server and self._replicas.inspect(anchor, server)
        cluster = server if server and server.cluster and (lacks_tables or on_every_node) else None
        exists = anchor.command(f"EXISTS DATABASE {self.database}")
        if cluster or not exists:
            sql = schema.adapted(f"CREATE DATABASE IF NOT EXISTS {self.database}", server)
            try:
                with_retries(lambda: anchor.command(sql or ""))
            except ClickHouseError as error:
                if not exists or code_of(error) != failures.ACCESS_DENIED:
                    raise
        if cluster:
            copy_tables(anchor, cluster, self.command)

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
        return DatabaseError(failures.of_server(self.server, error))

    def _define(self, statement: str) -> None:
        if sql := schema.adapted(statement, self.server):
            self.command(sql)

    def _connect(self, database: str | None, settings: dict[str, Any]) -> Client:
        if self.server:
            client = self.server.connect(database, settings)
        else:
            options: dict[str, Any] = {"path": f"file:{self._folder.name}", "settings": settings}
            options |= {"database": database} if database else {}
            client = clickhouse_connect.get_client(interface="chdb", **options)
        if not client.min_version(failures.OLDEST_VERSION):
            client.close()
            raise TooOldError(failures.too_old(self.server, client.server_version or "unknown"))
        return client

    def _run(self, work: Callable[[Client], T]) -> T:
        with self._as_database_error(), self.client() as client:
            return with_retries(lambda: work(client))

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


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
