"""The dashboard's routes."""

from collections.abc import Callable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from sandtrail import Event, Finding
from sandtrail.model.api import DaemonInfo
from sandtrail.model.views import (
    Diff,
    FileRow,
    FindingContext,
    HostRow,
    LaneSummary,
    Overview,
    Page,
    SandboxRow,
    Timeline,
)
from sandtrail_collector.api.schemas import described
from sandtrail_collector.api.wire import as_json
from sandtrail_collector.investigation import listings, row_details
from sandtrail_collector.investigation.hosts import hosts
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.investigation.overview import overview
from sandtrail_collector.investigation.timeline import timeline
from sandtrail_collector.investigation.timeline_rows import Filled, Lanes
from sandtrail_collector.query.event_filter import expand_kinds
from sandtrail_collector.services import Database, Services

_Offset = Annotated[int, Query(ge=0, le=10**12)]
_Text = Annotated[str, Query(max_length=4096)]


def view_routes(
    services: Services, investigation: Investigation, describe: Callable[[], DaemonInfo]
) -> APIRouter:
    routes = APIRouter(prefix="/views")

    def database() -> Database:
        synced = services.synced()
        investigation.review_soon()
        return synced

    def lanes_of(ref: str) -> Lanes:
        scope = services.resolve(ref)[1]
        return Lanes(database(), scope)

    def lane_of(ref: str, call: str) -> tuple[Lanes, Filled]:
        lanes = lanes_of(ref)
        return lanes, lanes.find(call)

    @routes.get("/overview", **described(Overview))
    def show_overview(
        seconds: Annotated[int, Query(ge=1, le=366 * 86400)] = 900, text: _Text = ""
    ) -> Response:
        return as_json(overview(services.home, database(), describe(), seconds, text))

    @routes.get("/sandboxes", **described(Page[SandboxRow]))
    def list_sandboxes(text: _Text = "", offset: _Offset = 0) -> Response:
        return as_json(listings.sandbox_page(database().store, text, offset))

    @routes.get("/findings", **described(Page[Finding]))
    def list_findings(
        status: Literal["open", "acknowledged", "suppressed", "all"] = "open",
        severity: Literal["info", "low", "medium", "high", "critical"] = "info",
        text: _Text = "",
        offset: _Offset = 0,
    ) -> Response:
        return as_json(listings.finding_page(database().store, status, severity, text, offset))

    @routes.get("/finding", **described(FindingContext))
    def show_finding(id: str) -> Response:
        return as_json(listings.finding_context(database(), id))

    @routes.get("/timeline", **described(Timeline))
    def show_timeline(ref: str, call: str | None = None, offset: _Offset | None = None) -> Response:
        return as_json(timeline(lanes_of(ref), call, offset))

    @routes.get("/summary", **described(LaneSummary))
    def show_summary(ref: str, call: str) -> Response:
        return as_json(row_details.summary(*lane_of(ref, call)))

    @routes.get("/files", **described(Page[FileRow]))
    def list_files(ref: str, call: str, text: _Text = "", offset: _Offset = 0) -> Response:
        return as_json(row_details.files(*lane_of(ref, call), text, offset))

    @routes.get("/hosts", **described(Page[HostRow]))
    def list_hosts(ref: str, call: str, offset: _Offset = 0) -> Response:
        lanes, filled = lane_of(ref, call)
        return as_json(hosts(lanes.store, *lanes.condition([filled]), offset))

    @routes.get("/events", **described(Page[Event]))
    def list_events(
        ref: str, call: str, kind: str = "", text: _Text = "", offset: _Offset = 0
    ) -> Response:
        kinds = expand_kinds([kind] if kind else [])
        return as_json(row_details.events(*lane_of(ref, call), kinds, text, offset))

    @routes.get("/diff", **described(Diff))
    def show_diff(ref: str, call: str) -> Response:
        return as_json(row_details.diff(*lane_of(ref, call), investigation))

    return routes
