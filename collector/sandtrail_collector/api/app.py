"""Puts the routes together, behind one check of who is asking."""

import contextlib
import time

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

import sandtrail
from sandtrail.model import errors
from sandtrail_collector.api.access import OPEN_PATHS, Authenticator
from sandtrail_collector.api.admission import counted, while_allowed
from sandtrail_collector.api.approvals import add_approval_routes
from sandtrail_collector.api.evidence import add_evidence_routes
from sandtrail_collector.api.files import add_file_routes
from sandtrail_collector.api.findings import add_finding_routes
from sandtrail_collector.api.fleet import add_fleet_routes
from sandtrail_collector.api.maintenance import add_maintenance_routes
from sandtrail_collector.api.metrics import add_metric_routes
from sandtrail_collector.api.operating import add_operating_routes
from sandtrail_collector.api.otlp import add_otlp_routes
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.processes import add_process_routes
from sandtrail_collector.api.reading import add_reading_routes
from sandtrail_collector.api.reference import add_reference_routes
from sandtrail_collector.api.reports import add_report_routes
from sandtrail_collector.api.routing import Routes, as_error, completed, explained
from sandtrail_collector.api.running import add_running_routes
from sandtrail_collector.api.shares import caller_name
from sandtrail_collector.api.snapshots import add_snapshot_routes
from sandtrail_collector.api.triage import add_triage_routes
from sandtrail_collector.api.tunnels import add_tunnel_routes
from sandtrail_collector.api.views import add_view_routes
from sandtrail_collector.store.visibility import seeing_as


def build_app(daemon: Daemon) -> FastAPI:
    authenticator = Authenticator(daemon.tokens, daemon.services.home.owner.name, daemon.config)
    app = FastAPI(title="Sandtrail", version=sandtrail.__version__, docs_url=None, redoc_url=None)
    add_reference_routes(app)
    routes = Routes()
    add_otlp_routes(routes, daemon)
    add_running_routes(routes, daemon)
    add_process_routes(routes, daemon)
    add_file_routes(routes, daemon)
    add_snapshot_routes(routes, daemon)
    add_report_routes(routes, daemon)
    add_reading_routes(routes, daemon)
    add_maintenance_routes(routes, daemon)
    add_finding_routes(routes, daemon)
    add_triage_routes(routes, daemon)
    add_approval_routes(routes, daemon)
    add_operating_routes(routes, daemon)
    add_fleet_routes(routes, daemon)
    add_evidence_routes(routes, daemon)
    add_view_routes(routes, daemon)
    add_metric_routes(routes, daemon)
    app.include_router(routes.router)
    add_tunnel_routes(app, daemon)

    @app.exception_handler(errors.SandtrailError)
    def explain(_: Request, error: errors.SandtrailError) -> Response:
        return explained(error)

    @app.exception_handler(RequestValidationError)
    def explain_parameters(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return as_error(400, f"{first['loc'][-1]}: {first['msg']}")

    @app.exception_handler(ClientDisconnect)
    def give_up(*_: object) -> Response:
        return as_error(400, "the request broke off")

    def authenticating(inner: ASGIApp) -> ASGIApp:
        """Plain ASGI, which passes a stream on as it is, and also when it breaks off."""

        async def serve(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "http" and OPEN_PATHS.fullmatch(scope["path"]):
                return await inner(scope, receive, send)
            request, app = HTTPConnection(scope), inner
            with contextlib.ExitStack() as stack:
                try:
                    request.state.caller = caller = authenticator.identify(request)
                    stack.enter_context(counted(caller))
                except errors.SandtrailError as error:
                    return await explained(error)(scope, receive, send)
                if "authorization" in request.headers:
                    app = while_allowed(inner, lambda: authenticator.identify(request), explained)
                daemon.services.last_used = time.monotonic()
                caller_name.set(caller.name)
                with seeing_as(caller.name if caller.role == "user" else None):
                    return await app(scope, receive, send)

        return serve

    app.add_middleware(authenticating)

    @app.get("/healthz", openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    describe_routes = app.openapi
    app.openapi = lambda: completed(describe_routes())  # type: ignore[method-assign]
    return app
