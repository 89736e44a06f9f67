"""How far each sender, and the review of traces, has come."""

from collections.abc import Mapping
from pathlib import Path
from typing import Final

from sandtrail_collector.store.state_files import open_state

VERSION: Final = 1
_SCHEMA: Final = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS positions (
        kind TEXT, subject TEXT, position INTEGER, PRIMARY KEY (kind, subject)
    ) WITHOUT ROWID;
"""


class Positions:
    def __init__(self, path: Path) -> None:
        self._database = open_state(path, VERSION, _SCHEMA)

    def of(self, kind: str) -> dict[str, int]:
        sql = "SELECT subject, position FROM positions WHERE kind = ?"
        return dict(self._database.execute(sql, [kind]))

    def get(self, kind: str, subject: str) -> int | None:
        sql = "SELECT position FROM positions WHERE kind = ? AND subject = ?"
        row = self._database.execute(sql, [kind, subject]).fetchone()
        return row[0] if row else None

    def set_together(self, positions: Mapping[tuple[str, str], int]) -> None:
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            for (kind, subject), position in positions.items():
                self.set(kind, subject, position)

    def set(self, kind: str, subject: str, position: int = 1) -> None:
        self._database.execute("REPLACE INTO positions VALUES (?, ?, ?)", [kind, subject, position])

    def forget(self, kind: str) -> None:
        self._database.execute("DELETE FROM positions WHERE kind = ?", [kind])

    def close(self) -> None:
        self._database.close()
