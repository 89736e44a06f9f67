"""Checks what a sandbox sends on a connection whose protocol the gateway does not read."""

from sandtrail.model.events import Event
from sandtrail_runner.network.gateway.outflow import Outflow
from sandtrail_runner.network.gateway.reporter import Clearance, Flow


class RawBytes:
    """Has each piece judged, and records a `net.send` if a secret was among them."""

    def __init__(self, flow: Flow, connection: Event) -> None:
        self._flow = flow
        self._event = Event("net.send", 0, protocol="tcp", verdict="allowed", port=connection.port)
        self._event.address, self._event.domain = connection.address, connection.domain
        self._clearance = Clearance(flow, self._event)
        self._outflow = Outflow(self._clearance)

    async def check(self, data: bytes) -> None:
        self._outflow.unseen = data
        await self._outflow.release()
        self._clearance.note_delivery()
        if data.endswith(b"\r\n"):  # a login, as SMTP's, is known by being a line of its own
            self._outflow = Outflow(self._clearance)

    def finish(self) -> None:
        if self._event.leaks:
            self._flow.record(self._event)
