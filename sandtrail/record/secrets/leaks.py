"""Finds the secrets in data that leaves the sandbox, and says in what form each one leaves."""

import itertools
import re
from collections.abc import Iterator
from typing import Final

from sandtrail.record.secrets import excerpts, shapes, unpacking, values
from sandtrail.record.secrets.excerpts import Excerpt
from sandtrail.record.secrets.known import Known, Sighting

PLAIN, ENCODED, FILE = "plain", "encoded", "file"

_MAX_DEPTH: Final = 2  # of archives
_MAX_JUDGED: Final = 64  # sightings of one value in one piece
_AROUND_BYTES: Final = 8192
_HOST: Final = rb"[\w-]{1,63}(?:\.[\w-]{1,63}){1,127}\.?"


def known_in(
    data: bytes, known: Known, origins: dict[bytes, list[Excerpt] | None]
) -> Iterator[tuple[bytes, str]]:
    """Each value with its form. One whose origin is None is a file's content by itself."""
    for content in _with_archived(data, unpacking.Inflater(), _MAX_DEPTH):
        is_host = len(content) < 256 and re.fullmatch(_HOST, content) is not None
        sightings = known.find(content, is_host=is_host)
        plain = [sighting for sighting in sightings if not sighting.is_encoded]
        by_value = itertools.groupby(sorted(sightings, key=_value_of), _value_of)
        for value, group in by_value:
            seen = list(group)
            for sighting in (
                seen[: _MAX_JUDGED // 2] + seen[_MAX_JUDGED // 2 :][-_MAX_JUDGED // 2 :]
            ):
                if not sighting.is_encoded:
                    yield value, FILE if _is_a_file(content, sighting, origins) else PLAIN
                elif not any(_is_all_of(other, sighting) for other in plain):
                    yield value, PLAIN if _is_a_login(content, sighting) else ENCODED


def shapes_in(data: bytes) -> Iterator[tuple[bytes, str]]:
    """Each token of a sure shape, with its type."""
    done = 0
    for start, end, kind in sorted(shapes.tokens_in(data), key=lambda found: found[0]):
        token = data[start:end]
        if start >= done and not values.is_placeholder(token.decode("latin-1")):
            yield token, kind
        done = max(done, end)


def _value_of(sighting: Sighting) -> bytes:
    return sighting.value


def _with_archived(data: bytes, inflater: unpacking.Inflater, depth: int) -> Iterator[bytes]:
    yield data
    if depth:
        for content in inflater.archived(data):
            yield from _with_archived(content, inflater, depth - 1)


def _is_a_file(data: bytes, sighting: Sighting, origins: dict[bytes, list[Excerpt] | None]) -> bool:
    if (origin := origins.get(sighting.value, [])) is None:
        return True
    around = data[max(0, sighting.start - _AROUND_BYTES) : sighting.end + _AROUND_BYTES]
    return bool(origin) and excerpts.is_in(origin, around)


def _is_all_of(plain: Sighting, encoded: Sighting) -> bool:
    """Whether the encoded run is itself a known value, such as Docker's `auth`."""
    return plain.start <= encoded.start and encoded.end <= plain.end


def _is_a_login(data: bytes, sighting: Sighting) -> bool:
    """Whether a protocol asks for this base64, so that it hides nothing."""
    start, end, value, _ = sighting
    run, before = data[start:end], data[max(0, start - 512) : start]
    if len(run) > 4 * len(value) + _AROUND_BYTES:
        return False
    decoded, secret = next(unpacking.decodings(re.sub(rb"[^\w+/%=-]", b"", run))), re.escape(value)
    if re.search(rb"(?i)\bbasic(?: +|%20)\Z", before):
        return bool(re.fullmatch(rb"[^:\n]*:%b\n?|%b(?::[^\n]*)?" % (secret, secret), decoded))
    if re.search(rb"eyJ[\w-]+\.\Z", before) or (
        run.startswith(b"eyJ") and data[end:][:4] == b".eyJ"
    ):
        return value in decoded  # a JWT names the key that signed it
    if decoded == value:  # SMTP's AUTH LOGIN
        return data == run + b"\r\n"
    logins = (
        rb"[^\0]*\0[^\0]+\0%b",  # SASL PLAIN
        rb"[^\x01]*\x01auth=Bearer %b\x01\x01",  # XOAUTH2
        rb'\{.*"(?:password|identitytoken)": ?"%b".*"serveraddress".*',  # Docker's X-Registry-Auth
        rb'\{.*"conditions".*"x-amz-security-token": ?"%b".*',  # a policy for an upload to S3
    )
    return any(re.fullmatch(login % secret, decoded, re.DOTALL) for login in logins)
