"""Runs rules over one sandbox's events, in order. It does no I/O."""

import hashlib
import re
from collections.abc import Collection, Iterable
from typing import Any, Final

from sandtrail.events import Event
from sandtrail.records import SandboxRecord
from sandtrail.rules.checks import NEVER, Facts, holds, narrowed, values_of
from sandtrail.rules.facts import FACTS, History
from sandtrail.rules.model import Check, Finding, Rule
from sandtrail.text import shorten

MAX_EVENTS: Final = 100  # named by one finding
MAX_FINDINGS: Final = 200  # of one rule in one sandbox; further matches fold into one
PLACEHOLDER: Final = re.compile(r"\{(earlier\.)?(\w+)\}")
_MAX_REMEMBERED: Final = 100_000
# The facts that follow from an event's shape, and those that follow from an open's path as well.
_OF_THE_SHAPE: Final = {"kind", "access", "error", "created", "operation", "failed", "reads"}
_OF_THE_PATH: Final = {"path", "written", "credential"}


def finding_id(*identity: object) -> str:
    """The same whenever the same thing is found."""
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:12]


def sentence(says: str, facts: Facts, earlier: dict[str, Any] | None = None) -> str:
    def filled(placeholder: re.Match[str]) -> str:
        fact = (earlier or {}).get(placeholder[2]) if placeholder[1] else facts(placeholder[2])
        shown = [str(value) for value in values_of(fact) if value is not None]
        more = f" and {len(shown) - 3:,} more" if len(shown) > 3 else ""
        return shorten(", ".join(shown[:3]), 200) + more if shown else "(unknown)"

    return PLACEHOLDER.sub(filled, says)


class _Watch:
    """One rule's state."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.earlier: dict[object, tuple[int, dict[str, Any]]] = {}  # seq, and the facts to quote
        self.found: dict[tuple[object, ...], Finding] = {}
        self.raised = 0


_Concerns = list[tuple[_Watch, Check, Check]]  # with what is left of `when` and `after`


class Engine:
    def __init__(self, rules: Iterable[Rule], sandbox: SandboxRecord) -> None:
        self.new: list[Finding] = []  # for the caller to empty
        self._changed: dict[str, Finding] = {}
        self._sandbox = sandbox
        self._history = History()
        self._all = [(_Watch(rule), rule.when, rule.after or NEVER) for rule in rules]
        self._by_shape: dict[object, _Concerns] = {}
        self._by_path: dict[object, _Concerns] = {}

    def take_changed(self) -> list[Finding]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def see(self, event: Event) -> None:
        history = self._history
        # What a helper runs is still judged, since a planted profile could make it run anything.
        if event.routine and event.kind != "process.exec":
            history.after(event)
            return

        def facts(name: str) -> Any:
            return FACTS[name](event, history)

        shape = (
            event.kind,
            event.access,
            event.error,
            event.created,
            event.operation,
            event.directory,
        )
        if (concerns := self._by_shape.get(shape)) is None:
            concerns = self._by_shape[shape] = _narrowed(self._all, facts, _OF_THE_SHAPE)
        if event.kind != "file.open":
            history.before(event)
        else:  # by far the commonest, and most are of no interest to any rule
            if (by_path := self._by_path.get(key := (shape, event.path))) is None:
                if len(self._by_path) >= _MAX_REMEMBERED:
                    self._by_path.clear()
                by_path = self._by_path[key] = _narrowed(concerns, facts, _OF_THE_PATH)
            concerns = by_path
        for concern in concerns:
            self._apply(*concern, event, facts)
        history.after(event)

    def _apply(self, watch: _Watch, when: Check, after: Check, event: Event, facts: Facts) -> None:
        rule = watch.rule
        if (watch.earlier or not rule.after) and holds(when, facts):
            links = values_of(facts(rule.same[1])) if rule.same else [None]
            earlier = next((watch.earlier[link] for link in links if link in watch.earlier), None)
            if earlier or not rule.after:
                self._count(watch, event, facts, earlier)
        if after is not NEVER and holds(after, facts):
            if len(watch.earlier) >= _MAX_REMEMBERED:
                del watch.earlier[next(iter(watch.earlier))]
            quoted = {name: facts(name) for is_it, name in PLACEHOLDER.findall(rule.says) if is_it}
            for link in filter(None, values_of(facts(rule.same[0]))) if rule.same else [None]:
                watch.earlier[link] = event.seq, quoted

    def _count(
        self, watch: _Watch, event: Event, facts: Facts, earlier: tuple[int, dict[str, Any]] | None
    ) -> None:
        rule, sandbox = watch.rule, self._sandbox
        key: tuple[object, ...] = (event.call, event.span_id, rule.per and str(facts(rule.per)))
        if key not in watch.found and watch.raised >= MAX_FINDINGS:
            key = ()
        if not (finding := watch.found.get(key)):
            finding = watch.found[key] = Finding(
                id=finding_id(sandbox.id, rule.id, key), rule=rule.id, severity=rule.severity,
                message=sentence(rule.says, facts, earlier[1] if earlier else None),
                time_ns=event.time_ns, sandbox=sandbox.name, sandbox_id=sandbox.id,
                trace_id=event.trace_id, span_id=event.span_id, call=event.call, count=0,
                events=[earlier[0]] if earlier else [], author=rule.author,
                reference=rule.reference,
            )  # fmt: skip
        finding.count += 1
        if len(finding.events) < MAX_EVENTS:
            finding.events.append(event.seq)
        if finding.count == rule.at_least:
            watch.raised += 1
            self.new.append(finding)
        if finding.count >= rule.at_least:
            self._changed[finding.id] = finding


def _narrowed(concerns: _Concerns, facts: Facts, known: Collection[str]) -> _Concerns:
    left = []
    for watch, when, after in concerns:
        when = narrowed(when, facts, known)
        after = after if after is NEVER else narrowed(after, facts, known)
        if when is not NEVER or after is not NEVER:
            left.append((watch, when, after))
    return left
