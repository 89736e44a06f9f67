"""SQLite files, for what must outlast ClickHouse, which may be deleted and rebuilt."""

import sqlite3
from pathlib import Path

from sandtrail.model.errors import SandtrailError


def open_state(
    path: Path, version: int, schema: str, *, for_any_thread: bool = False
) -> sqlite3.Connection:
    """`schema` is run each time. Statements commit at once, unless a transaction is begun."""
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=not for_any_thread)
    if database.execute("PRAGMA user_version").fetchone()[0] > version:
        raise SandtrailError(f"a later Sandtrail wrote {path}; upgrade this one")
    database.executescript(f"{schema} PRAGMA user_version = {version};")
    return database
