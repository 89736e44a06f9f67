"""The dashboard's routes."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import Query

from sandtrail import Event, Finding
from sandtrail.model.api import DaemonInfo
from sandtrail.model.views import (
    Diff,
    FileRow,
    FindingContext,
    HostRow,
    Overview,
    Page,
    RowSummary,
    SandboxRow,
    Timeline,
)
from sandtrail_collector.api.access import READERS, USERS
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.investigation import listings, row_details
from sandtrail_collector.investigation.hosts import hosts
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.investigation.overview import overview
from sandtrail_collector.investigation.timeline import timeline
from sandtrail_collector.investigation.timeline_rows import TimelineEntry, TimelineRows
from sandtrail_collector.query.event_filter import expand_kinds
from sandtrail_collector.services import Database, Services

_Offset = Annotated[int, Query(ge=0, le=10**12)]
_Text = Annotated[str, Query(max_length=4096)]


def view_routes(
    services: Services, investigation: Investigation, describe: Callable[[], DaemonInfo]
) -> Routes:
    routes = Routes("/api/v1/views")

    def database() -> Database:
        synced = services.synced()
        investigation.review_soon()
        return synced

    def rows_of(ref: str) -> TimelineRows:
        scope = services.resolve(ref)[1]
        return TimelineRows(database(), scope)

    def row_of(ref: str, call: str) -> tuple[TimelineRows, TimelineEntry]:
        rows = rows_of(ref)
        return rows, rows.find(call)

    @routes.get("/overview", USERS + READERS)
    def show_overview(
        seconds: Annotated[int, Query(ge=1, le=366 * 86400)] = 900, text: _Text = ""
    ) -> Overview:
        return overview(services.home, database(), describe(), seconds, text)

    @routes.get("/sandboxes", USERS + READERS)
    def list_sandboxes(text: _Text = "", offset: _Offset = 0) -> Page[SandboxRow]:
        return listings.sandbox_page(database().store, text, offset)

    @routes.get("/findings", USERS + READERS)
    def list_findings(
        status: Literal["open", "acknowledged", "suppressed", "all"] = "open",
        severity: Literal["info", "low", "medium", "high", "critical"] = "info",
        text: _Text = "",
        offset: _Offset = 0,
    ) -> Page[Finding]:
        return listings.finding_page(database().store, status, severity, text, offset)

    @routes.get("/finding", USERS + READERS)
    def show_finding(id: str) -> FindingContext:
        return listings.finding_context(database(), id)

    @routes.get("/timeline", USERS + READERS)
    def show_timeline(ref: str, call: str | None = None, offset: _Offset | None = None) -> Timeline:
        return timeline(rows_of(ref), call, offset)

    @routes.get("/summary", USERS + READERS)
    def show_summary(ref: str, call: str) -> RowSummary:
        return row_details.summary(*row_of(ref, call))

    @routes.get("/files", USERS + READERS)
    def list_files(ref: str, call: str, text: _Text = "", offset: _Offset = 0) -> Page[FileRow]:
        return row_details.files(*row_of(ref, call), text, offset)

    @routes.get("/hosts", USERS + READERS)
    def list_hosts(ref: str, call: str, offset: _Offset = 0) -> Page[HostRow]:
        rows, entry = row_of(ref, call)
        return hosts(rows.store, *rows.condition([entry]), offset)

    @routes.get("/events", USERS + READERS)
    def list_events(
        ref: str, call: str, kind: str = "", text: _Text = "", offset: _Offset = 0
    ) -> Page[Event]:
        kinds = expand_kinds([kind] if kind else [])
        return row_details.events(*row_of(ref, call), kinds, text, offset)

    @routes.get("/diff", USERS + READERS)
    def show_diff(ref: str, call: str) -> Diff:
        return row_details.diff(*row_of(ref, call), investigation)

    return routes
