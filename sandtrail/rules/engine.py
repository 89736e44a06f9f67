"""Runs rules over one sandbox's events, in order. It does no I/O."""

import hashlib
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import Any, Final, NamedTuple

import msgspec

from sandtrail.model.events import VIA_GATEWAY, Event
from sandtrail.model.findings import Finding, origin_of
from sandtrail.model.records import SandboxRecord
from sandtrail.model.rules import Check, Rule
from sandtrail.model.text import shorten
from sandtrail.rules import acts
from sandtrail.rules.candidates import Candidates, Narrowing, Remaining
from sandtrail.rules.checks import NEVER, Facts, holds, values_of
from sandtrail.rules.facts import FACTS, History

MAX_EVENTS: Final = 100  # named by one finding
MAX_FINDINGS: Final = 200  # of one rule in one sandbox; further matches fold into one
PLACEHOLDER: Final = re.compile(r"\{(earlier\.)?(\w+)\}")
_MAX_REMEMBERED: Final = 100_000
_RESPONSES: Final = {"blocked": "block", "approved": "ask"}  # by an event's verdict


class _Earlier(NamedTuple):
    """The latest event that met a rule's `after`."""

    seq: int
    quoted: dict[str, Any]  # those of its facts that the rule says
    cause: tuple[str | None, str | None, str | None]  # its call, trace and span
    since_ns: int  # when the first such event was


def finding_id(*identity: object) -> str:
    """An id that is the same whenever the same thing is found."""
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def sentence(says: str, facts: Facts, earlier: dict[str, Any] | None = None) -> str:
    def filled(placeholder: re.Match[str]) -> str:
        fact = (earlier or {}).get(placeholder[2]) if placeholder[1] else facts(placeholder[2])
        shown = [str(value) for value in values_of(fact) if value is not None]
        more = f" and {len(shown) - 3:,} more" if len(shown) > 3 else ""
        return shorten(", ".join(shown[:3]), 200) + more if shown else "(unknown)"

    return PLACEHOLDER.sub(filled, says)


