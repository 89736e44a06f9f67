"""Answers that take more than one query: new rules over old records, triage, and patches."""

import contextlib
import functools
import threading
import time
from collections.abc import Generator
from typing import Any, Final

from sandtrail.changes.selection import Saved
from sandtrail.model.changes import net_changes
from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import Finding, Triage
from sandtrail.model.records import SandboxRecord
from sandtrail.model.rules import Rule, RuleSet
from sandtrail.record.journal import Kind
from sandtrail.record.redaction import Redactor
from sandtrail.rules import tool_rules
from sandtrail.rules.engine import Engine
from sandtrail.rules.files import check_received, first_few, in_force
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.investigation.changes import Changes, Chooser
from sandtrail_collector.investigation.home_rules import HomeRules
from sandtrail_collector.investigation.review import Seen, review
from sandtrail_collector.query.event_filter import EventFilter
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Services
from sandtrail_collector.store.positions import Positions
from sandtrail_collector.store.visibility import seeing_as

_MAX_REASON_CHARS: Final = 2000
_EVERY: Final = 1_000_000_000
_REMEMBERED_TRACES: Final = 200


class Investigation:
    """Runs rules over stored records, records triage, and makes redacted patches."""

    def __init__(self, services: Services, inbox: SpanInbox, redactor: Redactor) -> None:
        self._services = services
        self._inbox = inbox
        self.redactor = redactor
        self._reviewing = threading.Lock()
        self._reviewed_at = -1
        self._seen: dict[str, Seen] = {}  # by trace
        self._here = services.home.owner.name, services.host
        self.home_rules = HomeRules(services.home.rules)
        services.before_pruning.append(self.reviewed)  # it spares the evidence of findings

    def reviewed(self) -> Queries:
        """Run the rules for tool calls on every trace that has new ones, and return the queries.

        A recorder cannot run those, because the agent's spans reach only the daemon.
        """
        with seeing_as(None):
            self._review_what_is_new()
        return self._services.synced().queries

    def _review_what_is_new(self) -> None:
        database, home = self._services.synced(), self._services.home
        with self._reviewing:
            if self._reviewed_at == (inserts := database.ingester.inserts):
                return
            with contextlib.closing(Positions(home.export_state)) as positions:
                done = positions.of("reviewed")
                sql = """SELECT trace_id, count() AS tools FROM spans
                         WHERE role = 'tool' AND ended_ns IS NOT NULL GROUP BY trace_id"""
                rows = database.store.select(dict[str, Any], sql)
                due = {
                    r["trace_id"]: r["tools"] for r in rows if done.get(r["trace_id"]) != r["tools"]
                }
                rules_of = functools.partial(self._tool_rules, self._own_rules() if due else [])
                for trace_id, tools in due.items():
                    seen = self._seen.pop(trace_id, {})
                    self._store(list(review(database, trace_id, rules_of, seen, self._here)))
                    self._seen[trace_id] = seen
                    if len(self._seen) > _REMEMBERED_TRACES:
                        del self._seen[next(iter(self._seen))]
                    positions.set("reviewed", trace_id, tools)
            self._reviewed_at = inserts

    def review_soon(self) -> None:
        """Review in the background, since a large trace takes seconds and a page cannot wait."""

        def run() -> None:
            with contextlib.suppress(SandtrailError):  # the page's own queries will say why
                self.reviewed()

        if not self._reviewing.locked():
            threading.Thread(target=run, name="review").start()

    def close(self) -> None:
        for thread in threading.enumerate():
            if thread.name == "review":
                thread.join()

    def scan(self, ref: str | None, given: RuleSet) -> list[Finding]:
        for rule in given.rules:
            check_received(rule)
        if left_out := not given.rules and given.unsupported:
            raise SandtrailError(f"there is no rule to run: {first_few(left_out, '; ')}")
        queries, rules = self.reviewed(), given.rules or self._own_rules()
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

    def triage(self, finding_id: str, status: str, reason: str | None, user: str) -> Finding:
        if status not in ("open", "acknowledged", "suppressed"):
            raise SandtrailError("a finding's status is open, acknowledged or suppressed")
        if status == "suppressed" and not (reason or "").strip():
            raise SandtrailError("suppressing a finding needs a reason")
        self._services.synced().queries.finding(finding_id)
        reason = reason and self.redactor.head(reason, _MAX_REASON_CHARS)
        self._inbox.keep(Kind.TRIAGE, [Triage(finding_id, status, reason, user, time.time_ns())])
        return self._services.synced().queries.finding(finding_id)

    def fingerprint(self, secret: str) -> str:
        return f":{self.redactor.fingerprint(secret.strip())}"

    def patch(self, ref: str, call: str | None, *, with_binaries: bool) -> bytes:
        changes = Changes(self._services, self._services.resolve(ref)[1])
        chooser = changes.chooser(call)
        return b"".join(changes.patch_parts(self.redactor, chooser, with_binaries=with_binaries))

    def patch_parts(
        self, scope: Scope, is_chosen: Chooser, owners: set[str]
    ) -> Generator[bytes, None, None]:
        return Changes(self._services, scope, owners).patch_parts(self.redactor, is_chosen)

    def changed_paths(self, scope: Scope, is_chosen: Chooser, owners: set[str]) -> int:
        with contextlib.closing(Saved(self._services.home)) as saved:
            return len(net_changes(Changes(self._services, scope, owners).read(saved, is_chosen)))

    def _own_rules(self) -> list[Rule]:
        return in_force(RuleSet(self.home_rules.current() or []))

    def _tool_rules(self, usual: list[Rule], sandbox: SandboxRecord | None) -> list[Rule]:
        """Another home's record has no say in which rules run here."""
        is_own = sandbox and not self._services.home.key_of_imported(sandbox.id).exists()
        return tool_rules.decoded(sandbox.tool_rules if sandbox and is_own else None).over(usual)

    def _store(self, findings: list[Finding]) -> None:
        for start in range(0, len(findings), 1000):
            self._inbox.keep(Kind.FINDINGS, findings[start : start + 1000])
