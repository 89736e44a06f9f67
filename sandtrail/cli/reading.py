"""Commands that read records."""

import argparse
import sys
from typing import Any, Final

import msgspec

from sandtrail.cli import output
from sandtrail.cli.approvals import say_who_waits
from sandtrail.cli.arguments import JSON, REF, argument, repeated, switch, takes
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import plain_time, rfc3339
from sandtrail.model.records import CallRecord, SandboxRecord
from sandtrail.model.text import command_line, count, printable, shorten
from sandtrail.sdk.client import Client
from sandtrail.summary.event_lines import event_line
from sandtrail.summary.render import Room
from sandtrail.summary.render_account import render_account
from sandtrail.summary.render_answers import blame_lines, history_lines, why_lines
from sandtrail.summary.render_calls import FILTERS, call_lines, narrowed, render_call

_TOUCHED_STATUS: Final = {"yes": 0, "no": 1, "unknown": 3}
_EVIDENCE_LINES: Final = 20


def new_client() -> Client:
    output.warn_of_conflict(Home.open())
    return Client()


@takes(
    REF,
    JSON,
    argument("--call N", "one call in full: its number, or six characters of its or its span's id"),
    switch("--wrote", "list the calls that changed files"),
    switch("--failed", "list the calls that failed"),
    switch("--network", "list the calls that reached or asked for a host"),
    switch("--all", "list everything, without folding"),
)
def show(arguments: argparse.Namespace) -> int:
    client, filters = new_client(), [name for name in FILTERS if getattr(arguments, name)]
    room = Room.unlimited() if arguments.all else Room(output.width_of(sys.stdout))
    if arguments.call is not None and filters:
        raise SandtrailError(f"--call shows one call, so it cannot go with --{filters[0]}")
    if arguments.call is not None:
        details = client.call(arguments.ref, arguments.call)
        return output.print_answer(
            details, lambda: render_call(details, room), as_json=arguments.json
        )
    account = client.account(arguments.ref)
    if not filters:
        return output.print_answer(
            account, lambda: render_account(account, room), as_json=arguments.json
        )
    calls = narrowed(account.numbered, filters)
    if arguments.json:
        for call in calls:
            output.print_json(call)
    else:
        output.print_lines(call_lines(calls[: room.lines], room))
    left_out = 0 if arguments.json else max(0, len(calls) - room.lines)
    more = f"; {left_out:,} are left out here, and --all lists them" * bool(left_out)
    doubt = "; the record is incomplete, so there may be more" * (not account.complete)
    output.say(f"{len(calls):,} of {count(len(account.numbered), 'call')}{more}{doubt}")
    return 0


@takes(
    REF, argument("path PATH"), JSON, switch("--history", "only the file's history, call by call")
)
def blame(arguments: argparse.Namespace) -> int:
    found = new_client().blame(arguments.ref, arguments.path)
    history = history_lines(found, output.width_of(sys.stdout))
    if arguments.json:
        for item in found.history if arguments.history else found.lines:
            output.print_json(item)
    else:
        output.print_lines(history if arguments.history or not found.lines else blame_lines(found))
    for note in found.notes[:_EVIDENCE_LINES]:
        output.say(note)
    if len(found.notes) > _EVIDENCE_LINES:
        output.say(f"and {len(found.notes) - _EVIDENCE_LINES:,} more such notes")
    if found.lines and not (arguments.history or arguments.json):
        sys.stdout.flush()
        output.say(
            f"{count(len(history), 'change')}; --history lists them, and `show --call N` has one"
        )
    return 0


@takes(
    argument("ref REF_OR_FINDING", "a finding's id, or a REF with --call"),
    argument("--call N", "the call's number, or six characters of its or its span's id"),
    JSON,
)
def why(arguments: argparse.Namespace) -> int:
    found = new_client().why(arguments.ref, call=arguments.call)
    if not arguments.json:
        output.print_lines(why_lines(found, output.width_of(sys.stdout)))
        return 0
    for source in found.sources:
        output.print_json(source)
    for doubt in found.doubts:
        output.say(doubt)
    return 0


