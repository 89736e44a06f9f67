"""Sends each request to the API, to a sandbox's services, or to one of its ports."""

import asyncio
import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Final

import uvicorn
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from sandtrail.home.listening import Address
from sandtrail.model.api import Identity
from sandtrail.model.errors import TokenError
from sandtrail.model.events import INTAKE_PORT, PROXY_PORT
from sandtrail_collector.api.admission import counted, while_allowed
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.e2b import hosts, transfers, wire
from sandtrail_collector.e2b.calls import Call
from sandtrail_collector.e2b.cells import Interpreter
from sandtrail_collector.e2b.commands import process_methods
from sandtrail_collector.e2b.connect import Handler
from sandtrail_collector.e2b.control_routes import ControlRoutes
from sandtrail_collector.e2b.files import file_methods
from sandtrail_collector.e2b.hosts import ENVD_PORT, INTERPRETER_PORT, Target
from sandtrail_collector.e2b.keys import Keys
from sandtrail_collector.e2b.registry import Entry, Registry
from sandtrail_collector.e2b.sandboxes import Sandboxes, not_found
from sandtrail_collector.e2b.watching import Watchers
from sandtrail_collector.sandboxes import ports
from sandtrail_collector.sandboxes.servers import server_for

_ACCESS_TOKEN: Final = "x-access-token"
_TRAFFIC_TOKEN: Final = "e2b-traffic-access-token"
_OUR_HEADERS: Final = (_TRAFFIC_TOKEN.encode(), b"e2b-sandbox-id", b"e2b-sandbox-port")
_KEEP_ALIVE_SECONDS: Final = 330  # longer than the SDKs keep a connection, which they do not retry
_SPARE_THREADS: Final = 16
_VISITOR: Final = Identity("a visitor of a public port", "administrator")


@contextlib.contextmanager
def e2b_server(daemon: Daemon, address: Address) -> Iterator[uvicorn.Server]:
    with contextlib.closing(Registry(daemon.services.home)) as registry:
        yield server_for(
            E2bApp(daemon, registry),
            lifespan="on",
            timeout_graceful_shutdown=1,  # a command's stream would not end in any case
            ssl_certfile=address.certificate,
            ssl_keyfile=address.key,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )


