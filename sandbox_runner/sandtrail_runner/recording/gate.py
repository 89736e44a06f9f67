"""Judges an act that the guard or the gateway holds: it goes on, is refused, or waits."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import msgspec

from sandtrail.model.events import Event
from sandtrail.model.rules import Rule, RuleSet
from sandtrail.record.event_text import clean_text
from sandtrail.record.redaction import Redactor
from sandtrail.rules.responses import before, holds_files, why_blocked
from sandtrail_probes.attribution.process_table import ProcessTable
from sandtrail_runner.host.loop import Loop
from sandtrail_runner.recording.approvals import Approvals
from sandtrail_runner.recording.writer import RecordWriter


class Verdict(NamedTuple):
    refusal: str | None = None
    approved: tuple[str, ...] = ()  # the rules that a person has waived


class Gate:
    """Runs the rules on the event that the act would give."""

    def __init__(
        self,
        rules: RuleSet,
        loop: Loop,
        processes: ProcessTable,
        writer: RecordWriter,
        redactor: Redactor,
        say: Callable[[str], None],
    ) -> None:
        self.approvals = Approvals(loop, writer, rules.ask_seconds, say)
        self._rules, self._processes = rules, processes
        self._writer, self._redactor = writer, redactor
        self._responds_to_changes: dict[tuple[str, str], bool] = {}

    @property
    def holds_files(self) -> bool:
        return any(holds_files(self._rules, rule) for rule in self._writer.engine.rules)

    def judge(self, act: Event, asker: Hashable, approved: tuple[str, ...] = ()) -> Verdict | None:
        """None while it waits for a person. The caller has flushed all earlier events."""
        if not (self._rules.responds or act.leaks):
            return Verdict()
        event, rules = msgspec.structs.replace(act), self._rules
        if self._processes.agent:
            self._processes.agent.see(event)
        clean_text(event, self._redactor)
        matching = self._writer.engine.foresee(event, lambda rule: self._responds(rule, event))
        for rule in matching:
            if before(rules, rule, event) == "block":
                return Verdict(why_blocked(rules, rule, event))
        if event.verdict == "refused" and not matching:
            return Verdict(event.reason or "it is not allowed")
        for rule in (rule for rule in matching if rule.id not in approved):
            if not (answer := self.approvals.answer_to(rule, event, asker, self._waits(event))):
                return None
            if not answer.is_approved:
                return Verdict(f"the rule {rule.id} held it, and {answer.why_not}")
        return Verdict(None, tuple(dict.fromkeys([*approved, *(rule.id for rule in matching)])))

    def _responds(self, rule: Rule, event: Event) -> bool:
        """Remembered for changes to files, which come by the thousand."""
        if not event.kind.startswith("file."):
            return bool(before(self._rules, rule, event))
        if (key := (rule.id, rule.severity)) not in self._responds_to_changes:
            self._responds_to_changes[key] = bool(before(self._rules, rule, event))
        return self._responds_to_changes[key]

    def _waits(self, event: Event) -> Callable[[], bool]:
        def is_alive() -> bool:
            process = self._processes.by_pid.get(event.pid or 0)
            return not event.process or bool(process and process.id == event.process)

        return is_alive
