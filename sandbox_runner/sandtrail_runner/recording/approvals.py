"""The acts of one sandbox that wait for a person, and the answers that still hold."""

import os
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Final, NamedTuple

from sandtrail.model.approvals import APPROVED, ASKED, DENIED, NOBODY, Approval
from sandtrail.model.events import Event
from sandtrail.model.findings import origin_of
from sandtrail.model.records import ActionRecord
from sandtrail.model.rules import UNLISTED_HOST, Rule
from sandtrail.model.text import printable, shorten
from sandtrail.protocol import control
from sandtrail.rules import acts
from sandtrail_runner.host.loop import Loop, Timer
from sandtrail_runner.recording.writer import RecordWriter

MAX_WAITING: Final = 100
_CHECK_SECONDS: Final = 0.2
_BURST_SECONDS: Final = 5  # one `rm -r` is many acts, and gets one answer
_Scope = tuple[str, str]  # a rule, and the value of its `per`


class Answer(NamedTuple):
    is_approved: bool
    why_not: str = ""


@dataclass
class _Held:
    approval: Approval
    scope: _Scope
    deadline: float
    is_awaited: Callable[[], bool]


class Approvals:
    """Those who wait ask again until there is an answer. Each step is journaled."""

    def __init__(
        self, loop: Loop, writer: RecordWriter, seconds: float, say: Callable[[str], None]
    ) -> None:
        self.on_answer: Callable[[], None] = lambda: None
        self._loop, self._writer, self._seconds, self._say = loop, writer, seconds, say
        self._held: dict[tuple[_Scope, Hashable], _Held] = {}
        self._once: dict[tuple[_Scope, Hashable], tuple[Answer, float]] = {}  # with its end
        self._lasting: dict[_Scope, Answer] = {}
        self._closed: str | None = None
        self._timer: Timer | None = None
        self._last_ns = 0

    @property
    def waiting(self) -> list[Approval]:
        return [held.approval for held in self._held.values()]

    def answer_to(
        self, rule: Rule, event: Event, asker: Hashable, is_awaited: Callable[[], bool]
    ) -> Answer | None:
        """None while it waits. An answer for once holds for that `asker` only."""
        scope = (rule.id, self._subject(rule, event))
        key = (scope, asker)
        if key in self._once:
            self._once[key] = answer, _ = self._once[key][0], time.monotonic() + _BURST_SECONDS
            return answer
        if lasting := self._lasting.get(scope):
            return lasting
        if key in self._held:
            return None
        if self._closed or len(self._held) >= MAX_WAITING:
            return Answer(False, self._closed or f"{MAX_WAITING} acts wait for a person already")
        approval = self._approval(rule, event, scope[1])
        self._held[key] = _Held(approval, scope, time.monotonic() + self._seconds, is_awaited)
        self._journal(NOBODY, "", ASKED, f"{approval.id}: {rule.id}: {approval.message}")
        cure = f"`sandtrail approve {approval.id}` or `sandtrail deny {approval.id}`"
        self._say(printable(f"{approval.message} ({rule.id}); {cure} within {self._seconds:g} s"))
        self._timer = self._timer or self._loop.after(_CHECK_SECONDS, self._check)
        return None

    def decide(self, decision: control.Decide) -> Approval | None:
        """None if it no longer waits."""
        found = (held for held in self._held.values() if held.approval.id == decision.approval)
        if not (chosen := next(found, None)):
            return None
        answer = Answer(decision.is_approved, f"{shorten(decision.user, 100)} denied it")
        extent = "for the rest of the sandbox" if decision.is_lasting else "once"
        if decision.is_lasting:
            self._lasting[chosen.scope] = answer
        for key, held in list(self._held.items()):
            if held is chosen or (decision.is_lasting and held.scope == chosen.scope):
                self._settle(key, answer, decision.user, decision.role, extent)
        self.on_answer()
        return chosen.approval

    def close(self, why: str) -> None:
        self._closed = why
        self.withdraw(None, why)

    def withdraw(self, call: str | None, why: str) -> None:
        """Deny what that call waits for, or without one, all that waits."""
        for key, held in list(self._held.items()):
            if call in (None, held.approval.call):
                self._settle(key, Answer(False, why), NOBODY, "", why)
        self.on_answer()

    def _subject(self, rule: Rule, event: Event) -> str:
        if rule.id == UNLISTED_HOST:
            return event.allow or ""
        return str(self._writer.engine.fact(rule.per, event) or "") if rule.per else ""

    def _approval(self, rule: Rule, event: Event, subject: str) -> Approval:
        engine, now = self._writer.engine, time.time_ns()
        message = f"{engine.fact('program', event)} wants to {acts.in_words(event)}"
        if rule.id == UNLISTED_HOST:
            message += f", which is not allowed ({subject})"
        command = engine.fact("command", event)
        return Approval(
            id=os.urandom(5).hex(), rule=rule.id, severity=rule.severity, message=message,
            covers=f"{rule.id} for {shorten(subject, 300)}" if subject else f"all of {rule.id}",
            time_ns=now, expires_ns=now + int(self._seconds * 1e9), trace_id=event.trace_id,
            span_id=event.span_id, call=event.call, command=command and shorten(command, 2000),
            **origin_of(self._writer.sandbox),
        )  # fmt: skip

    def _check(self) -> None:
        now, count = time.monotonic(), len(self._held)
        askers = {asker for _, asker in self._held}  # one may wait for a second rule's answer
        self._once = {k: v for k, v in self._once.items() if v[1] > now or k[1] in askers}
        for key, held in list(self._held.items()):
            if now >= held.deadline:
                why = f"nobody answered within {self._seconds:g} s"
            elif not held.is_awaited():  # or an approval would carry out what it had given up
                why = "the process that asked has ended"
            else:
                continue
            self._settle(key, Answer(False, why), NOBODY, "", why)
        goes_on = self._held or self._once
        self._timer = self._loop.after(_CHECK_SECONDS, self._check) if goes_on else None
        if len(self._held) < count:
            self.on_answer()

    def _settle(
        self, key: tuple[_Scope, Hashable], answer: Answer, user: str, role: str, words: str
    ) -> None:
        approval = self._held.pop(key).approval
        self._once[key] = answer, time.monotonic() + _BURST_SECONDS
        detail = f"{approval.id}: {words}: {approval.rule}: {approval.message}"
        self._journal(user, role, APPROVED if answer.is_approved else DENIED, detail)

    def _journal(self, user: str, role: str, action: str, detail: str) -> None:
        self._last_ns = max(time.time_ns(), self._last_ns + 1)  # the time is part of its key
        sandbox_id = self._writer.sandbox.id
        self._writer.write_action(
            ActionRecord(self._last_ns, user, role, action, sandbox_id, detail)
        )
