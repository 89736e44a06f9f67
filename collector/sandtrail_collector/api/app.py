"""Puts the routes together, behind one check of who is asking."""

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
from sandtrail_collector.api.access import (
    ADMINISTRATORS,
    OPEN_PATHS,
    READERS,
    USERS,
    Authenticator,
    Caller,
)
from sandtrail_collector.api.evidence import evidence_routes
from sandtrail_collector.api.findings import finding_routes
from sandtrail_collector.api.fleet import fleet_routes
from sandtrail_collector.api.maintenance import maintenance_routes
from sandtrail_collector.api.metrics import metric_routes
from sandtrail_collector.api.operating import operating_routes
from sandtrail_collector.api.otlp import otlp_routes
from sandtrail_collector.api.reading import reading_routes
from sandtrail_collector.api.reference import reference_routes
from sandtrail_collector.api.routing import Routes, as_error, completed
from sandtrail_collector.api.running import running_routes
from sandtrail_collector.api.snapshots import snapshot_routes
from sandtrail_collector.api.views import view_routes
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
    """The parts that the routes work with."""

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
    authenticator = Authenticator(daemon.tokens, services.home.owner.name, daemon.config)
    app = FastAPI(title="Sandtrail", version=sandtrail.__version__, docs_url=None, redoc_url=None)
    app.include_router(reference_routes(lambda: app.openapi()))
    for routes in (
        otlp_routes(daemon.inbox),
        running_routes(daemon.launcher, audit),
        snapshot_routes(services.home, daemon.launcher, audit),
        reading_routes(services, investigation, audit),
        maintenance_routes(services, audit),
        finding_routes(investigation, audit),
        operating_routes(services, daemon.tokens, daemon.hub, audit),
        fleet_routes(daemon.hub),
        evidence_routes(services),
        view_routes(services, investigation, daemon.describe),
        metric_routes(services, daemon.inbox, daemon.senders, daemon.hub),
        _daemon_routes(daemon, audit),
    ):
        app.include_router(routes.router)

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
    async def authenticate(
        request: Request, serve: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        if OPEN_PATHS.fullmatch(request.scope["path"]):
            return await serve(request)
        try:
            request.state.caller = caller = authenticator.identify(request)
        except SandtrailError as error:
            return explain(request, error)
        services.last_used = time.monotonic()
        with seeing_as(caller.name if caller.role == "user" else None):
            return await serve(request)

    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    describe_routes = app.openapi
    app.openapi = lambda: completed(describe_routes())  # type: ignore[method-assign]
    return app


def _daemon_routes(daemon: Daemon, audit: Audit) -> Routes:
    routes = Routes()

    @routes.get("/daemon", USERS + READERS)
    async def describe() -> DaemonInfo:
        return daemon.describe()

    @routes.post("/daemon/stop", ADMINISTRATORS)
    def stop(caller: Caller) -> None:
        try:
            audit.note(caller, "stop daemon", "")
        finally:
            daemon.shut_down()

    return routes
