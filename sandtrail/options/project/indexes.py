"""Reads the addresses of the user's package indexes, which can hold a password or a token."""

import re
import urllib.parse
from typing import Final

_LONG_RUN: Final = re.compile(r"[A-Za-z0-9]{12,}")
_WORDS: Final = re.compile(r"(?:[A-Z]?[a-z]{2,}+)++\d?")


def without_login(url: object) -> str | None:
    """None for what is no address, or could hold a token elsewhere than in its login."""
    if not (parts := _parts(url)) or holds_a_token(url):
        return None
    plain = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return plain if plain.isascii() and plain.isprintable() and "@" not in plain else None


def holds_a_token(url: object) -> bool:
    """Whether an address may hold a token in its query or path, which tools then cache."""
    parts = _parts(url)
    return bool(parts and (parts.query or parts.fragment or _is_unwordlike(parts.path)))


def _is_unwordlike(path: str) -> bool:
    return any(not _WORDS.fullmatch(run) for run in _LONG_RUN.findall(path)) or any(
        len(step) >= 12 and sum(map(str.isdigit, step)) >= 3 for step in path.split("/")
    )


def _parts(url: object) -> urllib.parse.SplitResult | None:
    try:
        parts = urllib.parse.urlsplit(url) if isinstance(url, str) else None
    except ValueError:
        return None
    return parts if parts and parts.netloc else None
