"""One call's account, straight from the journal: no daemon or database is involved."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.account import Account
from sandtrail.model.events import EFFECT_KINDS, Event, gap
from sandtrail.model.findings import Finding
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.protocol.control import CallResult
from sandtrail.record.journal import Kind, Position, is_being_written, read_entries
from sandtrail.summary.accounts import build_account


def account_of_call(home: Home, result: CallResult) -> Account:
    """With steps only if the sandbox has an agent, whose spans are in the same journal."""
    if home.system:
        from sandtrail.sdk.client import Client  # the journal is root's

        return Client().account_of_call(result)
    findings: dict[str, Finding] = {}
    sandbox, children = result.sandbox, list(_descendants(home, result.sandbox))
    events = itertools.chain(
        _events(home, result, findings),
        *(_childs_events(home, child, result.call, findings) for child in children),
    )
    spans = _spans(home, result) if sandbox.agent else []
    family = [sandbox, *children]
    # The findings are read along with the events, and looked at only after them.
    return build_account(
        sandbox.name, None, family, [result.call], spans, events, findings.values()
    )


def _descendants(home: Home, sandbox: SandboxRecord) -> Iterator[SandboxRecord]:
    for path in filter(Path.exists, map(home.journal_of, sandbox.children)):
        is_running = is_being_written(path)
        *_, last = read_entries(path, only=[Kind.SANDBOX])
        child = msgspec.json.decode(last.lines, type=SandboxRecord)
        child.state = child.state if is_running or child.ended_ns else "crashed"
        yield child
        yield from _descendants(home, child)


def _childs_events(
    home: Home, child: SandboxRecord, call: CallRecord, findings: dict[str, Finding]
) -> Iterator[Event]:
    """Those in the call's trace and time."""

    def belongs(item: Event | Finding) -> bool:
        return item.trace_id in (call.trace_id, None) and item.time_ns >= call.started_ns

    if (child.ended_ns or call.started_ns) < call.started_ns:
        return
    for entry in read_entries(home.journal_of(child.id), only=[Kind.EVENTS, Kind.FINDINGS]):
        if entry.kind == Kind.FINDINGS:
            listed = msgspec.json.Decoder(Finding).decode_lines(entry.lines)
            findings |= {finding.id: finding for finding in listed if belongs(finding)}
        for event in filter(belongs, entry.events() if entry.kind == Kind.EVENTS else ()):
            event.sandbox_id = child.id
            yield event
    if child.state == "crashed":
        yield gap(
            "recorder_death", "a child's recorder died", EFFECT_KINDS, time_ns=call.started_ns
        )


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
