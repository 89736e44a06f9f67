"""Routes of a hub."""

import asyncio
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, Request, Response

from sandtrail.model.api import HostRecord
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.schemas import described
from sandtrail_collector.api.wire import as_json, body_of
from sandtrail_collector.hub import messages
from sandtrail_collector.hub.hub import Hub


def fleet_routes(hub: Hub) -> APIRouter:
    routes = APIRouter()

    @routes.get("/hosts", **described(list[HostRecord]))
    def hosts() -> Response:
        return as_json(hub.hosts())

    @routes.post("/deliveries", **described(messages.MEDIA_TYPE, messages.MEDIA_TYPE))
    async def deliver(
        request: Request, caller: Caller, sandtrail_seal: Annotated[str, Header()]
    ) -> Response:
        """For a host's daemon: its heartbeat, and what is new in its journals."""
        body = await body_of(request, messages.MAX_BYTES)
        receipt = await asyncio.to_thread(hub.receive, caller.name, body, sandtrail_seal)
        return Response(msgspec.msgpack.encode(receipt), media_type=messages.MEDIA_TYPE)

    return routes
