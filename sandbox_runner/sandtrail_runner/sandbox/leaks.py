"""Which secrets an act of the gateway's carries out, other than by using them."""

import re
from collections.abc import Iterator
from typing import Final

from sandtrail.model.events import Event
from sandtrail.model.text import encode
from sandtrail.record.redaction import Leak, Redactor
from sandtrail_runner.sandbox.logins import credentials_in

_MAX_MARKS: Final = 64
_MAX_IN_A_LOGIN: Final = 2  # such as a password, and the key of the application
_FOR_CREDENTIALS: Final = re.compile(rb"(?i)auth|token|key|secret|cookie|passw|session|credential")
_OAUTH: Final = re.compile(rb"\A.{0,2000}\bgrant_type\b", re.DOTALL)
_BINARY: Final = re.compile(rb"[\0-\x08]")


def note_leaks(
    redactor: Redactor, event: Event, headers: list[tuple[bytes, bytes]], data: bytes
) -> None:
    """Add to the event's `secrets` and `leaks`. `data` is a later piece of the same act."""
    if not (found := list(_leaks(redactor, event, headers, data))):
        return
    event.secrets = tuple(dict.fromkeys([*event.secrets, *(x.mark for x in found)]))[:_MAX_MARKS]
    event.leaks = tuple(sorted({*event.leaks, *(leak.form for leak in found)}))


def _leaks(
    redactor: Redactor, event: Event, headers: list[tuple[bytes, bytes]], data: bytes
) -> Iterator[Leak]:
    if data:
        # A binary protocol, such as AMQP, logs in with its password as it is, and so does OAuth.
        may_log_in = (_BINARY if event.kind == "net.send" else _OAUTH).search(data)
        found = redactor.leaks_in(data)
        used = _used_to_log_in(redactor, event.url, data) if found and event.url else set()
        yield from (x for x in found if x.form != "plain" or not (may_log_in or x.mark in used))
        return
    for text in filter(None, (event.url, event.domain, event.via)):
        yield from redactor.leaks_in(encode(text))
    for name, value in headers:
        is_usual = event.verdict != "refused" and _FOR_CREDENTIALS.search(name)
        # With its name, since a file that holds only a token is not sent by using it.
        # Elasticsearch's scheme has the form of Basic.
        found = redactor.leaks_in(name + b": " + re.sub(rb"(?i)^ApiKey ", b"Basic ", value))
        yield from (leak for leak in found if leak.form != "plain" or not is_usual)


def _used_to_log_in(redactor: Redactor, url: str, body: bytes) -> set[str]:
    values = credentials_in(url, body)
    marks = {leak.mark for value in values for leak in redactor.leaks_in(encode(value))}
    return marks if len(marks) <= _MAX_IN_A_LOGIN else set()
