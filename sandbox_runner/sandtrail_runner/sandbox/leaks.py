"""Which secrets an act of the gateway's carries out, other than by using them."""

import re
import urllib.parse
from collections.abc import Iterator
from typing import Final

from sandtrail.model.events import Event
from sandtrail.model.text import encode
from sandtrail.options.network_policy import plain_name
from sandtrail.record.redaction import Leak, Redactor
from sandtrail_runner.sandbox.logins import credentials_in

_CONTEXT_BODY_CHARS: Final = 4096  # the slower patterns look only at the start of a body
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


def note_secrets(redactor: Redactor, event: Event, head: str, body: str) -> None:
    """Add to `secrets` all that a request carries, whether it uses them or leaks them."""
    near = redactor.text(f"{head}\n\n{body[:_CONTEXT_BODY_CHARS]}")
    found = redactor.marks(f"{event.url} {near} {redactor.name(body)}")
    event.secrets = tuple(dict.fromkeys([*event.secrets, *found]))


def redact_destination(redactor: Redactor, event: Event) -> None:
    """Redact host names and URLs, which the writer would not know how to."""
    event.domain, event.via = (
        name and stored_name(redactor, name) for name in (event.domain, event.via)
    )
    event.answers = tuple(map(redactor.host, event.answers))
    event.reason = event.reason and redactor.host(event.reason)
    if marks := redactor.marks(f"{event.domain} {event.via}"):
        event.secrets = tuple(dict.fromkeys([*event.secrets, *marks]))
        event.leaks = event.leaks or ("plain",)  # in a name, whose case may be folded
        event.flag("redacted")
    if marks or (event.allow and redactor.host(event.allow) != event.allow):
        event.allow = None  # it would repeat the secret
    if url := event.url:
        # Decoded too, or percent signs would hide a secret.
        plain = urllib.parse.unquote(url)
        event.url, hidden = redactor.text(url), redactor.text(plain)
        if set(redactor.marks(hidden)) - set(redactor.marks(event.url)):
            event.url = hidden
        if event.url != url:
            event.flag("redacted")


def stored_name(redactor: Redactor, name: str) -> str:
    redacted = redactor.host(name)
    return redacted if redacted != name else plain_name(name)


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
