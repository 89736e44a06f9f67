"""Saved file contents, by their hash. Many recorders may write at once."""

import hashlib
import re
import sqlite3
from collections.abc import Callable, Collection, Iterator
from typing import Final

import zstandard

from sandtrail.changes.leases import Lease, sweeping
from sandtrail.errors import SandtrailError
from sandtrail.home import Home

VERSION: Final = 1
_BATCH_BYTES: Final = 8 * 1024 * 1024
_BATCH_FILES: Final = 2000
_DIGEST: Final = re.compile(rb'[@"]([0-9a-f]{64})')  # as MessagePack or JSON starts such a string


class Contents:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._lease: Lease | None = None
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
        self._rely_on(digest)  # first, so that a sweep either spares it or has already taken it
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
        with self._database:
            self._database.execute("BEGIN")  # which holds a sweep off until the lease is written
            for (listing,) in self._database.execute(sql, [workspace]).fetchall():
                self._rely_on(b"".join(digests_in(listing)))
                return bytes(listing)
        return None

    def keep_listing(self, workspace: str, listing: bytes) -> None:
        with self._database:
            self._database.execute("REPLACE INTO workspaces VALUES (?, ?)", [workspace, listing])

    def sizes(self) -> dict[bytes, int]:
        return dict(self._database.execute("SELECT digest, length(content) FROM files"))

    def listings(self) -> Iterator[tuple[str, bytes]]:
        for (path,) in self._database.execute("SELECT path FROM workspaces").fetchall():
            sql = "SELECT path, listing FROM workspaces WHERE path = ?"
            yield from self._database.execute(sql, [path]).fetchall()

    def sweep(self, journaled: Callable[[], set[bytes]], workspaces: Collection[str]) -> None:
        """Keep only what a journal, a recorder or the listing of one of `workspaces` needs."""
        with sweeping(self._home) as leased:
            needed = journaled()  # slow, so recorders go on meanwhile
            with self._database:
                self._database.execute("BEGIN EXCLUSIVE")
                needed |= leased()
                for path, listing in self.listings():
                    if path in workspaces:
                        needed |= digests_in(listing)
                    else:
                        self._database.execute("DELETE FROM workspaces WHERE path = ?", [path])
                stored = self._database.execute("SELECT digest FROM files").fetchall()
                unneeded = [row for row in stored if row[0] not in needed]
                self._database.executemany("DELETE FROM files WHERE digest = ?", unneeded)
        if self._database.execute("PRAGMA freelist_count").fetchone()[0]:
            # An earlier release made it, and it does not shrink by itself yet.
            self._database.executescript("PRAGMA auto_vacuum = FULL; VACUUM")

    def close(self) -> None:
        self._database.close()
        if self._lease:
            self._lease.close()

    def _rely_on(self, digests: bytes) -> None:
        try:
            self._lease = self._lease or Lease(self._home)
            self._lease.add(digests)
        except OSError as error:  # must not be taken for a fault of the file being saved
            raise sqlite3.OperationalError(f"cannot write a lease: {error}") from error


def digests_in(encoded: bytes) -> set[bytes]:
    """All that a listing or a journal's changes may refer to, whatever their fields are."""
    return {bytes.fromhex(found.decode()) for found in _DIGEST.findall(encoded)}


def _empty_database() -> bytes:
    database = sqlite3.connect(":memory:")
    database.executescript(f"""
        PRAGMA auto_vacuum = FULL;
        PRAGMA user_version = {VERSION};
        CREATE TABLE files (digest BLOB PRIMARY KEY, content BLOB);
        CREATE TABLE workspaces (path TEXT PRIMARY KEY, listing BLOB);
    """)
    return database.serialize()
