"""The hub's hosts, and whose each journal is."""

import threading
from pathlib import Path
from typing import Any, Final

import msgspec

from sandtrail.model.api import HostRecord
from sandtrail_collector.hub.checking import Progress
from sandtrail_collector.store.state_files import open_state

VERSION: Final = 1
_SCHEMA: Final = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS hosts (name TEXT PRIMARY KEY COLLATE NOCASE, known BLOB);
    CREATE TABLE IF NOT EXISTS journals (
        id TEXT PRIMARY KEY, host TEXT COLLATE NOCASE, is_of_a_sandbox INTEGER,
        closed_by TEXT, progress BLOB
    );
    CREATE INDEX IF NOT EXISTS by_host ON journals (host, is_of_a_sandbox);
    CREATE INDEX IF NOT EXISTS by_key ON journals (closed_by);
"""


class Known(msgspec.Struct):
    host: HostRecord
    token_created_ns: int  # a new token lets a host that was set up anew bring a new key
    silence_is_noted: bool = False


class Registry:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._database = open_state(path, VERSION, _SCHEMA, for_any_thread=True)

    def hosts(self) -> list[Known]:
        rows = self._run("SELECT known FROM hosts ORDER BY name")
        return [msgspec.json.decode(row[0], type=Known) for row in rows]

    def host(self, name: str) -> Known | None:
        rows = self._run("SELECT known FROM hosts WHERE name = ?", name)
        return msgspec.json.decode(rows[0][0], type=Known) if rows else None

    def keep_host(self, known: Known) -> None:
        self._run("REPLACE INTO hosts VALUES (?, ?)", known.host.name, msgspec.json.encode(known))

    def sandboxes_of(self, host: str) -> int:
        sql = "SELECT count(*) FROM journals WHERE host = ? AND is_of_a_sandbox"
        return int(self._run(sql, host)[0][0])

    def closed_by(self, key: str) -> int:
        return int(self._run("SELECT count(*) FROM journals WHERE closed_by = ?", key)[0][0])

    def progress(self, journal_id: str) -> Progress | None:
        rows = self._run("SELECT progress FROM journals WHERE id = ?", journal_id)
        return msgspec.json.decode(rows[0][0], type=Progress) if rows else None

    def keep_progress(self, journal_id: str, is_of_a_sandbox: bool, progress: Progress) -> None:
        closed_by = progress.key if progress.is_closed else None
        row = (journal_id, progress.host, is_of_a_sandbox, closed_by, msgspec.json.encode(progress))
        self._run("REPLACE INTO journals VALUES (?, ?, ?, ?, ?)", *row)

    def _run(self, sql: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(sql, values).fetchall()
