"""The dashboard's routes."""

from typing import Annotated, Literal

from fastapi import Query

from sandtrail import Event
from sandtrail.model import views
from sandtrail.model.api import Identity
from sandtrail_collector.api.access import READERS, USERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.investigation import listings, row_details
from sandtrail_collector.investigation.hosts import hosts
from sandtrail_collector.investigation.overview import overview
from sandtrail_collector.investigation.timeline import timeline
from sandtrail_collector.investigation.timeline_rows import TimelineEntry, TimelineRows
from sandtrail_collector.query.event_filter import expand_kinds
from sandtrail_collector.services import Database

_Offset = Annotated[int, Query(ge=0, le=10**12)]
_Text = Annotated[str, Query(max_length=4096)]


def add_view_routes(routes: Routes, daemon: Daemon) -> None:
    def database() -> Database:
        synced = daemon.services.synced()
        daemon.investigation.review_soon()
        return synced

    def rows_of(ref: str) -> TimelineRows:
        scope = daemon.services.resolve(ref)[1]
        return TimelineRows(database(), scope)

    def row_of(ref: str, call: str) -> tuple[TimelineRows, TimelineEntry]:
        rows = rows_of(ref)
        return rows, rows.find(call)

    def read_row(
        caller: Identity, what: str, ref: str, call: str
    ) -> tuple[TimelineRows, TimelineEntry]:
        rows, entry = row_of(ref, call)
        which = f"call {entry.row.number or entry.row.id}"
        daemon.reads.note(caller, what, rows.scope.lasting_ref, which)
        return rows, entry

    @routes.get("/api/v1/views/overview", USERS + READERS)
    def show_overview(
        seconds: Annotated[int, Query(ge=1, le=366 * 86400)] = 900, text: _Text = ""
    ) -> views.Overview:
        return overview(daemon.services.home, database(), daemon.describe(), seconds, text)

    @routes.get("/api/v1/views/sandboxes", USERS + READERS)
    def list_sandboxes(text: _Text = "", offset: _Offset = 0) -> views.Page[views.SandboxRow]:
        return listings.sandbox_page(database(), text, offset)

    @routes.get("/api/v1/views/finding", USERS + READERS)
    def show_finding(id: str) -> views.FindingContext:
        return listings.finding_context(database(), id)

    @routes.get("/api/v1/views/timeline", USERS + READERS)
    def show_timeline(
        ref: str,
        call: str | None = None,
        offset: _Offset | None = None,
        only: Literal["wrote", "failed", "network"] | None = None,
    ) -> views.Timeline:
        return timeline(rows_of(ref), call, offset, only)

    @routes.get("/api/v1/views/summary", USERS + READERS)
    def show_summary(caller: Caller, ref: str, call: str) -> views.RowSummary:
        return row_details.summary(*read_row(caller, "output", ref, call))

    @routes.get("/api/v1/views/files", USERS + READERS)
    def list_files(
        ref: str, call: str, text: _Text = "", offset: _Offset = 0
    ) -> views.Page[views.FileRow]:
        return row_details.files(*row_of(ref, call), text, offset)

    @routes.get("/api/v1/views/hosts", USERS + READERS)
    def list_hosts(ref: str, call: str, offset: _Offset = 0) -> views.Page[views.HostRow]:
        rows, entry = row_of(ref, call)
        return hosts(rows.store, *rows.condition([entry]), offset)

    @routes.get("/api/v1/views/events", USERS + READERS)
    def list_events(
        ref: str, call: str, kind: str = "", text: _Text = "", offset: _Offset = 0
    ) -> views.Page[Event]:
        kinds = expand_kinds([kind] if kind else [])
        return row_details.events(*row_of(ref, call), kinds, text, offset)

    @routes.get("/api/v1/views/diff", USERS + READERS)
    def show_diff(
        caller: Caller, ref: str, call: str, text: _Text = "", offset: _Offset = 0
    ) -> views.Diff:
        return row_details.diff(
            *read_row(caller, "diff", ref, call), daemon.investigation, text, offset
        )
