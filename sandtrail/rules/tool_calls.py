"""Runs the rules that compare what a tool call declared with what it did."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any, Final

from sandtrail.account import noise
from sandtrail.account.model import Account, Step
from sandtrail.events import WORKSPACE, Event
from sandtrail.rules.checks import holds
from sandtrail.rules.engine import MAX_EVENTS, finding_id, sentence
from sandtrail.rules.model import Finding, Rule

_HOUSEKEEPING: Final = re.compile(r"/\.git/|^/(?:tmp|dev|proc)/")


def facts_of(step: Step) -> dict[str, Any]:
    changed, before = list[str](), list[str]()
    if effects := step.effects:
        before = [*effects.changed, *effects.deleted, *(rename.old for rename in effects.renamed)]
        changed = [*effects.created, *before]
        before += filter(noise.is_sensitive, effects.read)
    return {
        "kind": "tool",
        "failed": False,
        "tool": step.name,
        "arguments": step.input,
        "read_only": step.read_only,
        "changed": [path for path in changed if not _HOUSEKEEPING.search(path)],
        "unnamed": [
            path
            for path in before
            if step.input and not (_HOUSEKEEPING.search(path) or _is_named(path, step.input))
        ],
    }


def _is_named(path: str, arguments: str) -> bool:
    """By its own name, a folder above it, or a pattern such as *.py."""
    parts = path.removeprefix(WORKSPACE).strip("/").split("/")
    pattern = "*" + posixpath.splitext(parts[-1])[1]
    return pattern in arguments or any(part in arguments for part in parts)


def review(account: Account, events: Iterable[Event], rules: list[Rule]) -> Iterator[Finding]:
    """`events` is read only if something is found."""
    matches = [
        (rule, step, facts)
        for step in account.steps
        if step.kind == "tool" and (facts := facts_of(step))
        for rule in rules
        if not rule.after and holds(rule.when, facts.get)
    ]
    evidence = (
        [
            event
            for event in events
            if event.access != "read" or noise.is_sensitive(event.path or "")
        ]
        if matches
        else []
    )
    for rule, step, facts in matches:
        call = next((call for call in account.calls if call.id in step.calls), None)
        owner = call.sandbox_id if call else step.reported_by
        sandbox = next((s for s in account.sandboxes if s.id == owner), None)
        paths = {
            path.rstrip("/")
            for name in ("changed", "unnamed")
            if name in rule.says
            for path in facts[name]
        }
        behind = [
            event.seq
            for event in evidence
            if event.sandbox_id == owner
            and (event.call in step.calls or event.span_id == step.span_id)
            and (paths & {event.path, event.target} if paths else event.kind == "process.exec")
        ]
        yield Finding(
            id=finding_id(account.trace_id, step.span_id, rule.id), rule=rule.id,
            severity=rule.severity, message=sentence(rule.says, facts.get), time_ns=step.started_ns,
            sandbox=sandbox.name if sandbox else "", sandbox_id=owner or "",
            trace_id=account.trace_id, span_id=step.span_id, call=call.id if call else None,
            events=behind[:MAX_EVENTS], author=rule.author, reference=rule.reference,
        )  # fmt: skip
