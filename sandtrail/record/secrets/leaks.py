"""Finds the secrets in data that leaves the sandbox, and says in what form each one leaves."""

import re
from collections.abc import Collection, Iterator
from typing import Final

from sandtrail.record.secrets import excerpts, shapes, unpacking, values, web_keys
from sandtrail.record.secrets.excerpts import Excerpt
from sandtrail.record.secrets.known import Known, Sighting

PLAIN, ENCODED, FILE = "plain", "encoded", "file"

_MAX_DEPTH: Final = 2  # of archives
_AROUND_BYTES: Final = 8192
_KEY_HEADING_BYTES: Final = 512  # with the comments that PGP puts first
_KEY_MATERIAL: Final = rb"[A-Za-z0-9+/%\\]{32}"
_HOST: Final = rb"[\w-]{1,63}(?:\.[\w-]{1,63}){1,127}\.?"


def known_in(
    data: bytes, known: Known, origins: dict[bytes, list[Excerpt] | None]
) -> Iterator[tuple[bytes, str]]:
    """Each value with its form. One whose origin is None is a file's content by itself."""
    for content in _with_archived(data, unpacking.Inflater(), _MAX_DEPTH):
        is_host = len(content) < 256 and re.fullmatch(_HOST, content) is not None
        sightings = known.find(content, is_host=is_host)
        plain = [sighting for sighting in sightings if not sighting.is_encoded]
        private = [seen for seen in plain if not web_keys.is_public(content, seen.start, seen.end)]
        yield from _plain_forms(content, private, origins)
        # An encoded run may be a known value itself, such as Docker's `auth`.
        settled, spans = set(), {(sighting.start, sighting.end) for sighting in plain}
        for sighting in sightings:
            if sighting[:2] not in spans and sighting.value not in settled:
                if _is_a_login(content, sighting):
                    yield sighting.value, PLAIN
                else:
                    settled.add(sighting.value)
                    yield sighting.value, ENCODED


def shapes_in(data: bytes, test_keys: Collection[bytes]) -> Iterator[tuple[bytes, str]]:
    """Each token of a sure shape, with its type."""
    done = 0
    for start, end, kind in sorted(shapes.whole_tokens_in(data), key=lambda found: found[0]):
        token = data[start:end]
        if start >= done and not values.is_placeholder(token.decode("latin-1")):
            if kind == "private-key":
                is_harmless = _is_a_harmless_key(token, test_keys)
            else:
                is_harmless = web_keys.is_public(data, start, end)
            if not is_harmless:
                yield token, kind
        done = max(done, end)


def keys_in(content: bytes) -> Iterator[bytes]:
    """A file's private keys, in the form that `shapes_in` takes."""
    found = shapes.whole_tokens_in(content)
    return (_unwrapped(content[start:end]) for start, end, kind in found if kind == "private-key")


def _unwrapped(key: bytes) -> bytes:
    return re.sub(rb"\\+[nr]|[\s\\]", b"", key)


def _is_a_harmless_key(block: bytes, test_keys: Collection[bytes]) -> bool:
    """A test's, or its start where a piece ends, or the mere heading that a library has."""
    if not re.search(_KEY_MATERIAL, block[:_KEY_HEADING_BYTES]):
        return True
    sent = _unwrapped(block)
    return any(key.startswith(sent) for key in test_keys)


def _with_archived(data: bytes, inflater: unpacking.Inflater, depth: int) -> Iterator[bytes]:
    yield data
    if depth:
        for content in inflater.archived(data):
            yield from _with_archived(content, inflater, depth - 1)


def _plain_forms(
    data: bytes, sightings: list[Sighting], origins: dict[bytes, list[Excerpt] | None]
) -> Iterator[tuple[bytes, str]]:
    if not sightings:
        return
    start = max(0, min(sighting.start for sighting in sightings) - _AROUND_BYTES)
    sent = excerpts.Sent(data[start : max(sighting.end for sighting in sightings) + _AROUND_BYTES])
    for value in dict.fromkeys(sighting.value for sighting in sightings):
        origin = origins.get(value, [])
        yield value, FILE if origin is None or any(map(sent.has, origin)) else PLAIN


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
