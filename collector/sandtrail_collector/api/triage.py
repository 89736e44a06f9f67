"""Routes that choose, group and triage findings, and keep the exceptions."""

from typing import Annotated

from fastapi import Depends, Query

from sandtrail import Finding
from sandtrail.model import api, triage
from sandtrail.model.events import rfc3339
from sandtrail.model.views import Page
from sandtrail_collector.api.access import OPERATORS, READERS, USERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.services import Database
from sandtrail_collector.triage import decisions, exceptions, selecting, undoing

_Text = Annotated[str, Query(max_length=4096)]
_Offset = Annotated[int, Query(ge=0, le=10**12)]
_By = Annotated[list[str], Query()]


async def _selection(
    *, status: _Text = "open", severity: _Text = "info", text: _Text = "", ref: _Text = "",
    rule: _Text = "", repository: _Text = "", host: _Text = "", exception: _Text = "",
) -> triage.Selection:  # fmt: skip
    return triage.Selection(
        status=status, severity=severity, text=text, ref=ref,
        rule=rule, repository=repository, host=host, exception=exception,
    )  # fmt: skip


_Wanted = Annotated[triage.Selection, Depends(_selection)]


def add_triage_routes(routes: Routes, daemon: Daemon) -> None:
    services, investigation = daemon.services, daemon.investigation

    def reviewed(ref: str) -> Database:
        investigation.reviewed(ref or None)
        return services.synced()

    def for_a_page() -> Database:
        investigation.review_soon()
        return services.synced()

    def decide(caller: api.Identity, ids: list[str], status: str, reason: str | None) -> int:
        reason = decisions.kept_reason(reason, investigation.redactor)
        return decisions.decide(services.synced().store, daemon.inbox, caller, ids, status, reason)

    @routes.get("/api/v1/findings/ids", USERS + READERS)
    def finding_ids(wanted: _Wanted) -> list[str]:
        """For `triage/many`, which so decides none that arrives after these were counted."""
        return selecting.ids_of(reviewed(wanted.ref), wanted)

    @routes.get("/api/v1/findings/groups", USERS + READERS)
    def finding_groups(wanted: _Wanted, by: _By) -> list[triage.FindingGroup]:
        return selecting.groups_of(reviewed(wanted.ref), wanted, by)

    @routes.get("/api/v1/views/findings", USERS + READERS)
    def list_findings(wanted: _Wanted, offset: _Offset = 0) -> Page[Finding]:
        return selecting.page_of(for_a_page(), wanted, offset)

    @routes.get("/api/v1/views/groups", USERS + READERS)
    def list_groups(wanted: _Wanted, by: _By, offset: _Offset = 0) -> Page[triage.FindingGroup]:
        return Page.of(selecting.groups_of(for_a_page(), wanted, by), offset)

    @routes.get("/api/v1/views/undo", USERS + READERS)
    def preview_undo(id: str) -> triage.UndoPreview:
        """What `restore` would do about that finding's call. It writes nothing."""
        return undoing.preview(services, id, investigation.redactor)

    @routes.post("/api/v1/triage", OPERATORS)
    def triage_one(caller: Caller, asked: api.Judgement) -> Finding:
        decide(caller, [asked.id], asked.status, asked.reason)
        return services.synced().queries.finding(asked.id)

    @routes.post("/api/v1/triage/many", OPERATORS)
    def triage_many(caller: Caller, asked: triage.Judgements) -> int:
        """How many were decided. If an id is unknown, none is."""
        return decide(caller, asked.ids, asked.status, asked.reason)

    @routes.get("/api/v1/exceptions", READERS)
    def list_exceptions() -> list[triage.ExceptionRecord]:
        return exceptions.listed(for_a_page().store)

    @routes.post("/api/v1/exceptions", OPERATORS)
    def add_exception(caller: Caller, asked: triage.ExceptionRequest) -> triage.ExceptionRecord:
        added = exceptions.grant(services.home, caller, asked, investigation.redactor)
        terms = f"{added.scope}, until {rfc3339(added.expires_ns)}: {added.reason}"
        daemon.audit(caller, "create exception", added.id, terms)
        return added

    @routes.delete("/api/v1/exceptions/{id}", OPERATORS)
    def revoke_exception(caller: Caller, id: str) -> triage.ExceptionRecord:
        """It covers no more findings. Those that it has covered stay suppressed."""
        revoked = exceptions.revoke(services.home, services.synced().store, caller, id)
        daemon.audit(caller, "revoke exception", revoked.id, revoked.scope)
        return revoked
