"""The hub's SQLite file: its hosts, and each journal's owner and progress."""

from pathlib import Path
from typing import Final

import msgspec

from sandtrail.model.api import HostRecord
from sandtrail_collector.hub.checking import Progress
from sandtrail_collector.store.state_files import StateFile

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


class HostState(msgspec.Struct):
    host: HostRecord
    token_created_ns: int  # a new token lets a host that was set up anew bring a new key
    silence_is_noted: bool = False


class Registry:
    def __init__(self, path: Path) -> None:
        self._file = StateFile(path, VERSION, _SCHEMA)

    def hosts(self) -> list[HostState]:
        rows = self._file.read("SELECT known FROM hosts ORDER BY name")
        return [msgspec.json.decode(row[0], type=HostState) for row in rows]

    def host(self, name: str) -> HostState | None:
        rows = self._file.read("SELECT known FROM hosts WHERE name = ?", name)
        return msgspec.json.decode(rows[0][0], type=HostState) if rows else None

    def set_host(self, state: HostState) -> None:
        row = (state.host.name, msgspec.json.encode(state))
        self._file.write("REPLACE INTO hosts VALUES (?, ?)", row)

    def sandboxes_of(self, host: str) -> int:
        sql = "SELECT count(*) FROM journals WHERE host = ? AND is_of_a_sandbox"
        return int(self._file.read(sql, host)[0][0])

    def closed_by(self, key: str) -> int:
        sql = "SELECT count(*) FROM journals WHERE closed_by = ?"
        return int(self._file.read(sql, key)[0][0])

    def progress(self, journal_id: str) -> Progress | None:
        rows = self._file.read("SELECT progress FROM journals WHERE id = ?", journal_id)
        return msgspec.json.decode(rows[0][0], type=Progress) if rows else None

    def set_progress(self, journal_id: str, is_of_a_sandbox: bool, progress: Progress) -> None:
        closed_by = progress.key if progress.is_closed else None
        row = (journal_id, progress.host, is_of_a_sandbox, closed_by, msgspec.json.encode(progress))
        self._file.write("REPLACE INTO journals VALUES (?, ?, ?, ?, ?)", row)
