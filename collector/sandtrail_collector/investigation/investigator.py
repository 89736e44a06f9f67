"""Answers that take more than one query: new rules over old records, and patches."""

import contextlib
import functools
import threading
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord
from sandtrail.model.rules import Rule, RuleSet
from sandtrail.model.views import Diff
from sandtrail.record.journal import Kind
from sandtrail.record.redaction import Redactor
from sandtrail.rules import tool_rules
from sandtrail.rules.engine import Engine
from sandtrail.rules.files import check_received, first_few, in_force
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.investigation.changes import Changes, Chooser
from sandtrail_collector.investigation.counting import FindingCounter
from sandtrail_collector.investigation.home_rules import HomeRules
from sandtrail_collector.investigation.review import RulesOf, review
from sandtrail_collector.investigation.reviewer import Reviewer
from sandtrail_collector.query.event_filter import EventFilter
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Services
from sandtrail_collector.store.visibility import seeing_as

_EVERY: Final = 1_000_000_000


class Investigation:
    """Runs rules over stored records, and makes redacted patches."""

    def __init__(self, services: Services, inbox: SpanInbox, redactor: Redactor) -> None:
        self._services = services
        self._inbox = inbox
        self.redactor = redactor
        self._reviewer = Reviewer(services, self._rules_for_tool_calls, self._store)
        self._in_the_background = threading.Lock()
        self._here = services.home.owner.name, services.host
        self.counter = FindingCounter(services)
        self.home_rules = HomeRules(services.home.rules)
        services.before_pruning.append(self.reviewed)  # it spares the evidence of findings

    def reviewed(self, ref: str | None = None) -> Queries:
        """The queries, once the new tool calls of that record are judged, or else of all."""
        scope = self._services.resolve(ref)[1] if ref else None
        with seeing_as(None):
            self._reviewer.review(scope)
        return self._services.synced().queries

    def review_soon(self) -> None:
        """Review in the background, since a large trace takes seconds and a page cannot wait."""

        def run() -> None:
            try:
                with contextlib.suppress(SandtrailError):  # the page's own queries will say why
                    self.reviewed()
            finally:
                self._in_the_background.release()

        if self._in_the_background.acquire(blocking=False):
            threading.Thread(target=run, name="review").start()

    def close(self) -> None:
        self.counter.close()
        for thread in threading.enumerate():
            if thread.name == "review":
                thread.join()

    def scan(self, ref: str | None, given: RuleSet) -> list[Finding]:
        for rule in given.rules:
            check_received(rule)
        if left_out := not given.rules and given.unsupported:
            raise SandtrailError(f"there is no rule to run: {first_few(left_out, '; ')}")
        queries, rules = self.reviewed(ref), given.rules or self._own_rules()
        if problem := not given.rules and self.home_rules.problem:
            raise SandtrailError(problem)
        sandboxes = queries.resolve(ref).sandboxes if ref else queries.sandboxes(_EVERY)
        found, traces = list[Finding](), set[str]()
        for sandbox in sandboxes:
            engine, scope = Engine(rules, sandbox), Scope(sandbox.id, [sandbox])
            for event in queries.events(scope, EventFilter([])):
                engine.see(event)
            found += engine.take_changed()
            traces |= {span.trace_id for span in queries.spans(scope) if span.role == "tool"}
        of_tools = tool_rules.for_tool_calls(rules)
        for trace_id in traces if of_tools else ():
            found += review(self._services.synced(), trace_id, lambda _: of_tools, {}, self._here)
        self._store(found)
        ids = {finding.id for finding in found}
        stored = self._services.synced().queries.findings(queries.resolve(ref) if ref else None)
        return [finding for finding in stored if finding.id in ids]

    def fingerprint(self, secret: str) -> str:
        return f":{self.redactor.fingerprint(secret.strip())}"

    def patch(self, ref: str, call: str | None, *, with_binaries: bool) -> bytes:
        changes = Changes(self._services, self._services.resolve(ref)[1])
        chooser = changes.chooser(call)
        return b"".join(changes.patch_parts(self.redactor, chooser, with_binaries=with_binaries))

    def patch_page(
        self, scope: Scope, is_chosen: Chooser, owners: set[str], text: str, offset: int
    ) -> Diff:
        changes = Changes(self._services, scope, owners)
        return changes.patch_page(self.redactor, is_chosen, text, offset)

    def _own_rules(self) -> list[Rule]:
        return in_force(RuleSet(self.home_rules.current() or []))

    def _rules_for_tool_calls(self) -> RulesOf:
        return functools.partial(self._tool_rules, self._own_rules())

    def _tool_rules(self, usual: list[Rule], sandbox: SandboxRecord | None) -> list[Rule]:
        """Another home's record has no say in which rules run here."""
        is_own = sandbox and not self._services.home.key_of_imported(sandbox.id).exists()
        return tool_rules.decoded(sandbox.tool_rules if sandbox and is_own else None).over(usual)

    def _store(self, findings: list[Finding]) -> None:
        for start in range(0, len(findings), 1000):
            self._inbox.keep(Kind.FINDINGS, findings[start : start + 1000])
