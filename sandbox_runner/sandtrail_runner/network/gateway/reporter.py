"""The gateway's reports to its recorder. Traffic waits for them, so a slow one loses nothing."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec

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
        self._questions: dict[int, asyncio.Future[messages.Judged]] = {}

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

    async def ask(self, question: messages.Asked) -> messages.Judged:
        question.number = number = next(self._numbers)
        self._questions[number] = answer = asyncio.Future[messages.Judged]()
        self.say(question)
        try:
            return await answer
        finally:
            del self._questions[number]

    def was_judged(self, judged: messages.Judged) -> None:
        if (answer := self._questions.get(judged.number)) and not answer.done():
            answer.set_result(judged)

    def open(self, protocol: str, address: str, port: int, source_port: int) -> "Flow":
        flow = Flow(self, next(self._numbers))
        self.say(messages.Opened(flow.number, protocol, address, port, source_port))
        return flow


@dataclass
class Flow:
    reporter: Reporter
    number: int
    is_abandoned: Callable[[], bool] = bool  # by the client

    def record(
        self, event: Event, *, is_last: bool = False, head: str = "", body: str = ""
    ) -> None:
        event.time_ns = time.time_ns()
        self.reporter.say(messages.Happened(self.number, event, is_last, head, body))

    async def check(self, event: Event) -> Refusal | None:
        """Have the rules judge an act before it is carried. A person may be asked meanwhile."""
        return await Clearance(self, event).check()


@dataclass
class Clearance:
    """The rules' judgement of one act, which may come in several pieces."""

    flow: Flow
    event: Event
    approved: tuple[str, ...] = ()
    _leaked: Event | None = None

    def note_delivery(self) -> None:
        """All that was judged so far has left, whatever becomes of the rest."""
        if self.event.leaks:
            self._leaked = msgspec.structs.replace(self.event, reason="the rest of it was stopped")

    async def check(
        self, data: bytes = b"", headers: Sequence[tuple[bytes, bytes]] = ()
    ) -> Refusal | None:
        """The event is marked with the outcome. The caller still has to record it."""
        event = self.event
        question = messages.Asked(self.flow.number, 0, event, [*headers], data, self.approved)
        judged = await self.flow.reporter.ask(question)
        event.secrets, event.leaks, self.approved = judged.secrets, judged.leaks, judged.approved
        if judged.was_held and not judged.refusal and self.flow.is_abandoned():
            judged.refusal = "it was approved only after the client had given up"
        if judged.refusal:
            if leaked := self._leaked:
                self.flow.record(leaked)
            event.verdict, event.error, event.reason = "blocked", "EACCES", judged.refusal
            return Refusal(judged.refusal)
        if self.approved:
            event.verdict = "approved"
        return None


def refuse(event: Event, refusal: Refusal) -> None:
    if event.verdict != "blocked":
        event.verdict, event.error = "refused", "EACCES"
        event.reason, event.allow = refusal
