"""One call's account, straight from the journal: no daemon or database is involved."""

from collections.abc import Iterator

import msgspec

from sandtrail.account.model import Account
from sandtrail.account.steps import build_account
from sandtrail.control import CallResult
from sandtrail.events import Event
from sandtrail.home import Home
from sandtrail.journal import Kind, Position, read_entries
from sandtrail.records import SpanRecord
from sandtrail.rules.model import Finding, most_severe_first


def account_of_call(home: Home, result: CallResult) -> Account:
    """With steps only if the sandbox has an agent, whose spans are in the same journal."""
    findings: dict[str, Finding] = {}
    sandbox, events = result.sandbox, _events(home, result, findings)
    spans = _spans(home, result) if sandbox.agent else []
    account = build_account(sandbox.name, None, [sandbox], [result.call], spans, events)
    account.findings = most_severe_first(findings.values())
    return account


def _spans(home: Home, result: CallResult) -> list[SpanRecord]:
    start = Position(result.journal_offset, result.journal_link)
    entries = read_entries(home.journal_of(result.sandbox.id), start, only=[Kind.SPANS])
    decode = msgspec.json.Decoder(SpanRecord).decode_lines
    latest = {span.span_id: span for entry in entries for span in decode(entry.lines)}
    return [span for span in latest.values() if span.trace_id == result.call.trace_id]


def _events(home: Home, result: CallResult, findings: dict[str, Finding]) -> Iterator[Event]:
    start, last = Position(result.journal_offset, result.journal_link), result.sandbox.events
    for entry in read_entries(home.journal_of(result.sandbox.id), start):
        if entry.kind == Kind.FINDINGS:
            listed = msgspec.json.Decoder(Finding).decode_lines(entry.lines)
            findings |= {f.id: f for f in listed if f.call in (result.call.id, None)}
        for event in entry.events() if entry.kind == Kind.EVENTS else ():
            if event.seq > last:
                return
            if event.call == result.call.id or (event.kind == "gap" and event.call is None):
                event.sandbox_id = result.sandbox.id
                yield event
