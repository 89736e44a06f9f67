"""The HTTP API. Each answer includes all that was journaled before the request came."""

import asyncio
import hmac
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Body, FastAPI, Query, Request, Response
from fastapi.responses import StreamingResponse

import sandtrail
from sandtrail import api_types
from sandtrail.errors import NotFoundError, SandtrailError
from sandtrail.events import ALL_KINDS, Event
from sandtrail.spans import otlp
from sandtrail_collector.investigation import Investigation
from sandtrail_collector.queries import EventFilter, Queries, Scope
from sandtrail_collector.search import search
from sandtrail_collector.services import DatabaseError, Services
from sandtrail_collector.span_inbox import MAX_BODY_BYTES, SpanInbox
from sandtrail_collector.user_sql import run_user_sql

T = TypeVar("T")
_OTLP_REQUESTS_AT_ONCE = 16
_JSON_LINES = "application/x-ndjson"


def build_app(
    services: Services,
    inbox: SpanInbox,
    investigation: Investigation,
    *,
    token: str | None,
    describe: Callable[[], api_types.DaemonInfo],
    shut_down: Callable[[], None],
) -> FastAPI:
    app = FastAPI(title="Sandtrail", version=sandtrail.__version__, docs_url=None, redoc_url=None)
    app.include_router(_otlp_routes(inbox))
    app.include_router(_reading_routes(services, investigation), prefix="/api/v1")
    app.include_router(_finding_routes(services, investigation), prefix="/api/v1")

    @app.middleware("http")
    async def authorise(
        request: Request, serve: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if request.url.path == "/healthz":
            return await serve(request)
        # Whoever can reach the Unix socket can read the home itself.
        if request.client is not None and not _carries(request, token):
            return _error(401, "this daemon needs its token; set SANDTRAIL_TOKEN")
        services.last_used = time.monotonic()
        return await serve(request)

    @app.exception_handler(SandtrailError)
    def explain(_: Request, error: SandtrailError) -> Response:
        status = {NotFoundError: 404, DatabaseError: 503}.get(type(error), 400)
        return _error(status, str(error))

    @app.get("/healthz")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/api/v1/daemon")
    async def daemon() -> Response:
        return _json(describe())

    @app.post("/api/v1/daemon/stop", status_code=202)
    async def stop() -> None:
        shut_down()

    return app


def _otlp_routes(inbox: SpanInbox) -> APIRouter:
    routes = APIRouter()
    slots = asyncio.Semaphore(_OTLP_REQUESTS_AT_ONCE)

    async def receive(request: Request, content_type: str) -> otlp.Answer:
        if slots.locked():
            raise otlp.OtlpError(429, "too many requests at once; try again")
        async with slots:
            body = bytearray()
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BODY_BYTES:
                    raise otlp.too_large(MAX_BODY_BYTES)
            encoding = request.headers.get("content-encoding", "")
            return await asyncio.to_thread(inbox.receive, bytes(body), content_type, encoding)

    @routes.post("/v1/traces")
    async def traces(request: Request) -> Response:
        """OTLP/HTTP, as protobuf or JSON."""
        content_type = request.headers.get("content-type", "")
        try:
            answer = await receive(request, content_type)
        except otlp.OtlpError as error:
            answer = otlp.refused(error, content_type)
        headers = {"Retry-After": "1"} if answer.status in (429, 503) else None
        return Response(answer.body, answer.status, headers, answer.content_type)

    return routes


def _finding_routes(services: Services, investigation: Investigation) -> APIRouter:
    routes = APIRouter()

    @routes.get("/findings")
    def findings(ref: str | None = None) -> Response:
        queries = investigation.reviewed()
        return _json(queries.findings(queries.resolve(ref) if ref else None))

    @routes.post("/triage")
    def triage(
        id: Annotated[str, Body(min_length=1)],
        status: Annotated[str, Body()],
        reason: Annotated[str | None, Body()] = None,
    ) -> Response:
        return _json(investigation.triage(id, status, reason))

    @routes.post("/scan")
    def scan(body: Annotated[dict[str, Any], Body()]) -> Response:
        asked = _converted(body, api_types.Scan)
        return _json(investigation.scan(asked.ref, asked.rules))

    @routes.post("/search")
    def find(body: Annotated[dict[str, Any], Body()]) -> Response:
        return _json(search(services.synced().store, _converted(body, api_types.Search)))

    @routes.get("/diff")
    def diff(ref: str, call: str | None = None) -> Response:
        return Response(investigation.patch(ref, call), media_type="text/x-patch")

    return routes


def _converted(body: dict[str, Any], struct: type[T]) -> T:
    try:
        return msgspec.convert(body, struct)
    except msgspec.ValidationError as error:
        raise SandtrailError(f"the request is malformed: {error}") from error


def _reading_routes(services: Services, investigation: Investigation) -> APIRouter:
    routes = APIRouter()

    def resolve(ref: str) -> tuple[Queries, Scope]:
        database = services.synced()
        if reason := database.ingester.unreadable.get(ref):
            raise SandtrailError(reason)
        return database.queries, database.queries.resolve(ref)

    @routes.get("/sandboxes")
    def sandboxes(limit: Annotated[int, Query(ge=1, le=1_000_000)] = 1000) -> Response:
        """The newest sandboxes first, each with its first call."""
        database = services.synced()
        found = database.queries.sandboxes(limit)
        calls = database.queries.first_calls([sandbox.id for sandbox in found])
        return _json(api_types.Listing(found, calls, database.ingester.unreadable))

    @routes.get("/account")
    def account(ref: str) -> Response:
        investigation.reviewed()
        queries, scope = resolve(ref)
        return _json(queries.account(scope))

    @routes.get("/spans")
    def spans(ref: str) -> Response:
        queries, scope = resolve(ref)
        return _json(queries.spans(scope))

    @routes.get("/touched")
    def touched(ref: str, subject: str) -> Response:
        queries, scope = resolve(ref)
        return _json(queries.touched(scope, subject))

    @routes.get("/events")
    def events(
        ref: str,
        kind: Annotated[list[str] | None, Query()] = None,
        path: str | None = None,
        after: Annotated[list[str] | None, Query(description="SANDBOX_ID:SEQ")] = None,
    ) -> Response:
        """One event a line. The last line is no event: it says how far the answer goes."""
        wanted = EventFilter(_expand_kinds(kind or []), path, _positions(after or []))
        queries, scope = resolve(ref)
        end = api_types.EventsEnd(scope.sandboxes, scope.trace_id)
        return StreamingResponse(_lines(queries.events(scope, wanted), end), media_type=_JSON_LINES)

    @routes.post("/sql")
    def sql(query: Annotated[str, Body(embed=True)]) -> Response:
        """JSON arrays, one a line: the columns' names, then the rows."""
        return Response(run_user_sql(services.synced().store, query), media_type=_JSON_LINES)

    return routes


def _carries(request: Request, token: str | None) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if not token or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(given.strip().encode("latin-1"), token.encode())


def _expand_kinds(asked: list[str]) -> list[str]:
    """`file` and `file.*` mean every file event."""
    kinds = []
    for name in (name.strip().lower() for names in asked for name in names.split(",")):
        family = name.removesuffix(".*") + "."
        if not (found := [kind for kind in ALL_KINDS if kind == name or kind.startswith(family)]):
            raise SandtrailError(f"no event has the kind {name!r}; choose {', '.join(ALL_KINDS)}")
        kinds += found
    return kinds


def _positions(after: list[str]) -> dict[str, int]:
    pairs = [text.partition(":") for text in after]
    if not all(seq.isdecimal() and len(seq) < 19 for _, _, seq in pairs):
        raise SandtrailError("`after` takes SANDBOX_ID:SEQ")
    return {sandbox_id: int(seq) for sandbox_id, _, seq in pairs}


def _lines(events: Iterable[Event], end: api_types.EventsEnd) -> Iterator[bytes]:
    encoder, events = msgspec.json.Encoder(), iter(events)
    while batch := list(itertools.islice(events, 5000)):
        yield encoder.encode_lines(batch)
    yield encoder.encode_lines([end])


def _json(value: Any) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


def _error(status: int, message: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return Response(msgspec.json.encode({"detail": message}), status, headers, "application/json")
