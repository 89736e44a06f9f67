"""Routes of a hub."""

from typing import Annotated

import msgspec
from fastapi import Header, Request, Response

from sandtrail.model.api import HostRecord
from sandtrail_collector.api.access import READERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.api.shares import UPLOADS_AT_ONCE, held_body, in_turn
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
        async with held_body(request, messages.MAX_BYTES) as body:
            receipt = await in_turn(
                UPLOADS_AT_ONCE, daemon.hub.receive, caller.name, body, sandtrail_seal
            )
        return Response(msgspec.msgpack.encode(receipt), media_type=messages.MEDIA_TYPE)
