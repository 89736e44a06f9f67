"""Builds an account: the effects of a whole REF, of each step, and of each numbered call."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Final

from sandtrail.model.account import Account, CallSummary, Effects, Step
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding, most_severe_first
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.summary.effects import EffectsBuilder
from sandtrail.summary.family import lacks_a_child, why_unrecorded
from sandtrail.summary.numbers import CallNumbers, NumberedCall
from sandtrail.summary.steps import SpanKey

_LISTED: Final = 5
_SCRATCH: Final = ("/tmp/", "/dev/", "/var/tmp/")  # what is written there ends with the sandbox


def build_account(
    ref: str,
    trace_id: str | None,
    sandboxes: list[SandboxRecord],
    calls: list[CallRecord],
    spans: list[SpanRecord],
    events: Iterable[Event],
    findings: Iterable[Finding] = (),
    folded: Iterable[tuple[Event, int]] = (),
) -> Account:
    """`folded` has one of each kind of event that is only counted, and how many it stands for."""
    numbers = CallNumbers(sandboxes, calls, spans, trace_id)
    has_steps = bool(spans) or (trace_id is not None and len({c.span_id for c in calls}) > 1)
    parts = _Parts(numbers, has_steps)
    for event in events:
        for builder in parts.of(event):
            builder.add(event)
    for event, number in folded:
        for builder in parts.of(event):
            builder.add_folded(event, number)

    recorded = not why_unrecorded(sandboxes) and (bool(trace_id) or not lacks_a_child(sandboxes))
    effects = parts.whole.finish()
    effects.complete &= recorded
    account = Account(
        ref=ref, trace_id=trace_id, complete=effects.complete, sandboxes=sandboxes, calls=calls,
        effects=effects, findings=most_severe_first(findings),
        self_reported=any(sandbox.is_self_reported for sandbox in sandboxes),
    )  # fmt: skip
    if has_steps:
        _add_steps(account, numbers, parts, recorded)
    found: dict[NumberedCall | None, list[Finding]] = defaultdict(list)
    for finding in account.findings:
        found[numbers.of_finding(finding)].append(finding)
    for call in numbers.all:
        own = parts.by_command.get(call)
        own_effects = own.finish() if own else call.step.effects if call.step else None
        own_effects = own_effects or (effects if len(numbers.all) == 1 else Effects())
        account.numbered.append(summary_of(call, own_effects, found[call], sandboxes))
    return account


def summary_of(
    call: NumberedCall, effects: Effects, findings: list[Finding], sandboxes: list[SandboxRecord]
) -> CallSummary:
    written = [
        *effects.deleted,
        *(r.new for r in effects.renamed),
        *effects.changed,
        *effects.created,
    ]
    # A file that an earlier call opened is changed without an event of its own.
    written += (change.path for change in effects.contents)
    written = [path for path in dict.fromkeys(written) if not path.startswith(_SCRATCH)]
    reached = (c for c in effects.connections if c.action in ("connect", "send") and c.port)
    hosts = [c.domain or c.address or "" for c in reached] + effects.looked_up
    hosts += [alike.host for alike in effects.statements if alike.host]
    hosts += [
        refusal.allow for refusal in effects.refused if refusal.allow and refusal.allow[0] != "-"
    ]
    named = {host.partition(":")[0] for host in hosts}
    hosts += [host for command in call.commands for host in command.hosts if host not in named]
    return CallSummary(
        number=call.number,
        started_ns=call.started_ns,
        about=call.about(sandboxes),
        id=call.ids[0],
        failure=call.failure,
        written=written[:_LISTED],
        written_count=len(written),
        deletes=any(not path.startswith(_SCRATCH) for path in effects.deleted),
        hosts=list(dict.fromkeys(hosts)),
        findings=[finding.id for finding in findings],
    )


class _Parts:
    """Sorts events into the builders of the whole, of their step, and of their command."""

    def __init__(self, numbers: CallNumbers, has_steps: bool) -> None:
        self.whole, self.unattributed = EffectsBuilder(), EffectsBuilder()
        self.by_step: dict[SpanKey, EffectsBuilder] = defaultdict(EffectsBuilder)
        self.by_command: dict[NumberedCall, EffectsBuilder] = defaultdict(EffectsBuilder)
        self.attributions: dict[SpanKey, dict[str, None]] = defaultdict(dict)
        self.first_seen: dict[SpanKey, int] = {}
        self._numbers, self._has_steps = numbers, has_steps
        self._known: dict[tuple[str | None, ...], list[EffectsBuilder]] = {}

    def of(self, event: Event) -> list[EffectsBuilder]:
        cause = (event.call, event.span_id, event.trace_id, event.sandbox_id, event.attribution)
        if (builders := self._known.get(cause)) is None:
            builders = self._known[cause] = self._find(event)
        return builders

    def _find(self, event: Event) -> list[EffectsBuilder]:
        builders, numbers = [self.whole], self._numbers
        if self._has_steps:
            key = numbers.tree.step_of((event.trace_id, event.span_id), event.sandbox_id)
            builders.append(self.by_step[key] if key else self.unattributed)
            if key:
                self.attributions[key][event.attribution] = None
                self.first_seen.setdefault(key, event.time_ns)
        call = numbers.of_event(event)
        if call and not call.step and len(numbers.all) > 1:
            builders.append(self.by_command[call])
        return builders


def _add_steps(account: Account, numbers: CallNumbers, parts: _Parts, recorded: bool) -> None:
    steps = dict(numbers.steps)
    for key, time_ns in parts.first_seen.items():
        steps.setdefault(key, Step(kind="span", span_id=key[1] or "", started_ns=time_ns))
    for call in account.calls:
        if (found := numbers.tree.step_of((call.trace_id, call.span_id), call.sandbox_id)) in steps:
            steps[found].calls.append(call.id)
    for key, builder in parts.by_step.items():
        steps[key].effects, steps[key].attribution = builder.finish(), list(parts.attributions[key])
    account.unattributed = parts.unattributed.finish()
    for part in (account.unattributed, *(step.effects for step in steps.values())):
        if part:  # a gap that belongs to no process may hide something of each
            part.complete &= recorded and not account.unattributed.gaps
    account.steps = sorted(steps.values(), key=lambda step: step.started_ns)
    if account.trace_id is None:  # the trace's other tool calls may have run in other sandboxes
        account.steps = [s for s in account.steps if s.kind != "tool" or s.effects or s.sandbox_id]