class E2bApp:
    """The ASGI application of `serve --e2b-port`."""

    def __init__(self, daemon: Daemon, registry: Registry) -> None:
        self._daemon, self._entries = daemon, registry.entries
        self._keys, self._sandboxes = Keys(daemon), Sandboxes(daemon, registry)
        of_files = file_methods() | Watchers().methods()
        envd = [
            ("GET", "/health", _health),
            ("GET", "/files", transfers.download),
            ("POST", "/files", transfers.upload),
            *(("POST", f"/process.Process/{name}", m) for name, m in process_methods().items()),
            *(("POST", f"/filesystem.Filesystem/{name}", m) for name, m in of_files.items()),
        ]
        self._api = _router(ControlRoutes(daemon, self._sandboxes, self._keys).routes())
        self._services = {
            ENVD_PORT: self._service(envd),
            INTERPRETER_PORT: self._service(Interpreter(registry).routes()),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
            return
        try:
            await (await self._route(HTTPConnection(scope)))(scope, receive, send)
        except wire.FAILURES as error:
            await wire.as_error(error)(scope, receive, send)
        except ClientDisconnect:
            await Response(status_code=400)(scope, receive, send)
        except asyncio.CancelledError:
            pass  # the daemon is stopping, and this is the top of the request's task

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        # A start holds its thread for long, and must not keep other requests waiting for one.
        threads = ThreadPoolExecutor(self._daemon.config.max_sandboxes + _SPARE_THREADS)
        asyncio.get_running_loop().set_default_executor(threads)
        clock = asyncio.create_task(self._sandboxes.keep_time())
        await send({"type": "lifespan.startup.complete"})
        await receive()
        clock.cancel()
        await send({"type": "lifespan.shutdown.complete"})

    async def _route(self, request: HTTPConnection) -> ASGIApp:
        target = hosts.target_of(request.headers)
        if target and target.port not in self._services:
            return await self._to_a_port(request, target)
        if request.scope["type"] != "http":
            raise wire.unsupported("WebSockets here")
        is_signed = request.scope["path"] == "/files" and "signature" in request.query_params
        if is_signed:
            among = [self._entry_of(target)] if target else list(self._entries.values())
            entry, caller = self._keys.signer(Request(request.scope), among)
        elif target:
            entry = self._entry_of(target)
            caller = self._holder(request, entry, target)
        elif "x-api-key" in request.headers:
            return _counting(self._api, self._keys.operator(Request(request.scope)))
        else:
            return self._api
        request.scope["sandbox"] = await self._sandboxes.reach_running(entry, caller)
        return self._admitted(self._services[target.port if target else ENVD_PORT], entry, caller)

    def _admitted(self, app: ASGIApp, entry: Entry, caller: Identity) -> ASGIApp:
        if caller is _VISITOR:
            return _counting(app, caller)
        token = self._keys.token(entry, caller, "access")

        def check() -> None:
            if self._keys.token(entry, caller, "access") != token:
                raise TokenError("that token has been revoked")

        return _counting(while_allowed(app, check, wire.as_error), caller)

    def _entry_of(self, target: Target) -> Entry:
        if not (entry := self._entries.get(target.sandbox_id)):
            raise not_found(target.sandbox_id, 502)
        return entry

    def _holder(self, request: HTTPConnection, entry: Entry, target: Target) -> Identity:
        caller = self._keys.holder(entry, "access", request.headers.get(_ACCESS_TOKEN, ""))
        # The SDKs send only the lesser token when they manage contexts.
        if target.port == INTERPRETER_PORT and request.scope["path"].startswith("/contexts"):
            given = request.headers.get(_TRAFFIC_TOKEN, "")
            caller = caller or self._keys.holder(entry, "traffic", given)
        if not caller:
            raise TokenError("the sandbox's access token is wrong, or its key has been revoked")
        return caller

    async def _to_a_port(self, request: HTTPConnection, target: Target) -> ASGIApp:
        entry = self._entry_of(target)
        caller = self._keys.holder(entry, "traffic", request.headers.get(_TRAFFIC_TOKEN, ""))
        # With a traceparent, a visitor or the sandbox's own page could put events into any trace.
        left_out = _OUR_HEADERS if caller else (*_OUR_HEADERS, b"traceparent")
        if entry.is_public is not False:
            caller = caller or self._keys.holder(entry, "host", target.next_label)
        if entry.is_public or (entry.is_public is None and self._daemon.config.e2b_public_ports):
            caller = caller or _VISITOR
        if not caller:
            raise wire.Refusal(
                403,
                f"send the sandbox's traffic access token as {_TRAFFIC_TOKEN}, or create it with "
                "allowPublicTraffic, or set e2b_public_ports in the daemon's configuration",
            )
        if target.port in (INTAKE_PORT, PROXY_PORT):  # the proxy would lend a visitor its secrets
            raise wire.Refusal(403, f"port {target.port} is Sandtrail's own; use another")
        sandbox = await self._sandboxes.reach_running(entry, caller)

        async def forward(scope: Scope, receive: Receive, send: Send) -> None:
            headers = [pair for pair in scope["headers"] if pair[0] not in left_out]
            await ports.forward(
                {**scope, "headers": headers}, receive, send, sandbox.handle, target.port
            )

        return self._admitted(forward, entry, caller)

    def _service(self, routes: list[tuple[str, str, Handler]]) -> Router:
        def route(method: str, path: str, handler: Handler) -> Route:
            async def serve(request: Request) -> Response:
                return await handler(Call(self._daemon, request, request.scope["sandbox"]))

            return Route(path, serve, methods=[method])

        return _router([route(*declared) for declared in routes])


def _counting(app: ASGIApp, caller: Identity) -> ASGIApp:
    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        with counted(caller):
            await app(scope, receive, send)

    return serve


def _router(routes: list[Route]) -> Router:
    return Router([*routes, Route("/{rest:path}", _Unknown())], redirect_slashes=False)


class _Unknown:
    """A class, because Starlette gives a function only the methods that are listed."""

    async def __call__(self, scope: Scope, *_: object) -> None:
        raise wire.unsupported(
            f"{scope['method']} {scope['path'][:200]} of E2B's API",
            "docs/how-to/e2b.md lists what works",
        )


async def _health(_: Call) -> Response:
    return Response(status_code=204)
