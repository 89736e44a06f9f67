"""One call's account, straight from the journal: no daemon or database is involved."""

from collections.abc import Iterator

import msgspec

from sandtrail.account.effects import effects_of
from sandtrail.account.model import Account
from sandtrail.control import CallResult
from sandtrail.events import Event
from sandtrail.home import Home
from sandtrail.journal import Kind, Position, read_entries
from sandtrail.rules.model import Finding, most_severe_first


def account_of_call(home: Home, result: CallResult) -> Account:
    findings: dict[str, Finding] = {}
    effects = effects_of(_events(home, result, findings))
    effects.complete &= result.sandbox.recorded
    return Account(
        ref=result.sandbox.name,
        complete=effects.complete,
        sandboxes=[result.sandbox],
        calls=[result.call],
        effects=effects,
        findings=most_severe_first(findings.values()),
    )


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
                yield event
