"""The routes that take an agent's spans and hooks."""

from typing import Annotated, Any, Final

from fastapi import Request, Response

from sandtrail.model.errors import BusyError
from sandtrail.spans import otlp
from sandtrail.spans.hooks import MAX_HOOK_BYTES
from sandtrail_collector.api import shares
from sandtrail_collector.api.access import OPERATORS, USERS
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes, json_body_of
from sandtrail_collector.ingest.span_inbox import MAX_BODY_BYTES

_SMALL_BYTES: Final = 2**20  # a plain request of this size does not queue behind large ones
_BODY: Final[dict[str, object]] = {"content": {otlp.JSON: {}, "application/x-protobuf": {}}}
_DESCRIPTION: Final = {
    "requestBody": _BODY,
    "responses": dict.fromkeys(["200", "4XX", "503"], _BODY | {"description": "As OTLP has it"}),
}


def add_otlp_routes(routes: Routes, daemon: Daemon) -> None:
    inbox = daemon.inbox

    async def receive(request: Request, content_type: str) -> otlp.Answer:
        encoding = request.headers.get("content-encoding", "")
        try:
            async with shares.held_body(request, MAX_BODY_BYTES) as body:
                is_small = len(body) <= _SMALL_BYTES and not encoding
                at_once = shares.QUERIES_AT_ONCE if is_small else shares.UPLOADS_AT_ONCE
                return await shares.in_turn(at_once, inbox.receive, body, content_type, encoding)
        except shares.TooLargeError:
            raise otlp.too_large(MAX_BODY_BYTES) from None
        except shares.StalledError as error:
            raise otlp.OtlpError(408, str(error)) from None
        except BusyError as error:
            raise otlp.OtlpError(429, str(error)) from None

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
        body = await json_body_of(request, MAX_HOOK_BYTES)
        await shares.in_turn(shares.QUERIES_AT_ONCE, inbox.receive_hook, body, traceparent)
