"""Puts the routes together, behind one gate."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Final

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect

import sandtrail
from sandtrail.home.config import Config
from sandtrail.model.api import DaemonInfo
from sandtrail.model.errors import (
    AccessError,
    BusyError,
    NotFoundError,
    SandtrailError,
    TokenError,
    UnreachableError,
)
from sandtrail_collector.api.access import OPEN_PATHS, Caller, Gate
from sandtrail_collector.api.evidence import evidence_routes
from sandtrail_collector.api.findings import finding_routes
from sandtrail_collector.api.fleet import fleet_routes
from sandtrail_collector.api.metrics import metric_routes
from sandtrail_collector.api.operating import operating_routes
from sandtrail_collector.api.otlp import otlp_routes
from sandtrail_collector.api.reading import reading_routes
from sandtrail_collector.api.reference import reference_routes
from sandtrail_collector.api.running import running_routes
from sandtrail_collector.api.schemas import completed, described
from sandtrail_collector.api.snapshots import snapshot_routes
from sandtrail_collector.api.upkeep import upkeep_routes
from sandtrail_collector.api.views import view_routes
from sandtrail_collector.api.wire import as_error, as_json
from sandtrail_collector.hub.hub import Hub
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.ingest.span_inbox import SpanInbox
from sandtrail_collector.investigation.investigator import Investigation
from sandtrail_collector.sandboxes.launcher import Launcher
from sandtrail_collector.services import Services
from sandtrail_collector.sinks.senders import Senders
from sandtrail_collector.store.clickhouse import DatabaseError
from sandtrail_collector.store.tokens import Tokens
from sandtrail_collector.store.visibility import seeing_as

_STATUS: Final = {
    TokenError: 401,
    AccessError: 403,
    NotFoundError: 404,
    BusyError: 429,
    DatabaseError: 503,
    UnreachableError: 503,
}


@dataclass
class Daemon:
    services: Services
    inbox: SpanInbox
    investigation: Investigation
    tokens: Tokens
    launcher: Launcher
    hub: Hub
    senders: Senders
    config: Config
    describe: Callable[[], DaemonInfo]
    shut_down: Callable[[], None]


def build_app(daemon: Daemon) -> FastAPI:
    services, investigation, audit = daemon.services, daemon.investigation, Audit(daemon.inbox)
    gate = Gate(daemon.tokens, services.home.owner.name, daemon.config)
    app = FastAPI(title="Sandtrail", version=sandtrail.__version__, docs_url=None, redoc_url=None)
    app.include_router(otlp_routes(daemon.inbox))
    app.include_router(running_routes(daemon.launcher, audit))  # before /sandboxes/{ref}/{verb}
    app.include_router(metric_routes(services, daemon.inbox, daemon.senders, daemon.hub))
    app.include_router(reference_routes(lambda: app.openapi()))
    for routes in (
        snapshot_routes(services.home, daemon.launcher, audit),
        reading_routes(services, investigation, audit),
        upkeep_routes(services, audit),
        finding_routes(investigation, audit),
        operating_routes(services, daemon.tokens, daemon.hub, audit),
        fleet_routes(daemon.hub),
        evidence_routes(services),
        view_routes(services, investigation, daemon.describe),
    ):
        app.include_router(routes, prefix="/api/v1")

    @app.exception_handler(SandtrailError)
    def explain(_: Request, error: SandtrailError) -> Response:
        return as_error(_STATUS.get(type(error), 400), str(error))

    @app.exception_handler(RequestValidationError)
    def explain_parameters(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return as_error(400, f"{first['loc'][-1]}: {first['msg']}")

    @app.exception_handler(ClientDisconnect)
    def give_up(*_: object) -> Response:
        return as_error(400, "the request broke off")

    @app.middleware("http")
    async def authorise(
        request: Request, serve: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if OPEN_PATHS.fullmatch(request.scope["path"]):
            return await serve(request)
        try:
            request.state.caller = caller = gate.admit(request)
        except SandtrailError as error:
            return explain(request, error)
        services.last_used = time.monotonic()
        with seeing_as(caller.name if caller.role == "user" else None):
            return await serve(request)

    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/api/v1/daemon", **described(DaemonInfo))
    async def describe() -> Response:
        return as_json(daemon.describe())

    @app.post("/api/v1/daemon/stop", **described(None))
    def stop(caller: Caller) -> None:
        try:
            audit.note(caller, "stop daemon", "")
        finally:
            daemon.shut_down()

    describe_routes = app.openapi
    app.openapi = lambda: completed(describe_routes())  # type: ignore[method-assign]
    return app
