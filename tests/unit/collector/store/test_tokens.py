import contextlib
import hmac
import sqlite3
import time

import pytest

from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.model.errors import NotFoundError, SandtrailError, TokenError
from sandtrail_collector.store.tokens import Tokens


def test_a_token_names_its_holder_until_it_is_revoked(tmp_path):
    tokens = Tokens(home := Home.open(tmp_path))
    secret = tokens.create("ada", "viewer", None).encode()
    assert Tokens(home).holder_of(secret) == Identity("ada", "viewer")
    assert secret not in home.tokens.read_bytes()
    with pytest.raises(SandtrailError, match="has a token already"):
        tokens.create("Ada", "viewer", None)
    tokens.revoke("ada")
    assert tokens.holder_of(secret) is None and tokens.listed() == []
    with pytest.raises(NotFoundError):
        tokens.revoke("ada")


def test_a_token_is_refused_from_its_expiry_on(tmp_path, monkeypatch):
    tokens, end = Tokens(Home.open(tmp_path)), time.time_ns() + 10**12
    secret = tokens.create("ada", "viewer", None, end).encode()
    assert tokens.holder_of(secret) == Identity("ada", "viewer")
    monkeypatch.setattr(time, "time_ns", lambda: end)
    with pytest.raises(TokenError, match="expired at"):
        tokens.holder_of(secret)
    assert [token.has_expired for token in tokens.listed()] == [True]
    with pytest.raises(SandtrailError, match="expired already"):
        tokens.create("bob", "viewer", None, end)


def test_tokens_of_version_1_still_work_and_never_expire(tmp_path):
    home = Home.open(tmp_path)
    digest = hmac.digest(home.secret("tokens.key"), b"old", "sha256")
    with contextlib.closing(sqlite3.connect(home.tokens)) as file:
        file.executescript(f"""
            CREATE TABLE tokens (
                name TEXT PRIMARY KEY COLLATE NOCASE, role TEXT, hash BLOB UNIQUE, created_ns INTEGER);
            INSERT INTO tokens VALUES ('ada', 'operator', x'{digest.hex()}', 1);
            PRAGMA user_version = 1;""")
    Tokens(home).create("bob", "metrics", None, 2**62)
    again = Tokens(home)
    assert again.holder_of(b"old") == Identity("ada", "operator")
    assert [token.expires_ns for token in again.listed()] == [None, 2**62]
