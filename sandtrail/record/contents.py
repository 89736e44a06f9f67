"""Saved file contents, by their hash: rows, or files of their own if they are large.
Many recorders may write at once."""

import contextlib
import hashlib
import hmac
import io
import os
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO, Final

import zstandard

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.record.leases import Lease, sweeping

VERSION: Final = 1
_BATCH_BYTES: Final = 8 * 1024 * 1024
_BATCH_FILES: Final = 2000
_MAX_ROW_BYTES: Final = 16 * 2**20
_DIGEST: Final = re.compile(rb'[@"]([0-9a-f]{64})')  # as MessagePack or JSON starts such a string


class Contents:
    """Stores and reads contents by digest. `put` is batched until `commit`."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._large, self._key = home.path / "contents", b""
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

    def put(self, content: bytes, *, is_secret: bool = False) -> tuple[str, bool]:
        """Save it. Returns its digest, and whether it is new."""
        digest = self._name(hashlib.sha256(content).digest(), is_secret)
        sql = "SELECT 1 FROM files WHERE digest = ?"
        if is_new := not self._database.execute(sql, [digest]).fetchall():
            self._waiting.append((digest, self._compressor.compress(content)))
            self._waiting_bytes += len(content)
        if self._waiting_bytes > _BATCH_BYTES or len(self._waiting) > _BATCH_FILES:
            self.commit()
        return digest.hex(), is_new

    def adopt(self, path: Path, *, is_secret: bool = False) -> tuple[str, bool]:
        """Like `put`, for a large file in the home that nothing changes. It is only linked."""
        if os.geteuid() == 0:
            os.chown(path, self._home.owner.uid, self._home.owner.gid)
        path.chmod(0o600)
        with path.open("rb") as file:
            digest = self._name(hashlib.file_digest(file, "sha256").digest(), is_secret).hex()
        with self._home.owner.acting():
            self._large.mkdir(mode=0o700, exist_ok=True)
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")  # not while a sweep removes files
            try:
                os.link(path, self._large / digest)
            except FileExistsError:
                return digest, False
        return digest, True

    def put_file(self, file: BinaryIO, size: int, *, is_secret: bool = False) -> str:
        if size <= _MAX_ROW_BYTES:
            return self.put(file.read(), is_secret=is_secret)[0]
        with tempfile.NamedTemporaryFile(dir=self._home.cache) as copy:
            shutil.copyfileobj(file, copy)
            copy.flush()
            return self.adopt(Path(copy.name), is_secret=is_secret)[0]

    def open(self, digest: str) -> BinaryIO | None:
        """None if it is missing or damaged."""
        sql = "SELECT content FROM files WHERE digest = ?"
        rows = self._database.execute(sql, [bytes.fromhex(digest)]).fetchall()
        path = self._large / digest
        try:
            file = io.BytesIO(zstandard.decompress(rows[0][0])) if rows else path.open("rb")
        except (OSError, zstandard.ZstdError):
            return None
        plain = hashlib.file_digest(file, "sha256").digest()
        if digest != plain.hex() and digest != self._keyed(plain).hex():
            file.close()
            return None
        file.seek(0)
        return file

    def get(self, digest: str) -> bytes | None:
        with self.open(digest) or contextlib.nullcontext() as file:
            return file.read() if file else None

    def _name(self, plain: bytes, is_secret: bool) -> bytes:
        digest = self._keyed(plain) if is_secret else plain
        try:  # first, so that a sweep either spares it or has already taken it
            self._lease = self._lease or Lease(self._home)
            self._lease.add(digest)
        except OSError as error:  # must not be taken for a fault of the file being saved
            raise sqlite3.OperationalError(f"cannot write a lease: {error}") from error
        return digest

    def _keyed(self, plain: bytes) -> bytes:
        """Key a digest: with a plain one, whoever gets the journal could guess a short secret."""
        self._key = self._key or self._home.fingerprint_key()
        return hmac.digest(self._key, plain, "sha256")

    def commit(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, [], 0
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", waiting)

    def sizes(self) -> dict[bytes, int]:
        rows = dict(self._database.execute("SELECT digest, length(content) FROM files"))
        return rows | {bytes.fromhex(p.name): p.stat().st_size for p in self._large.glob("*")}

    def sweep(self, journaled: Callable[[], set[bytes]]) -> None:
        """Keep only what a journal, a restore or a recorder needs."""
        with sweeping(self._home) as leased:
            needed = journaled()  # slow, so recorders go on meanwhile
            with self._database:
                self._database.execute("BEGIN EXCLUSIVE")
                needed |= leased()
                self._database.execute("DROP TABLE IF EXISTS workspaces")  # an earlier release's
                stored = self._database.execute("SELECT digest FROM files").fetchall()
                unneeded = [row for row in stored if row[0] not in needed]
                self._database.executemany("DELETE FROM files WHERE digest = ?", unneeded)
                for path in self._large.glob("*"):
                    if bytes.fromhex(path.name) not in needed:
                        path.unlink()
        if self._database.execute("PRAGMA freelist_count").fetchone()[0]:
            # An earlier release made it, and it does not shrink by itself yet.
            self._database.executescript("PRAGMA auto_vacuum = FULL; VACUUM")

    def close(self) -> None:
        self._database.close()
        if self._lease:
            self._lease.close()


def digests_in(encoded: bytes) -> set[bytes]:
    """All that a journal's changes or a restore may refer to, whatever their fields are."""
    return {bytes.fromhex(found.decode()) for found in _DIGEST.findall(encoded)}


def _empty_database() -> bytes:
    database = sqlite3.connect(":memory:")
    database.executescript(f"""
        PRAGMA auto_vacuum = FULL;
        PRAGMA user_version = {VERSION};
        CREATE TABLE files (digest BLOB PRIMARY KEY, content BLOB);
    """)
    return database.serialize()
