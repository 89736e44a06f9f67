"""Checks what a sandbox sends on a connection whose protocol the gateway does not read."""

import re
from typing import Final

from sandtrail.model.events import Event
from sandtrail_runner.network.gateway.outflow import Outflow
from sandtrail_runner.network.gateway.reporter import Clearance, Flow

_SMTP_LOGIN: Final = re.compile(rb"AUTH [\w-]+( \S+)?\r\n", re.IGNORECASE)
_LINES_OF_A_LOGIN: Final = 3


class RawBytes:
    """Has each piece judged, and records a `net.send` if a secret was among them."""

    def __init__(self, flow: Flow, connection: Event) -> None:
        self._flow = flow
        self._event = Event("net.send", 0, protocol="tcp", verdict="allowed", port=connection.port)
        self._event.address, self._event.domain = connection.address, connection.domain
        self._outflow = Outflow(Clearance(flow, self._event))
        self._login_lines = 0

    async def check(self, data: bytes) -> None:
        # SMTP has its password in base64, one line at a time.
        self._login_lines = _LINES_OF_A_LOGIN if _SMTP_LOGIN.fullmatch(data) else self._login_lines
        if self._login_lines and data.count(b"\n") == 1:
            self._login_lines -= 1
            return
        self._outflow.unseen = data
        await self._outflow.release()

    def finish(self) -> None:
        if self._event.leaks:
            self._flow.record(self._event)
