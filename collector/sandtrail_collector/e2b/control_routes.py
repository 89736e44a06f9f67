"""The routes that E2B serves at api.DOMAIN: creating, listing, pausing and ending sandboxes."""

import asyncio
import os
import weakref
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Annotated, Any, Final, Literal
from urllib.parse import parse_qsl, unquote

import msgspec
import psutil
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sandtrail.model.api import Identity
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.e2b import creating, hosts
from sandtrail_collector.e2b.creating import NewSandbox, Seconds
from sandtrail_collector.e2b.keys import Keys
from sandtrail_collector.e2b.sandboxes import DEFAULT_SECONDS, Reached, Sandboxes
from sandtrail_collector.e2b.wire import Refusal, as_json, as_time, body_as, unsupported

# The SDKs turn features on by it. Later ones bring file metadata, which we do not keep.
ENVD_VERSION: Final = "0.5.7"


class _Timeout(msgspec.Struct):
    timeout: Seconds


class _Change(msgspec.Struct, rename="camel"):
    """A pause or a resume."""

    timeout: Seconds = DEFAULT_SECONDS
    memory: bool = True
    cpu_count: int | None = None
    memory_mb: int | None = msgspec.field(name="memoryMB", default=None)


class _Retention(msgspec.Struct, rename="camel"):
    paused_retention_seconds: Seconds | None


class _Query(msgspec.Struct, rename="camel"):
    metadata: str = ""
    state: str = "running,paused"
    template: str | None = None
    started_after: Annotated[datetime, msgspec.Meta(tz=True)] | None = None
    order: Literal["asc", "desc"] = "desc"
    limit: Annotated[int, msgspec.Meta(ge=1)] = 100
    next_token: int | None = None  # when the last one of the page before was started


class ControlRoutes:
    def __init__(self, daemon: Daemon, sandboxes: Sandboxes, keys: Keys) -> None:
        self._daemon, self._sandboxes, self._keys = daemon, sandboxes, keys
        self._creating = weakref.WeakValueDictionary[object, asyncio.Lock]()

    def routes(self) -> list[Route]:
        of_one = [
            ("GET", "", self._describe),
            ("DELETE", "", self._kill),
            ("POST", "/connect", self._connect),
            ("POST", "/resume", self._connect),
            ("POST", "/pause", self._pause),
            ("POST", "/timeout", self._set_timeout),
            ("PUT", "/paused-retention", self._set_retention),
        ]
        routes = []
        for root in ("/sandboxes", "/v2/sandboxes"):
            routes.append(Route(root, self._create, methods=["POST"]))
            routes.append(Route(root, self._list, methods=["GET"]))
            for method, end, handler in of_one:
                routes.append(Route(f"{root}/{{id}}{end}", self._of_one(handler), methods=[method]))
        return routes

    def _of_one(
        self, handler: Callable[[Request, Reached], Awaitable[Any]]
    ) -> Callable[[Request], Awaitable[Response]]:
        async def serve(request: Request) -> Response:
            caller = self._keys.operator(request)
            sandbox = await self._sandboxes.reach(request.path_params["id"], caller)
            answer = await handler(request, sandbox)
            return Response(status_code=204) if answer is None else as_json(answer)

        return serve

    async def _create(self, request: Request) -> Response:
        caller = self._keys.operator(request)
        asked, key = await body_as(request, NewSandbox), request.headers.get("idempotency-key")
        async with self._creating.setdefault((caller.name, key or object()), asyncio.Lock()):
            sandbox = await self._created_before(caller, key) or await creating.create(
                self._daemon, self._sandboxes, request, caller, asked
            )
        return as_json(self._with_tokens(request, sandbox), 201)

    async def _created_before(self, caller: Identity, key: str | None) -> Reached | None:
        for entry in list(self._sandboxes.registry.entries.values()):
            if key and (entry.owner, entry.request_key) == (caller.name, key):
                return await self._sandboxes.reach(entry.id, caller, if_gone=409)
        return None

    async def _list(self, request: Request) -> Response:
        caller = self._keys.operator(request)
        given = dict(request.query_params)
        if states := request.query_params.getlist("state"):
            given["state"] = ",".join(states)
        try:
            query = msgspec.convert(given, _Query, strict=False)
        except msgspec.ValidationError as error:
            raise Refusal(400, f"the query is malformed: {error}") from error
        found = [s for s in await self._sandboxes.listed(caller) if _matches(s, query)]
        found.sort(key=lambda sandbox: sandbox.record.started_ns, reverse=query.order == "desc")
        answer = as_json([_described(sandbox) for sandbox in found[: query.limit]])
        if len(found) > query.limit:
            answer.headers["X-Next-Token"] = str(found[query.limit - 1].record.started_ns)
        return answer

    async def _describe(self, request: Request, sandbox: Reached) -> dict[str, Any]:
        return self._with_tokens(request, sandbox)

    async def _kill(self, _: Request, sandbox: Reached) -> None:
        await self._sandboxes.kill(sandbox)

    async def _connect(self, request: Request, sandbox: Reached) -> dict[str, Any]:
        await self._sandboxes.resume(sandbox, (await _change_in(request)).timeout)
        return self._with_tokens(request, sandbox)

    async def _pause(self, request: Request, sandbox: Reached) -> None:
        await _change_in(request)
        await self._sandboxes.pause(sandbox)

    async def _set_timeout(self, request: Request, sandbox: Reached) -> None:
        await self._sandboxes.set_timeout(sandbox, (await body_as(request, _Timeout)).timeout)

    async def _set_retention(self, request: Request, sandbox: Reached) -> None:
        seconds = (await body_as(request, _Retention)).paused_retention_seconds
        await self._sandboxes.keep_paused_for(sandbox, seconds or creating.PAUSED_SECONDS)

    def _with_tokens(self, request: Request, sandbox: Reached) -> dict[str, Any]:
        entry, caller = sandbox.entry, sandbox.caller
        return _described(sandbox) | {
            "envdAccessToken": self._keys.token(entry, caller, "access"),
            "trafficAccessToken": self._keys.token(entry, caller, "traffic"),
            # Without it, the SDKs would turn to E2B's own domain.
            "domain": hosts.domain_for(request, self._keys.token(entry, caller, "host")),
        }


