"""One event as one line of text."""

from typing import Any, Final

from sandtrail.model.events import Event, rfc3339
from sandtrail.model.text import command_line, printable, shorten
from sandtrail.summary.network import endpoint
from sandtrail.summary.render import traffic

_VERDICTS: Final = {"refused": "refused:", "blocked": "refused by a rule:", "approved": "approved"}


def event_line(event: Event) -> str:
    program = shorten((event.exe or "").rpartition("/")[2], 14)
    return printable(
        f"{event.seq:>6} {rfc3339(event.time_ns)[11:23]} {event.pid or '':>5} {program:<14} "
        f"{event.kind:<13} {event_details(event)}".rstrip()
    )


def event_details(event: Event) -> str:
    if event.kind == "process.exec":
        subject = command_line(event.argv or [event.path or "?"])
        subject = f"{event.requested} (in the agent's wrapper)" if event.requested else subject
    elif event.kind == "net.dns":
        subject = " → ".join(filter(None, [event.domain, ", ".join(event.answers)]))
    elif event.kind == "net.http":
        subject = f"{event.method} {event.url} → {event.status or 'no answer'}"
    elif event.kind == "net.sql":
        subject = _statement(event)
    elif event.kind == "content.change":
        subject = f"{event.path}: {event.detail}"
    elif event.kind.startswith("net."):
        where = endpoint(event.domain or event.address, event.port)
        subject = f"{event.protocol or ''} {where}".strip()
        subject += f" at {event.address}" if event.domain and event.address else ""
    else:
        subject = " → ".join(filter(None, [event.path, event.target]))
    # After SQL, a bare code in brackets would read as a part of it.
    failed = "failed: " * (event.kind == "net.sql" and event.verdict != "blocked")
    notes: list[Any] = [
        "created" if event.created and event.kind == "file.open" else event.access,
        subject,
        event.kind not in ("net.sql", "content.change") and event.operation,
        event.data,
        event.via and event.kind.startswith("net.") and f"as {event.via}",
        traffic(event.bytes_sent, event.bytes_received),
        event.secrets and f"with {', '.join(event.secrets)}",
        _VERDICTS.get(event.verdict or ""),
        None if event.mode is None else f"{event.mode:o}",
        None if event.exit_code is None else f"exit {event.exit_code}",
        event.signal or event.limit or event.reason,
        event.error and f"({failed}{event.error})",
        event.stake in ("data", "secret") and f"[{event.stake} at stake]",
        event.routine and "[routine]",
        *(f"[{flag}]" for flag in event.flags),
    ]
    return " ".join(filter(None, notes))


def _statement(event: Event) -> str:
    where = [endpoint(event.domain or event.address, event.port), event.database]
    verb = " ".join(filter(None, [event.operation, event.target]))
    text = "not read:" if event.operation == "unread" else event.statement or verb
    return f"{event.dialect} {'/'.join(filter(None, where))}: {text}"
