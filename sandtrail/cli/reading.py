"""Commands that read records."""

import argparse
import sys
from typing import Any, Final

import msgspec

from sandtrail.account.network import endpoint
from sandtrail.account.render import Room, traffic
from sandtrail.account.render_account import render_account
from sandtrail.cli import output
from sandtrail.client import Client
from sandtrail.events import Event, rfc3339
from sandtrail.home import Home
from sandtrail.records import CallRecord, SandboxRecord
from sandtrail.text import command_line, printable, shorten

_TOUCHED_STATUS: Final = {"yes": 0, "no": 1, "unknown": 3}
_EVIDENCE_LINES: Final = 20


def _client() -> Client:
    output.warn_of_conflict(Home.open())
    return Client()


def show(arguments: argparse.Namespace) -> int:
    account = _client().account(arguments.ref)
    if arguments.json:
        output.print_json(account)
    else:
        room = Room.unlimited() if arguments.all else Room(output.width_of(sys.stdout))
        output.print_lines(render_account(account, room))
    return 0


def events(arguments: argparse.Namespace) -> int:
    for event in _client().events(
        arguments.ref, kinds=arguments.kind, path=arguments.path, follow=arguments.follow
    ):
        if arguments.json:
            output.print_json(event.to_dict())
        else:
            print(event_line(event))
        if arguments.follow:
            sys.stdout.flush()
    return 0


def touched(arguments: argparse.Namespace) -> int:
    verdict = _client().touched(arguments.ref, arguments.subject)
    if arguments.json:
        listed = {
            name: [event.to_dict() for event in getattr(verdict, name)]
            for name in ("evidence", "attempts")
        }
        output.print_json(msgspec.structs.asdict(verdict) | listed)
        return _TOUCHED_STATUS[verdict.answer]
    print(verdict.answer)
    sections = [
        ("", [event_line(event) for event in verdict.evidence], verdict.matches),
        ("failed attempts and lookups:", [event_line(event) for event in verdict.attempts], 0),
        ("the record may hide more:" if verdict.matches else "because:", verdict.doubts, 0),
    ]
    for heading, lines, total in sections:
        if heading and lines:
            print(heading)
        output.print_lines(printable(shorten(line, 300)) for line in lines[:_EVIDENCE_LINES])
        if (left_out := max(total, len(lines)) - _EVIDENCE_LINES) > 0:
            print(f"… and {left_out:,} more")
    return _TOUCHED_STATUS[verdict.answer]


def ls(arguments: argparse.Namespace) -> int:
    limit = 1_000_000 if arguments.all or arguments.json else 50
    listing = _client()._listing(limit)
    calls = {call.sandbox_id: call for call in listing.first_calls}
    for reason in listing.unreadable.values():
        output.say(f"one journal cannot be read: {reason}")
    if arguments.json:
        for sandbox in listing.sandboxes:
            extra = {"started": rfc3339(sandbox.started_ns), "complete": sandbox.complete}
            output.print_json(msgspec.structs.asdict(sandbox) | extra)
    elif listing.sandboxes:
        heading = ["NAME", "STARTED (UTC)", "STATE", "EVENTS", "RECORD", "COMMAND"]
        rows = [_ls_row(sandbox, calls.get(sandbox.id)) for sandbox in listing.sandboxes]
        output.print_table([heading, *rows], output.width_of(sys.stdout))
        if len(rows) == limit:
            output.say(f"these are the newest {limit}; --all lists the rest")
    else:
        output.say("nothing is recorded yet; try `sandtrail demo`")
    return 0


def _ls_row(sandbox: SandboxRecord, call: CallRecord | None) -> list[str]:
    record = "complete" if sandbox.complete else "INCOMPLETE" if sandbox.recorded else "unrecorded"
    started = rfc3339(sandbox.started_ns)[:19].replace("T", " ")
    command = shorten(command_line(call.argv), 400) if call else ""
    return [sandbox.name, started, sandbox.state, f"{sandbox.events:,}", record, command]


def sql(arguments: argparse.Namespace) -> int:
    query = arguments.query
    if query == "-":
        query = sys.stdin.buffer.read(2**20).decode("utf-8-sig", "replace")
    columns, *rows = _client()._table(query)
    if arguments.json:
        for row in rows:
            output.print_json(dict(zip(columns, row, strict=True)))
    else:
        output.print_table([columns, *([_cell(value) for value in row] for row in rows)])
    return 0


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def event_line(event: Event) -> str:
    if event.kind == "process.exec":
        subject = command_line(event.argv or [event.path or "?"])
    elif event.kind == "net.dns":
        subject = " → ".join(filter(None, [event.domain, ", ".join(event.answers)]))
    elif event.kind == "net.http":
        subject = f"{event.method} {event.url} → {event.status or 'no answer'}"
    elif event.kind.startswith("net."):
        where = endpoint(event.domain or event.address, event.port)
        subject = f"{event.protocol or ''} {where}".strip()
        subject += f" at {event.address}" if event.domain and event.address else ""
    else:
        subject = " → ".join(filter(None, [event.path, event.target]))
    notes: list[Any] = [
        "created" if event.created and event.kind == "file.open" else event.access,
        subject,
        event.operation,
        event.data,
        event.via and event.kind.startswith("net.") and f"as {event.via}",
        traffic(event.bytes_sent, event.bytes_received),
        event.secrets and f"with {', '.join(event.secrets)}",
        event.verdict == "refused" and "refused:",
        None if event.mode is None else f"{event.mode:o}",
        None if event.exit_code is None else f"exit {event.exit_code}",
        event.signal or event.limit or event.reason,
        event.error and f"({event.error})",
        *(f"[{flag}]" for flag in event.flags),
    ]
    program = shorten((event.exe or "").rpartition("/")[2], 14)
    return printable(
        f"{event.seq:>6} {rfc3339(event.time_ns)[11:23]} {event.pid or '':>5} {program:<14} "
        f"{event.kind:<13} {' '.join(filter(None, notes))}".rstrip()
    )
