"""Runs rules over one sandbox's events, in order. It does no I/O."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any, Final

from sandtrail.events import Event
from sandtrail.records import SandboxRecord
from sandtrail.rules.checks import Facts, holds, may_hold, values_of
from sandtrail.rules.facts import FACTS, PLAIN_FACTS, PLAIN_FIELDS, History
from sandtrail.rules.model import Finding, Rule
from sandtrail.text import shorten

MAX_EVENTS: Final = 100  # named by one finding
MAX_FINDINGS: Final = 200  # of one rule in one sandbox; further matches fold into one
PLACEHOLDER: Final = re.compile(r"\{(earlier\.)?(\w+)\}")
_MAX_REMEMBERED: Final = 100_000
_PLAIN: Final = frozenset([*PLAIN_FIELDS, *PLAIN_FACTS])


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


class Engine:
    def __init__(self, rules: Iterable[Rule], sandbox: SandboxRecord) -> None:
        self.new: list[Finding] = []  # for the caller to empty
        self._changed: dict[str, Finding] = {}
        self._sandbox = sandbox
        self._history = History()
        self._watches = [_Watch(rule) for rule in rules]
        self._by_kind: dict[str, list[_Watch]] = {}
        self._by_open: dict[tuple[object, ...], list[_Watch]] = {}

    def take_changed(self) -> list[Finding]:
        changed, self._changed = self._changed, {}
        return list(changed.values())

    def see(self, event: Event) -> None:
        history = self._history
        if event.kind != "file.open":
            history.before(event)
            watches = self._for_kind(event.kind)
        else:  # by far the commonest, and most are of no interest to any rule
            key = (event.path, event.access, event.error, event.created, event.operation)
            if (known := self._by_open.get(key)) is None:
                known = self._for_open(key, event)
            if not (known or event.created):
                return
            watches = known
        for watch in watches:
            self._apply(watch, event, lambda name: FACTS[name](event, history))
        history.after(event)

    def _for_kind(self, kind: str) -> list[_Watch]:
        if kind not in self._by_kind:
            self._by_kind[kind] = _concerned(self._watches, lambda _: kind, ["kind"])
        return self._by_kind[kind]

    def _for_open(self, key: tuple[object, ...], event: Event) -> list[_Watch]:
        if len(self._by_open) >= _MAX_REMEMBERED:
            self._by_open.clear()
        shape = (None, *key[1:])  # first without the path, which is what takes time

        def facts(name: str) -> Any:
            return FACTS[name](event, self._history)

        if shape not in self._by_open:
            known = _PLAIN - {"path", "written", "credential", "directory"}
            self._by_open[shape] = _concerned(self._for_kind(event.kind), facts, known)
        self._by_open[key] = _concerned(self._by_open[shape], facts, _PLAIN - {"directory"})
        return self._by_open[key]

    def _apply(self, watch: _Watch, event: Event, facts: Facts) -> None:
        rule = watch.rule
        if (watch.earlier or not rule.after) and holds(rule.when, facts):
            links = values_of(facts(rule.same[1])) if rule.same else [None]
            earlier = next((watch.earlier[link] for link in links if link in watch.earlier), None)
            if earlier or not rule.after:
                self._count(watch, event, facts, earlier)
        if rule.after and holds(rule.after, facts):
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


def _concerned(watches: list[_Watch], facts: Facts, known: Iterable[str]) -> list[_Watch]:
    names = frozenset(known)
    return [
        watch
        for watch in watches
        if may_hold(watch.rule.when, facts, names) is not False
        or (watch.rule.after and may_hold(watch.rule.after, facts, names) is not False)
    ]
