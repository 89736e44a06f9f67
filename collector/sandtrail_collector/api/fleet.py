"""Routes of a hub."""

import asyncio
from typing import Annotated

import msgspec
from fastapi import Header, Request, Response

from sandtrail.model.api import HostRecord
from sandtrail_collector.api.access import READERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes, body_of
from sandtrail_collector.hub import messages


def add_fleet_routes(routes: Routes, daemon: Daemon) -> None:
    @routes.get("/api/v1/hosts", READERS)
    def hosts() -> list[HostRecord]:
        return daemon.hub.hosts()

    @routes.post("/api/v1/deliveries", ("ingest",), messages.MEDIA_TYPE)
    async def deliver(
        request: Request, caller: Caller, sandtrail_seal: Annotated[str, Header()]
    ) -> Annotated[Response, messages.MEDIA_TYPE]:
        """For a host's daemon: its heartbeat, and what is new in its journals."""
        body = await body_of(request, messages.MAX_BYTES)
        receipt = await asyncio.to_thread(daemon.hub.receive, caller.name, body, sandtrail_seal)
        return Response(msgspec.msgpack.encode(receipt), media_type=messages.MEDIA_TYPE)