async def _change_in(request: Request) -> _Change:
    change = await body_as(request, _Change)
    if not change.memory:
        raise unsupported("a pause or resume that drops the memory")
    if change.cpu_count or change.memory_mb:
        raise unsupported("resizing a sandbox")
    return change


def _matches(sandbox: Reached, query: _Query) -> bool:
    entry, started_ns = sandbox.entry, sandbox.record.started_ns
    # The SDKs quote each key and value, and then the whole.
    wanted = {unquote(k): unquote(v) for k, v in parse_qsl(query.metadata, keep_blank_values=True)}
    last = query.next_token
    return (
        wanted.items() <= entry.metadata.items()
        and _state_of(sandbox) in query.state.split(",")
        and query.template in (None, entry.template)
        and (not query.started_after or as_time(started_ns) >= query.started_after)
        and (last is None or (started_ns < last if query.order == "desc" else started_ns > last))
    )


def _state_of(sandbox: Reached) -> str:
    return "paused" if sandbox.is_paused else "running"


def _described(sandbox: Reached) -> dict[str, Any]:
    entry, record, limits = sandbox.entry, sandbox.record, sandbox.record.limits
    return {
        "sandboxID": entry.id,
        "templateID": entry.template,
        "alias": entry.template,
        "clientID": record.host,
        "envdVersion": ENVD_VERSION,
        "state": _state_of(sandbox),
        "metadata": entry.metadata,
        "startedAt": as_time(record.started_ns),
        "endAt": as_time(entry.ends_ns),
        "expiresAt": as_time(entry.ends_ns) if entry.is_paused else None,
        "pausedRetentionSeconds": entry.paused_seconds,
        "cpuCount": max(1, round(float(limits.get("cpus") or os.cpu_count() or 1))),
        "memoryMB": int(limits.get("memory") or psutil.virtual_memory().total) // 2**20,
        "diskSizeMB": int(limits.get("disk", 0)) // 2**20,
        "allowInternetAccess": bool(record.network),
        "lifecycle": {
            "onTimeout": "pause" if entry.pauses_at_timeout else "kill",
            "autoResume": entry.resumes_on_use,
        },
    }
