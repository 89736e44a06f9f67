"""How far each sender, and the review of traces, has come."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final

from sandtrail_collector.store.state_files import StateFile

VERSION: Final = 1
_SCHEMA: Final = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS positions (
        kind TEXT, subject TEXT, position INTEGER, PRIMARY KEY (kind, subject)
    ) WITHOUT ROWID;
"""


class Positions:
    """A number for each kind and subject, in SQLite. `prefix` is put before every kind."""

    def __init__(self, path: Path, prefix: str = "") -> None:
        self._file, self._prefix = StateFile(path, VERSION, _SCHEMA), prefix

    def of(self, kind: str) -> dict[str, int]:
        sql = "SELECT subject, position FROM positions WHERE kind = ?"
        return dict(self._file.read(sql, self._prefix + kind))

    def get(self, kind: str, subject: str) -> int | None:
        sql = "SELECT position FROM positions WHERE kind = ? AND subject = ?"
        rows = self._file.read(sql, self._prefix + kind, subject)
        return rows[0][0] if rows else None

    def set_together(self, positions: Mapping[tuple[str, str], int]) -> None:
        rows = ((self._prefix + kind, subject, n) for (kind, subject), n in positions.items())
        self._file.write("REPLACE INTO positions VALUES (?, ?, ?)", *rows)

    def set(self, kind: str, subject: str, position: int = 1) -> None:
        self.set_together({(kind, subject): position})

    def forget(self, kind: str) -> None:
        self._file.write("DELETE FROM positions WHERE kind = ?", [self._prefix + kind])

    def close(self) -> None:
        self._file.close()
