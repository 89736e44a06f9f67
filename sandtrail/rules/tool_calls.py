"""Runs the rules that compare what a tool call declared with what it did."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any, Final

from sandtrail.model.account import Step
from sandtrail.model.events import WORKSPACE, Event
from sandtrail.model.findings import Finding, origin_of
from sandtrail.model.records import CallRecord, SandboxRecord
from sandtrail.model.rules import Rule
from sandtrail.rules.checks import holds
from sandtrail.rules.engine import MAX_EVENTS, finding_id, sentence
from sandtrail.rules.tool_sql import destruction_in_arguments
from sandtrail.summary import noise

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
        "destroys": destruction_in_arguments(step.input or ""),
        "read_only": step.read_only,
        "changed": [path for path in changed if not _HOUSEKEEPING.search(path)],
        "unnamed": [
            path
            for path in before
            if step.input and not (_HOUSEKEEPING.search(path) or _is_named(path, step.input))
        ],
    }


def _is_named(path: str, arguments: str) -> bool:
    """Whether the arguments give its name, a folder above it, or a pattern such as *.py."""
    parts = path.removeprefix(WORKSPACE).strip("/").split("/")
    pattern = "*" + posixpath.splitext(parts[-1])[1]
    return pattern in arguments or any(part in arguments for part in parts)


def owner_of(
    step: Step, sandboxes: list[SandboxRecord], calls: list[CallRecord]
) -> SandboxRecord | None:
    """The sandbox that ran the tool call's command, or else the one that reported it."""
    owner = calls[0].sandbox_id if calls else step.sandbox_id
    return next((sandbox for sandbox in sandboxes if sandbox.id == owner), None)


def review(
    trace_id: str,
    step: Step,
    owner: SandboxRecord | None,
    calls: list[CallRecord],
    events: list[Event],
    rules: list[Rule],
) -> Iterator[Finding]:
    """Yield the findings of one tool call. `calls` and `events` are the step's own."""
    facts = facts_of(step)
    origin = origin_of(owner) if owner else {"sandbox": "", "sandbox_id": ""}
    for rule in rules:
        if rule.after or not holds(rule.when, facts.get):
            continue
        paths = {
            path.rstrip("/")
            for fact in ("changed", "unnamed")
            if fact in rule.says
            for path in facts[fact]
        }
        behind = [
            event.seq
            for event in events
            if event.sandbox_id == origin["sandbox_id"]
            and (event.access != "read" or noise.is_sensitive(event.path or ""))
            and (paths & {event.path, event.target} if paths else event.kind == "process.exec")
        ]
        yield Finding(
            id=finding_id(trace_id, step.span_id, rule.id), rule=rule.id, severity=rule.severity,
            message=sentence(rule.says, facts.get), time_ns=step.started_ns, **origin,
            trace_id=trace_id, span_id=step.span_id,
            call=calls[0].id if calls else None, events=behind[:MAX_EVENTS], author=rule.author,
            reference=rule.reference,
        )  # fmt: skip
