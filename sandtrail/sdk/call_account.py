"""One call's account, straight from the journal: no daemon or database is involved."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.account import Account
from sandtrail.model.events import EFFECT_KINDS, Event, gap
from sandtrail.model.findings import Finding
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.protocol.control import CallResult
from sandtrail.record.journal import Entry, Kind, Position, is_being_written, read_entries
from sandtrail.summary.accounts import build_account

T = TypeVar("T")


def account_of_call(home: Home, result: CallResult) -> Account:
    """With steps only if the sandbox has an agent, or rules that its user has to run on them."""
    if home.system:
        from sandtrail.sdk.client import Client  # the journal is root's

        account = Client().account_of_call(result)
        if result.sandbox.tool_rules:
            from sandtrail.sdk.tool_findings import add_a_local_users

            add_a_local_users(account, result.call)
        return account
    findings: dict[str, Finding] = {}
    sandbox, children = result.sandbox, list(_descendants(home, result.sandbox))
    family, spans = [sandbox, *children], _spans(home, result, children)

    def events() -> Iterator[Event]:
        return itertools.chain(
            _events(home, result, findings),
            *(_childs_events(home, child, result.call, findings) for child in children),
        )

    has_steps = bool(sandbox.agent)
    if any(span.role == "tool" for span in spans):
        from sandtrail.rules.tool_rules import decoded  # start-up time counts
        from sandtrail.sdk.tool_findings import tool_findings

        judged = list(tool_findings(family, result.call, spans, events()))
        findings |= {finding.id: finding for finding in judged}
        has_steps |= bool(decoded(sandbox.tool_rules).local_users)
    own = (sandbox.id, result.call.trace_id)
    spans = [span for span in spans if has_steps and (span.sandbox_id, span.trace_id) == own]
    # The findings are read along with the events, and looked at only after them.
    return build_account(
        sandbox.name, None, family, [result.call], spans, events(), findings.values()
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


def _spans(home: Home, result: CallResult, children: list[SandboxRecord]) -> list[SpanRecord]:
    """Those since the call began. An agent may have started a trace of its own."""
    call, journal = result.call, home.journal_of(result.sandbox.id)
    start = Position(result.journal_offset, result.journal_link)
    spans = list(_items(SpanRecord, read_entries(journal, start, only=[Kind.SPANS])))
    for child in children:
        if (child.ended_ns or call.started_ns) >= call.started_ns:
            entries = read_entries(home.journal_of(child.id), only=[Kind.SPANS])
            spans += (s for s in _items(SpanRecord, entries) if s.started_ns >= call.started_ns)
    others = {span.trace_id for span in spans} - {call.trace_id}
    if others:
        others &= {c.trace_id for c in _items(CallRecord, read_entries(journal, only=[Kind.CALL]))}
    latest = {(span.sandbox_id, span.trace_id, span.span_id): span for span in spans}
    return [span for span in latest.values() if span.trace_id not in others]


def _items(struct: type[T], entries: Iterator[Entry]) -> Iterator[T]:
    for entry in entries:
        yield from msgspec.json.Decoder(struct).decode_lines(entry.lines)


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