@takes(
    REF,
    JSON,
    switch("-f --follow", "until the sandbox ends"),
    repeated("--kind KIND", "only this kind (file.open) or family (file)"),
    argument("--path GLOB", "only these paths; * crosses folders"),
)
def events(arguments: argparse.Namespace) -> int:
    for event in new_client().events(
        arguments.ref, kinds=arguments.kind, path=arguments.path, follow=arguments.follow
    ):
        if arguments.json:
            output.print_json(event.to_dict())
        else:
            print(event_line(event))
        if arguments.follow:
            sys.stdout.flush()
    return 0


@takes(REF, JSON, argument("subject PATH_OR_HOST", "a folder covers all inside it"))
def touched(arguments: argparse.Namespace) -> int:
    verdict = new_client().touched(arguments.ref, arguments.subject)
    if arguments.json:
        listed = {
            name: [event.to_dict() for event in getattr(verdict, name)]
            for name in ("evidence", "attempts")
        }
        output.print_json(msgspec.structs.asdict(verdict) | listed)
        return _TOUCHED_STATUS[verdict.answer]
    print(verdict.answer)
    sections = [
        ("", [*map(event_line, verdict.evidence), *verdict.reasons], verdict.matches),
        ("attempts and lookups:", [event_line(event) for event in verdict.attempts], 0),
        ("the record may hide more:" if verdict.matches else "because:", verdict.doubts, 0),
    ]
    for heading, lines, total in sections:
        if heading and lines:
            print(heading)
        output.print_lines(printable(shorten(line, 300)) for line in lines[:_EVIDENCE_LINES])
        if (left_out := max(total, len(lines)) - _EVIDENCE_LINES) > 0:
            print(f"… and {left_out:,} more")
    return _TOUCHED_STATUS[verdict.answer]


@takes(JSON, switch("--all", "not only the newest 50"))
def ls(arguments: argparse.Namespace) -> int:
    limit = 1_000_000 if arguments.all or arguments.json else 50
    listing = new_client().listing(limit)
    calls = {call.sandbox_id: call for call in listing.first_calls}
    for reason in listing.unreadable.values():
        output.say(f"one journal cannot be read: {reason}")
    if arguments.json:
        for sandbox in listing.sandboxes:
            extra = {"started": rfc3339(sandbox.started_ns), "complete": sandbox.complete}
            extra["ended"] = listing.endings.get(sandbox.id, "")
            output.print_json(msgspec.structs.asdict(sandbox) | extra)
    elif listing.sandboxes:
        heading = ["NAME", "STARTED (UTC)", "STATE", "ENDED", "EVENTS", "RECORD", "COMMAND"]
        rows = [
            _ls_row(s, calls.get(s.id), listing.endings.get(s.id, "")) for s in listing.sandboxes
        ]
        output.print_table([heading, *rows], output.width_of(sys.stdout))
        if len(rows) == limit < listing.total:
            output.say(f"these are the newest {limit} of {listing.total:,}; --all lists the rest")
        if not all(sandbox.ended_ns for sandbox in listing.sandboxes):
            say_who_waits()
    else:
        output.say("nothing is recorded yet; try `sandtrail demo`")
    return 0


def _ls_row(sandbox: SandboxRecord, call: CallRecord | None, ended: str) -> list[str]:
    record = "complete" if sandbox.complete else "INCOMPLETE" if sandbox.recorded else "unrecorded"
    if sandbox.is_self_reported:
        record = "self-reported" + ", INCOMPLETE" * (not sandbox.complete)
    started = plain_time(sandbox.started_ns)
    command = shorten(command_line(call.argv), 400) if call else ""
    return [sandbox.name, started, sandbox.state, ended, f"{sandbox.events:,}", record, command]


@takes(JSON, argument("query QUERY", "a SELECT, or - to read it from stdin"))
def sql(arguments: argparse.Namespace) -> int:
    query = arguments.query
    if query == "-":
        query = sys.stdin.buffer.read(2**20).decode("utf-8-sig", "replace")
    columns, *rows = new_client().table(query)
    if arguments.json:
        for row in rows:
            output.print_json(dict(zip(columns, row, strict=True)))
    else:
        output.print_table([columns, *([_cell(value) for value in row] for row in rows)])
    return 0


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
