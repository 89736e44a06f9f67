"""Saved file contents, by their hash. Many recorders may write at once."""

import hashlib
import sqlite3
from typing import Final

import zstandard

from sandtrail.errors import SandtrailError
from sandtrail.home import Home

VERSION: Final = 1
_BATCH_BYTES: Final = 8 * 1024 * 1024
_BATCH_FILES: Final = 2000


class Contents:
    def __init__(self, home: Home) -> None:
        self._waiting: list[tuple[bytes, bytes]] = []
        self._waiting_bytes = 0
        self._compressor = zstandard.ZstdCompressor(level=1)
        with home.owner.acting():
            if not home.contents.exists():
                home.create_once(home.contents, _empty_database)
            self._database = sqlite3.connect(home.contents, timeout=120)
            if self._database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                raise SandtrailError(f"a later Sandtrail wrote {home.contents}; upgrade this one")

    def put(self, content: bytes) -> tuple[str, bool]:
        """Its digest, and whether it is new."""
        digest = hashlib.sha256(content).digest()
        is_new = not self._database.execute(
            "SELECT 1 FROM files WHERE digest = ?", [digest]
        ).fetchall()
        if is_new:
            self._waiting.append((digest, self._compressor.compress(content)))
            self._waiting_bytes += len(content)
        if self._waiting_bytes > _BATCH_BYTES or len(self._waiting) > _BATCH_FILES:
            self.commit()
        return digest.hex(), is_new

    def get(self, digest: str) -> bytes | None:
        sql = "SELECT content FROM files WHERE digest = ?"
        for (stored,) in self._database.execute(sql, [bytes.fromhex(digest)]).fetchall():
            content = zstandard.decompress(stored)
            return content if hashlib.sha256(content).hexdigest() == digest else None
        return None

    def commit(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", waiting)

    def listing_of(self, workspace: str) -> bytes | None:
        """What the last look at it found, so that unchanged files are not read again."""
        sql = "SELECT listing FROM workspaces WHERE path = ?"
        return next((row[0] for row in self._database.execute(sql, [workspace]).fetchall()), None)

    def keep_listing(self, workspace: str, listing: bytes) -> None:
        with self._database:
            self._database.execute("REPLACE INTO workspaces VALUES (?, ?)", [workspace, listing])

    def close(self) -> None:
        self._database.close()


def _empty_database() -> bytes:
    database = sqlite3.connect(":memory:")
    database.executescript(f"""
        PRAGMA user_version = {VERSION};
        CREATE TABLE files (digest BLOB PRIMARY KEY, content BLOB);
        CREATE TABLE workspaces (path TEXT PRIMARY KEY, listing BLOB);
    """)
    return database.serialize()
