"""The routes that take an agent's spans and hooks."""

import asyncio
from typing import Annotated, Any, Final

from fastapi import Request, Response

from sandtrail.spans import otlp
from sandtrail.spans.hooks import MAX_HOOK_BYTES
from sandtrail_collector.api.access import OPERATORS, USERS
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes, body_of
from sandtrail_collector.ingest.span_inbox import MAX_BODY_BYTES

_OTLP_REQUESTS_AT_ONCE: Final = 16
_BODY: Final[dict[str, object]] = {"content": {otlp.JSON: {}, "application/x-protobuf": {}}}
_DESCRIPTION: Final = {
    "requestBody": _BODY,
    "responses": dict.fromkeys(["200", "4XX", "503"], _BODY | {"description": "As OTLP has it"}),
}


def add_otlp_routes(routes: Routes, daemon: Daemon) -> None:
    inbox, slots = daemon.inbox, asyncio.Semaphore(_OTLP_REQUESTS_AT_ONCE)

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

    @routes.post("/v1/traces", (*USERS, "ingest", *OPERATORS), **_DESCRIPTION)
    async def traces(request: Request) -> Annotated[Response, otlp.JSON]:
        """OTLP/HTTP, as protobuf or JSON."""
        content_type = request.headers.get("content-type", "")
        try:
            answer = await receive(request, content_type)
        except otlp.OtlpError as error:
            answer = otlp.refused(error, content_type)
            inbox.refused_requests[answer.status] += 1
        headers = {"Retry-After": "1"} if answer.status in (429, 503) else None
        return Response(answer.body, answer.status, headers, answer.content_type)

    @routes.post("/api/v1/hook", USERS + OPERATORS, dict[str, Any])
    async def hook(request: Request, traceparent: str | None = None) -> None:
        """The JSON of an agent's hook."""
        body = await body_of(request, MAX_HOOK_BYTES)
        await asyncio.to_thread(inbox.receive_hook, body, traceparent)
