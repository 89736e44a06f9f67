"""The gateway's reports to its recorder. Traffic waits for them, so a slow one loses nothing."""

import asyncio
import itertools
import time
from dataclasses import dataclass

from sandtrail.model.events import Event
from sandtrail.options.network_policy import Refusal
from sandtrail_runner.network.gateway import messages
from sandtrail_runner.network.gateway.pending_calls import PendingCalls


class Reporter:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self.pending_calls = PendingCalls()
        self._numbers = itertools.count(1)
        self._pings: dict[int, asyncio.Event] = {}

    def say(self, message: messages.Message) -> None:
        for frame in messages.frames_of(message):
            self._writer.write(frame.pack())

    async def keep_pace(self) -> None:
        await self._writer.drain()

    async def until_heard(self) -> None:
        number = next(self._numbers)
        self._pings[number] = heard = asyncio.Event()
        self.say(messages.Ping(number))
        await heard.wait()

    def was_heard(self, number: int) -> None:
        self._pings.pop(number).set()

    def open(self, protocol: str, address: str, port: int, source_port: int) -> "Flow":
        flow = Flow(self, next(self._numbers))
        self.say(messages.Opened(flow.number, protocol, address, port, source_port))
        return flow


@dataclass
class Flow:
    reporter: Reporter
    number: int

    def record(
        self, event: Event, *, is_last: bool = False, head: str = "", body: str = ""
    ) -> None:
        event.time_ns = time.time_ns()
        self.reporter.say(messages.Happened(self.number, event, is_last, head, body))


def refuse(event: Event, refusal: Refusal) -> None:
    event.verdict, event.error = "refused", "EACCES"
    event.reason, event.allow = refusal
