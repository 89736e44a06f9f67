"""The embedded ClickHouse, and its schema's migrations."""

import contextlib
import copy
import os
import queue
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, Final, TypeVar

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client

from sandtrail.errors import SandtrailError

T = TypeVar("T")
DATABASE: Final = "sandtrail"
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


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # The engine would take a ? in the home's path for the start of its options.
        os.chdir(folder.parent)
        self._path = f"file:{folder.name}"
        self._filters: dict[str, Any] = {}
        self._idle: queue.SimpleQueue[Client] = queue.SimpleQueue()
        # The engine lives as long as one client does.
        self._anchor = clickhouse_connect.get_client(interface="chdb", path=self._path)
        self._anchor.command(f"CREATE DATABASE IF NOT EXISTS {DATABASE}")
        self._migrate()

    def filtered(self, conditions: Mapping[str, str]) -> "Store":
        """The same database, where every query sees only the rows that meet a table's condition."""
        pairs = (f"{_quoted(table)}: {_quoted(sql)}" for table, sql in conditions.items())
        narrow = copy.copy(self)
        narrow._filters = {
            "additional_table_filters": "{" + ", ".join(pairs) + "}",
            "optimize_use_projections": 0,
        }
        return narrow

    def connect(self, **settings: Any) -> Client:
        return clickhouse_connect.get_client(
            interface="chdb",
            path=self._path,
            database=DATABASE,
            settings=_SETTINGS | settings,
        )

    @contextlib.contextmanager
    def client(self) -> Iterator[Client]:
        """A client serves one thread at a time."""
        try:
            client = self._idle.get_nowait()
        except queue.Empty:
            client = self.connect()
        try:
            yield client
        finally:
            self._idle.put(client)

    def command(self, sql: str, parameters: Mapping[str, Any] | None = None) -> None:
        with self.client() as client:
            client.command(sql, parameters=dict(parameters or {}))

    def select(
        self, row_type: type[T], sql: str, parameters: Mapping[str, Any] | None = None
    ) -> list[T]:
        with self.client() as client:
            lines = client.raw_query(sql, dict(parameters or {}), self._filters, fmt="JSONEachRow")
        return msgspec.json.Decoder(row_type).decode_lines(lines)

    def insert(self, table: str, json_lines: bytes, columns: Sequence[str] | None = None) -> None:
        with self.client() as client:
            client.raw_insert(table, columns, json_lines, _INSERT_SETTINGS, fmt="JSONEachRow")

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()
        self._anchor.close()

    def _migrate(self) -> None:
        """A crash can repeat a migration, so each of its statements must bear repeating."""
        self.command("CREATE TABLE IF NOT EXISTS migrations (number UInt32) ORDER BY number")
        rows = self.select(dict[str, int], "SELECT max(number) AS latest FROM migrations")
        applied = rows[0]["latest"]
        files = resources.files(__package__).joinpath("migrations").iterdir()
        scripts = {int(file.name[:4]): file for file in files if file.name.endswith(".sql")}
        if applied > max(scripts):
            raise SandtrailError(f"a later Sandtrail wrote {self._folder}; upgrade this one")
        for number in sorted(number for number in scripts if number > applied):
            for statement in filter(str.strip, scripts[number].read_text().split(";\n")):
                self.command(statement)
            self.insert("migrations", b'{"number": %d}' % number)


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"