class _RuleState:
    """What one rule remembers: the events that met its `after`, and its findings."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.earlier: dict[object, _Earlier] = {}
        self.found: dict[tuple[object, ...], Finding] = {}
        self.raised: set[str] = set()


class Engine:
    """Matches each event against the rules, and folds repeats into one finding."""

    def __init__(self, rules: Iterable[Rule], sandbox: SandboxRecord) -> None:
        self.new: list[Finding] = []  # for the caller to empty
        self._changed: dict[str, Finding] = {}
        self._sandbox = sandbox
        self.history = History(sandbox)
        self._all: Remaining[_RuleState] = []
        self._further_patterns: list[str] = []
        self.set_rules(rules)

    def set_rules(self, rules: Iterable[Rule]) -> None:
        """Go on with these. A rule that has not changed keeps what it remembers."""
        known = {repr(state.rule): state for state, _, _ in self._all}
        states = [(known and known.get(repr(rule))) or _RuleState(rule) for rule in rules]
        self._all = [(state, state.rule.when, state.rule.after or NEVER) for state in states]
        self.narrowing = Narrowing(self._all, self._further_patterns)

    def classify_by(self, *patterns: str) -> None:
        """Have the classes of paths say whether these match too."""
        self._further_patterns += patterns
        self.narrowing = Narrowing(self._all, self._further_patterns)

    def take_changed(self) -> list[Finding]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def candidates_for(self, event: Event) -> Candidates[_RuleState]:
        """If there are none, seeing a file event comes down to `history.after`."""
        if _is_exempt(event):
            return Candidates([], [])
        return self.narrowing.candidates_for(event, self._facts_of(event))

    def see(self, event: Event) -> None:
        history, kind = self.history, event.kind
        if _is_exempt(event):
            history.after(event)
            return
        history.before(event)
        facts = self._facts_of(event)
        candidates, if_new = self.narrowing.candidates_for(event, facts)
        if len(if_new) < len(candidates) and history.concerns_new_files(event):
            candidates = if_new
        for candidate in candidates:
            self._apply(*candidate, event, facts)
        if kind == "net.close" and event.verdict in _RESPONSES:
            self._see_as_a_connect(event)
        history.after(event)

    def _see_as_a_connect(self, event: Event) -> None:
        """The connect itself only reached the gateway, so its end says that a rule held it."""
        facts, as_a_connect = self._facts_of(event), self._facts_of(_as_a_connect(event))
        for state, when, _ in self._all:
            if not holds(when, facts):
                self._apply(state, when, NEVER, event, as_a_connect)

    @property
    def rules(self) -> list[Rule]:
        return [state.rule for state, _, _ in self._all]

    def fact(self, name: str, event: Event) -> Any:
        return FACTS[name](event, self.history)

    def foresee(self, event: Event, among: Callable[[Rule], bool]) -> list[Rule]:
        """Those of the rules that would raise or add to a finding, if the event happened."""
        forms, matching = [self._facts_of(event)], []
        if event.kind == "net.close" and event.verdict != "refused":  # it is being opened
            forms.append(self._facts_of(_as_a_connect(event)))
        for state, when, _ in () if event.routine else self._all:
            if among(rule := state.rule) and any(_earlier_for(state, when, f) for f in forms):
                counted = state.found.get(_key_of(rule, event, forms[0], None))
                matching += [rule] * ((counted.count if counted else 0) + 1 >= rule.at_least)
        return matching

    def _facts_of(self, event: Event) -> Facts:
        history = self.history
        return lambda name: FACTS[name](event, history)

    def _apply(
        self, state: _RuleState, when: Check, after: Check, event: Event, facts: Facts
    ) -> None:
        rule = state.rule
        if match := _earlier_for(state, when, facts):
            self._count(state, event, facts, match[0])
        if after is not NEVER and holds(after, facts):
            if len(state.earlier) >= _MAX_REMEMBERED:
                del state.earlier[next(iter(state.earlier))]
            quoted = {name: facts(name) for is_it, name in PLACEHOLDER.findall(rule.says) if is_it}
            cause = event.call, event.trace_id, event.span_id
            for link in filter(None, values_of(facts(rule.same[0]))) if rule.same else [None]:
                since_ns = known.since_ns if (known := state.earlier.get(link)) else event.time_ns
                state.earlier[link] = _Earlier(event.seq, quoted, cause, since_ns)

    def _count(
        self, state: _RuleState, event: Event, facts: Facts, earlier: _Earlier | None
    ) -> None:
        rule, sandbox = state.rule, self._sandbox
        response, least = _RESPONSES.get(event.verdict or ""), rule.at_least
        was_open = False
        if earlier and not response and (was_open := _was_open_at(event, earlier.since_ns)):
            call, trace_id, span_id = earlier.cause  # the call that opened it did nothing wrong
            event = msgspec.structs.replace(event, call=call, trace_id=trace_id, span_id=span_id)
        if response and (counted := state.found.get(_key_of(rule, event, facts, None))):
            least = max(1, least - counted.count)  # it is stopped only from that one on
        key = _key_of(rule, event, facts, response)
        if key not in state.found and len(state.raised) >= MAX_FINDINGS:
            key = (response,) if response else ()
        if not (finding := state.found.get(key)):
            message = sentence(rule.says, facts, earlier.quoted if earlier else None)
            message += ", on a connection that was open already" * was_open
            if response == "block":
                message = f"{facts('program')} was stopped as it tried to {acts.in_words(event)}"
            finding = state.found[key] = Finding(
                id=finding_id(sandbox.id, rule.id, key), rule=rule.id, severity=rule.severity,
                message=message, response=response,
                time_ns=event.time_ns, **origin_of(sandbox),
                trace_id=event.trace_id, span_id=event.span_id, call=event.call, count=0,
                events=[earlier.seq] if earlier else [], author=rule.author,
                reference=rule.reference,
            )  # fmt: skip
        if finding.path or not finding.count:
            finding.path = _shared_path(finding.path, event)
        finding.count += 1
        if len(finding.events) < MAX_EVENTS:
            finding.events.append(event.seq)
        if finding.count < least:
            return
        if finding.id not in state.raised:
            state.raised.add(finding.id)
            self.new.append(finding)
        self._changed[finding.id] = finding


def _is_exempt(event: Event) -> bool:
    """What a helper runs is still judged, since a planted profile could make it run anything."""
    return bool(event.routine) and event.kind != "process.exec" and event.verdict != "blocked"


def _was_open_at(event: Event, time_ns: int) -> bool:
    """Whether it ends a connection that had begun by then."""
    lasted_ns = event.duration_ns if event.kind == "net.close" else None
    return lasted_ns is not None and event.time_ns - lasted_ns < time_ns


def _shared_path(so_far: str | None, event: Event) -> str | None:
    """None if the event's path is not known, so that no exception for a path covers it."""
    path, target = event.path or "", event.target or ""
    if not path.startswith("/") or not {"unresolved", "truncated"}.isdisjoint(event.flags or ()):
        return None
    if so_far and not target and path.startswith(f"{so_far}/"):
        return so_far
    return posixpath.commonpath([so_far or path, path, target if target.startswith("/") else path])


def _as_a_connect(event: Event) -> Event:
    return msgspec.structs.replace(event, kind="net.connect", operation=VIA_GATEWAY)


def _earlier_for(state: _RuleState, when: Check, facts: Facts) -> tuple[_Earlier | None] | None:
    """None if the rule does not match, and else the event that met its `after`, if it has one."""
    rule = state.rule
    if (rule.after and not state.earlier) or not holds(when, facts):
        return None
    links = values_of(facts(rule.same[1])) if rule.same else [None]
    earlier = next((state.earlier[link] for link in links if link in state.earlier), None)
    return (earlier,) if earlier or not rule.after else None


def _key_of(rule: Rule, event: Event, facts: Facts, response: str | None) -> tuple[object, ...]:
    """What was stopped never shares a finding with what happened."""
    key = (event.call, event.span_id, rule.per and str(facts(rule.per)))
    return (*key, response) if response else key
