"""Finds the credentials in a request that is a login."""

import contextlib
import json
import re
import urllib.parse
from collections.abc import Iterator
from typing import Any, Final

_MAX_BYTES: Final = 4096
_MAX_DEPTH: Final = 6  # Keystone's login has that many levels
_PATH: Final = (
    r"(?i)^\w+://[^/]*/(?:[^?]*[/_.-])?"
    r"(?:(?:log|sign)[_-]?in|auth(?:enticate)?|sessions?|tokens?)\b"
)
# In lower case, and without `_` and `-`.
_WHO: Final = r"user(?:name|id)?|email|login|account|identifier|(?:client|app|role)id"
_PROOF: Final = (
    r"pass(?:word|wd)?|pwd|(?:client|app|api)?secret|secretid|apikey|(?:api|access|refresh)?token"
)


def credentials_in(url: str, body: bytes) -> list[str]:
    """Empty, unless it is a small form or JSON that names an account or goes to a login's path."""
    fields = [(_plain(name), value) for name, value in _fields(body)]
    if re.search(_PATH, url) or any(re.fullmatch(_WHO, name) for name, _ in fields):
        return [value for name, value in fields if re.fullmatch(_PROOF, name)]
    return []


def _plain(name: str) -> str:
    """`user[pass_word]` is `password`."""
    return re.sub(r"^.*\[|[]_-]", "", name).lower()


def _fields(body: bytes) -> list[tuple[str, str]]:
    if len(body) <= _MAX_BYTES:
        with contextlib.suppress(ValueError, RecursionError):
            if body.lstrip().startswith(b"{"):
                return list(_members(json.loads(body), _MAX_DEPTH))
            return urllib.parse.parse_qsl(body.decode(), strict_parsing=True)
    return []


def _members(document: dict[str, Any], depth: int) -> Iterator[tuple[str, str]]:
    for name, value in document.items():
        if isinstance(value, str):
            yield name, value
        elif isinstance(value, dict) and depth:
            yield from _members(value, depth - 1)
