"""Tokens and their roles. Only a keyed hash of each is stored."""

import hmac
import re
import secrets
import sqlite3
import time
from typing import Final

from sandtrail.home.layout import Home
from sandtrail.model.api import ROLES, Identity, TokenRecord
from sandtrail.model.errors import NotFoundError, SandtrailError, TokenError
from sandtrail.model.events import plain_time
from sandtrail_collector.store.state_files import StateFile

VERSION: Final = 2
_SCHEMA: Final = """
    CREATE TABLE IF NOT EXISTS tokens (
        name TEXT PRIMARY KEY COLLATE NOCASE, role TEXT, hash BLOB UNIQUE,
        created_ns INTEGER
    );
"""
_UPGRADES: Final = {2: "ALTER TABLE tokens ADD COLUMN expires_ns INTEGER"}
_COLUMNS: Final = ", ".join(TokenRecord.__struct_fields__)
_NAME: Final = re.compile(r"[A-Za-z0-9][\w.@-]{0,63}", re.ASCII)


class Tokens:
    def __init__(self, home: Home) -> None:
        self._key = home.secret("tokens.key")
        self._file = StateFile(home.tokens, VERSION, _SCHEMA, _UPGRADES)
        self.listed()  # so that a file that cannot be used stops the daemon's start

    def create(
        self, name: str, role: str, secret: str | None, expires_ns: int | None = None
    ) -> str:
        if not _NAME.fullmatch(name):
            raise SandtrailError("name a token with up to 64 letters, digits and . _ @ -")
        if role not in ROLES:
            raise SandtrailError(f"a token's role is one of {', '.join(ROLES)}")
        if expires_ns is not None and expires_ns <= time.time_ns():
            raise SandtrailError("that token would have expired already; give a later time")
        secret = secret or f"sandtrail_{secrets.token_hex(24)}"
        row = (name, role, self._hash(secret.encode()), time.time_ns(), expires_ns)
        try:
            self._file.write("INSERT INTO tokens VALUES (?, ?, ?, ?, ?)", row)
        except sqlite3.IntegrityError as error:
            raise SandtrailError(
                f"{name} has a token already; `sandtrail token revoke {name}` first"
            ) from error
        return secret

    def revoke(self, name: str) -> None:
        if not self._file.write("DELETE FROM tokens WHERE name = ?", [name]):
            raise NotFoundError(f"no token is named {name!r}; `sandtrail token ls` lists them")

    def listed(self) -> list[TokenRecord]:
        rows = self._file.read(f"SELECT {_COLUMNS} FROM tokens ORDER BY name")
        return [TokenRecord(*row) for row in rows]

    def holder_of(self, secret: bytes) -> Identity | None:
        """Raises if the token has expired."""
        rows = self._file.read(f"SELECT {_COLUMNS} FROM tokens WHERE hash = ?", self._hash(secret))
        if not rows:
            return None
        if (token := TokenRecord(*rows[0])).has_expired:
            when = plain_time(token.expires_ns or 0)
            raise TokenError(
                f"that token expired at {when} UTC; ask an administrator for a new one"
            )
        return Identity(token.name, token.role)

    def close(self) -> None:
        self._file.close()

    def _hash(self, secret: bytes) -> bytes:
        return hmac.digest(self._key, secret, "sha256")
