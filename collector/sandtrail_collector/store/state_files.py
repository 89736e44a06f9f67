"""SQLite files, for what must outlast ClickHouse, which may be deleted and rebuilt."""

import sqlite3
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sandtrail.model.errors import SandtrailError


class StateFile:
    """Any thread may use it. It is opened, and `schema` is run, at the first use.

    `upgrades` has, by version, the statement that makes it from the one before.
    """

    def __init__(
        self, path: Path, version: int, schema: str, upgrades: Mapping[int, str] | None = None
    ) -> None:
        self._path, self._version, self._schema = path, version, schema
        self._upgrades = upgrades or {}
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    def read(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._opened().execute(sql, values).fetchall()

    def write(self, sql: str, *rows: Sequence[object]) -> int:
        """Run it for each row in one transaction, and return how many rows that changed."""
        with self._lock, self._opened() as database:
            return database.executemany(sql, rows).rowcount

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()

    def _opened(self) -> sqlite3.Connection:
        if not self._database:
            database = sqlite3.connect(
                self._path, isolation_level="IMMEDIATE", check_same_thread=False
            )
            if (stored := database.execute("PRAGMA user_version").fetchone()[0]) > self._version:
                raise SandtrailError(f"a later Sandtrail wrote {self._path}; upgrade this one")
            due = "".join(f"{sql};" for to, sql in sorted(self._upgrades.items()) if to > stored)
            script = f"{due} PRAGMA user_version = {self._version};"
            # Together, or a crash between them would leave an upgrade to be made twice.
            database.executescript(self._schema + (f"BEGIN; {script} COMMIT;" if due else script))
            self._database = database
        return self._database
