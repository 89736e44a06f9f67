"""How far export has come. It is apart from ClickHouse, which may be deleted and rebuilt."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Final

from sandtrail.errors import SandtrailError

VERSION: Final = 1


class Positions:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, isolation_level=None)
        if self._database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
            raise SandtrailError(f"a later Sandtrail wrote {path}; upgrade this one")
        self._database.executescript(f"""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA user_version = {VERSION};
            CREATE TABLE IF NOT EXISTS positions (
                kind TEXT, subject TEXT, position INTEGER, PRIMARY KEY (kind, subject)
            ) WITHOUT ROWID;
        """)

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
