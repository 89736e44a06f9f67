"""Routes that read records."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from sandtrail import Account, SpanRecord, Verdict
from sandtrail.home.links import record_link
from sandtrail.model import api
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import Event
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.schemas import BYTES, described
from sandtrail_collector.api.wire import JSON_LINES, as_json, json_body
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.investigation import downloads
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.query.event_filter import EventFilter, expand_kinds
from sandtrail_collector.query.search import search
from sandtrail_collector.query.user_sql import run_user_sql
from sandtrail_collector.services import Services
from sandtrail_collector.store.visibility import restricted_user


def reading_routes(services: Services, investigation: Investigation, audit: Audit) -> APIRouter:
    routes = APIRouter()

    @routes.get("/sandboxes", **described(api.Listing))
    def sandboxes(limit: Annotated[int, Query(ge=1, le=1_000_000)] = 1000) -> Response:
        """The newest sandboxes first, each with its first call."""
        database = services.synced()
        found = database.queries.sandboxes(limit)
        calls = database.queries.first_calls([sandbox.id for sandbox in found])
        unreadable = {} if restricted_user() else database.ingester.unreadable
        return as_json(api.Listing(found, calls, unreadable))

    @routes.get("/account", **described(Account))
    def account(ref: str) -> Response:
        investigation.reviewed()
        queries, scope = services.resolve(ref)
        found = queries.account(scope)
        found.url = record_link(services.dashboard_url(), scope.lasting_ref)
        return as_json(found)

    @routes.get("/spans", **described(list[SpanRecord]))
    def spans(ref: str) -> Response:
        queries, scope = services.resolve(ref)
        return as_json(queries.spans(scope))

    @routes.get("/touched", **described(Verdict))
    def touched(ref: str, subject: str) -> Response:
        queries, scope = services.resolve(ref)
        return as_json(queries.touched(scope, subject))

    @routes.get("/events", **described(JSON_LINES))
    def events(
        ref: str,
        kind: Annotated[list[str] | None, Query()] = None,
        path: str | None = None,
        after: Annotated[list[str] | None, Query(description="SANDBOX_ID:SEQ")] = None,
    ) -> Response:
        """One event a line. The last line is no event: it says how far the answer goes."""
        wanted = EventFilter(expand_kinds(kind or []), path, _positions(after or []))
        queries, scope = services.resolve(ref)
        end = api.EventsEnd(scope.sandboxes, scope.trace_id)
        return StreamingResponse(_lines(queries.events(scope, wanted), end), media_type=JSON_LINES)

    @routes.get("/diff", **described("text/x-patch"))
    def diff(ref: str, call: str | None = None) -> Response:
        return Response(investigation.patch(ref, call), media_type="text/x-patch")

    @routes.get("/export", **described(BYTES))
    def export(ref: str, format: Literal["bundle", "html"], caller: Caller) -> Response:
        investigation.reviewed()
        queries, scope = services.resolve(ref)
        if format == "html":
            chunks, size = downloads.report_of(queries, scope)
        else:
            chunks, size = downloads.bundle_of(services.home, queries, scope)
        audit.note(caller, "export", scope.lasting_ref, format)
        headers = {"Content-Length": str(size)}  # so that one cut short cannot pass for whole
        return StreamingResponse(chunks, 200, headers, "application/octet-stream")

    @routes.post("/search", **described(api.SearchAnswer, api.Search))
    def find(asked: Annotated[api.Search, json_body(api.Search)]) -> Response:
        database = services.synced()
        answer = search(database.store, asked)
        answer.unsure += database.queries.cut_off()
        return as_json(answer)

    @routes.post("/sql", **described(JSON_LINES, api.Sql))
    def sql(asked: Annotated[api.Sql, json_body(api.Sql)]) -> Response:
        """JSON arrays, one a line: the columns' names, then the rows."""
        return Response(run_user_sql(services.synced().store, asked.query), media_type=JSON_LINES)

    return routes


def _positions(after: list[str]) -> dict[str, int]:
    pairs = [text.partition(":") for text in after]
    if not all(seq.isdecimal() and len(seq) < 19 for _, _, seq in pairs):
        raise SandtrailError("`after` takes SANDBOX_ID:SEQ")
    return {sandbox_id: int(seq) for sandbox_id, _, seq in pairs}


def _lines(events: Iterable[Event], end: api.EventsEnd) -> Iterator[bytes]:
    encoder, events = msgspec.json.Encoder(), iter(events)
    while batch := list(itertools.islice(events, 5000)):
        yield encoder.encode_lines(batch)
    yield encoder.encode_lines([end])
