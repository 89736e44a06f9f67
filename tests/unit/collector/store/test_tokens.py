import pytest

from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.model.errors import NotFoundError, SandtrailError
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
