"""Keys that stay outside the sandbox, which holds placeholders of the same length."""

import base64
import binascii
import contextlib
import hashlib
import urllib.parse
from dataclasses import dataclass

from sandtrail.options.network import Secret
from sandtrail.options.network_policy import Rule

_MARK = "sandtrail-"
_RANDOM_CHARS = 16


@dataclass(frozen=True)
class Swap:
    """A placeholder for a key on the way out, and the reverse on the way back."""

    old: bytes
    new: bytes


class Secrets:
    def __init__(self, secrets: list[Secret], key: bytes) -> None:
        self.placeholders = {secret.name: _placeholder(secret, key) for secret in secrets}
        self._swaps = [
            (Rule.parse(s.host), Swap(self.placeholders[s.name].encode(), s.value.encode()))
            for s in secrets
        ]

    def for_host(self, host: str, port: int, *, is_encrypted: bool) -> list[Swap]:
        """Without TLS, only for a port that the user named, or the sandbox could choose http://."""
        return [
            swap
            for rule, swap in self._swaps
            if rule.has_host(host, port) and (is_encrypted or rule.port not in (None, 443))
        ]


def _placeholder(secret: Secret, key: bytes) -> str:
    """The same in each run, because agents remember it."""
    length = len(secret.value)
    mark = _MARK if length >= len(_MARK) + _RANDOM_CHARS else ""
    return (mark + hashlib.shake_256(key + secret.name.encode()).hexdigest(length))[:length]


def filled_in(value: bytes, swaps: list[Swap]) -> bytes:
    if swaps and value[:6].lower() == b"basic ":
        with contextlib.suppress(binascii.Error):
            login = base64.b64decode(value[6:], validate=True)
            return value[:6] + base64.b64encode(_replaced(login, swaps))
    return _replaced(value, swaps)


def filled_into_url(target: bytes, swaps: list[Swap]) -> bytes:
    quoted = [Swap(s.old, urllib.parse.quote(s.new, ":").encode()) for s in swaps]
    return _replaced(target, quoted)


def _replaced(value: bytes, swaps: list[Swap]) -> bytes:
    for swap in swaps:
        value = value.replace(swap.old, swap.new)
    return value


class Scrubber:
    """Takes the real keys out of an answer that echoes them, even across chunks."""

    def __init__(self, swaps: list[Swap]) -> None:
        self._swaps: list[Swap] = []
        self._held = b""
        for swap in swaps:
            spellings = [urllib.parse.quote(swap.new, safe).encode() for safe in ("", "/", ":")]
            for spelling in {swap.new, *spellings, swap.new.replace(b"/", b"\\/")}:
                self.also_hide(spelling, swap.old)

    def also_hide(self, real: bytes, harmless: bytes) -> None:
        """Hide a further value. Its stand-in has the same length, which the head has stated."""
        self._swaps.append(Swap(real, harmless.ljust(len(real), b"0")))

    def whole(self, data: bytes) -> bytes:
        return filled_in(data, self._swaps)

    def feed(self, data: bytes) -> bytes:
        """Holds back only an end that could be the start of a key."""
        data = _replaced(self._held + data, self._swaps)
        keys = [swap.old for swap in self._swaps]
        starts = (n for key in keys for n in range(1, len(key)) if data.endswith(key[:n]))
        cut = len(data) - max(starts, default=0)
        self._held = data[cut:]
        return data[:cut]

    def finish(self) -> bytes:
        return self._held
