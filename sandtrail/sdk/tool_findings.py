"""Judges the tool calls that a command made, from the journals, for `--fail-on` and its summary.

The daemon stores the same findings, under the same ids, when it is next asked.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from sandtrail.model.account import Account
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding, most_severe_first
from sandtrail.model.records import CallRecord, SandboxRecord, SpanRecord
from sandtrail.rules import tool_calls, tool_rules
from sandtrail.rules.files import default_rules
from sandtrail.summary.effects import effects_of
from sandtrail.summary.noise import ONLY_COUNTED
from sandtrail.summary.steps import SpanKey, SpanTree


def tool_findings(
    family: list[SandboxRecord], call: CallRecord, spans: list[SpanRecord], events: Iterable[Event]
) -> Iterator[Finding]:
    tree, caused = SpanTree(spans, [call], family), defaultdict[SpanKey, list[Event]](list)
    for event in events:
        is_of_a_file = event.kind.startswith("file.") and not ONLY_COUNTED.holds(event)
        if (is_of_a_file or event.kind == "process.exec") and (
            key := tree.tool_of((event.trace_id, event.span_id), event.sandbox_id)
        ):
            caused[key].append(event)
    rules = {s.id: tool_rules.decoded(s.tool_rules).over(default_rules()) for s in family}
    for key, step in tree.steps().items():
        if step.kind == "tool" and (owner := tool_calls.owner_of(step, family, [])):
            files = [event for event in caused[key] if event.kind != "process.exec"]
            step.effects = effects_of(files) if files else None
            yield from tool_calls.review(
                key[0] or "", step, owner, [], caused[key], rules[owner.id]
            )


def add_a_local_users(account: Account, call: CallRecord) -> None:
    """Add the findings of the rules that the system's daemon does not run."""
    found = [
        finding
        for sandbox in account.sandboxes
        for step in account.steps
        if step.kind == "tool" and step.reported_by == sandbox.id
        for finding in tool_calls.review(
            call.trace_id, step, sandbox, [], [], tool_rules.decoded(sandbox.tool_rules).local_users
        )
    ]
    account.findings = most_severe_first([*account.findings, *found])
