"""What the protocols share: carrying both ways, and holding a request until it is judged."""

import abc
import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import ClassVar, Final

from sandtrail.model.events import Event
from sandtrail.options.network_policy import Refusal
from sandtrail.rules.sql.tokens import TooComplexError
from sandtrail_runner.network.gateway import pipes
from sandtrail_runner.network.gateway.databases.answers import MALFORMED, Answers
from sandtrail_runner.network.gateway.databases.ledger import Entry, Ledger
from sandtrail_runner.network.gateway.databases.link import Link
from sandtrail_runner.network.gateway.outflow import OVERLAP_BYTES, PIECE_BYTES
from sandtrail_runner.network.gateway.raw_bytes import RawBytes
from sandtrail_runner.network.gateway.reporter import Clearance

MAX_REQUEST_BYTES: Final = 2**24 - 2  # the most that one packet of MySQL's holds whole
MAX_UNANSWERED: Final = 20_000  # then the client waits
TOO_LARGE: Final = "a request is over 16 MiB; send it in smaller pieces"


class UnreadError(Exception):
    """The rest of the connection cannot be read. Its argument says why, and what would help."""


class EndedError(Exception):
    """One side has ended, and there is nothing more to do."""


class TurnedAwayError(Exception):
    """The client has been told why its connection ends."""


class Relay(abc.ABC):
    dialect: ClassVar[str]
    answers: Answers

    def __init__(self, link: Link) -> None:
        self.link = link
        self.ledger = Ledger(link.flow)
        self.inbox = bytearray()  # from the client
        self._taken = 0
        self._outbox: list[bytes] = []
        self._unseen = b""  # the values in the outbox, which have yet to be searched for secrets
        self._holds_a_statement = self._has_server_ended = self._has_given_up = False
        self._progress = asyncio.Event()
        self._raw = RawBytes(link.flow, link.connection)

    @property
    @abc.abstractmethod
    def database(self) -> str: ...

    @abc.abstractmethod
    async def _next_request(self) -> None: ...

    @abc.abstractmethod
    async def _turn_away(self, words: str) -> None:
        """Tell the client why its connection ends."""

    async def _begin(self) -> None:  # noqa: B027
        """What comes before the two directions run by themselves, such as TLS."""

    async def run(self, unread: str | None = None) -> None:
        try:
            try:
                if unread:
                    raise UnreadError(unread)
                await self._begin()
            except UnreadError as error:
                await self._give_up(str(error))
            except MALFORMED as error:
                if isinstance(error, OSError):  # a certificate's error is both
                    raise
                await self._give_up(f"it does not begin as {self.dialect} does")
            await pipes.both(self._carry_requests(), self._carry_answers())
        except (EndedError, TurnedAwayError):
            pass
        finally:
            self.ledger.close()
            self._raw.finish()

    async def _carry_requests(self) -> None:
        with contextlib.suppress(EndedError):
            try:
                while not self.answers.is_lost:
                    await self._next_request()
            except UnreadError as error:
                await self._give_up(str(error))
            except TooComplexError as error:
                await self._give_up(str(error))
            except MALFORMED:
                await self._give_up(f"the client's bytes are not sound {self.dialect}")
            while True:
                await self.peek(1)
                if not self._has_given_up:
                    await self._give_up(f"the server's bytes are not sound {self.dialect}")
                await self.pass_on(len(self.inbox))
        await self.flush()
        self.ledger.hurry()
        await self.link.server.write_end()

    async def _carry_answers(self) -> None:
        while not self._has_server_ended:
            data = await self.link.server.read()
            if passed := self.answers.feed(data):
                await self.link.client.write(passed)
            self._has_server_ended = not data
            self._progress.set()
        await self.link.client.write_end()

    async def _give_up(self, reason: str) -> None:
        entry = self.unread(reason)
        refusal = await self.judge([entry])
        self.ledger.settle(entry)
        if refusal:
            with contextlib.suppress(OSError, EndedError):
                await self._turn_away(refusal.reason)
            raise TurnedAwayError
        self.answers.is_lost = self._has_given_up = True

    # Reading from the client.

    async def peek(self, size: int) -> bytes:
        while len(self.inbox) < size:
            await self.read_more()
        return bytes(self.inbox[:size])

    async def read_more(self) -> None:
        await self.flush()
        await self.link.flow.reporter.keep_pace()
        if not (data := await self.link.client.read()):
            raise EndedError
        self.inbox += data

    def take(self, size: int) -> bytes:
        data = bytes(self.inbox[:size])
        del self.inbox[:size]
        self._taken += len(data)
        return data

    def put_back(self) -> None:
        """Leave what has not been taken to TLS."""
        self.link.client.waiting = self.take(len(self.inbox)) + self.link.client.waiting

    async def pass_on(self, size: int, *, is_dropped: bool = False) -> None:
        """Bytes that need not be held whole."""
        while size:
            await self.peek(1)
            size -= len(data := self.take(min(size, PIECE_BYTES)))
            if not is_dropped:
                self.send(data, has_values=True)

    # Writing to the server.

    def send(self, data: bytes, *, has_values: bool = False) -> None:
        self._outbox.append(data)
        if has_values:
            self._unseen += data

    async def flush(self) -> None:
        unseen, self._unseen = self._unseen, b""
        for start in range(0, len(unseen), PIECE_BYTES):
            await self._raw.check(unseen[start : start + PIECE_BYTES])
        data, self._holds_a_statement = b"".join(self._outbox), False
        self._outbox.clear()
        if data:
            await self.link.server.write(data)

    async def until(self, is_ready: Callable[[], object]) -> None:
        """Wait for the server's answers."""
        while not is_ready():
            if self._outbox:
                await self.flush()
            elif self.answers.is_lost:
                raise UnreadError(f"the server's bytes are not sound {self.dialect}")
            elif self._has_server_ended:
                raise EndedError
            else:
                self._progress.clear()
                await self._progress.wait()

    # Judging.

    def event(self, operation: str) -> Event:
        to = self.link.connection
        return Event(
            "net.sql", 0, protocol="tcp", address=to.address, port=to.port, domain=to.domain,
            verdict="allowed", dialect=self.dialect, database=self.database[:256] or None,
            operation=operation,
        )  # fmt: skip

    def unread(self, reason: str) -> Entry:
        event = self.event("unread")
        event.reason = reason
        return Entry(event)

    async def judge(
        self, entries: Sequence[Entry], data: bytes = b"", size: int = 0
    ) -> Refusal | None:
        """The statements of one request, which is the next `size` bytes. All go, or none.

        `data` is searched for secrets.
        """
        if self._holds_a_statement:  # it must not wait for a person along with this one
            await self.flush()
        for entry in entries:
            self.ledger.add(entry)
        is_gone = bool(size) and self._taken + size <= self.link.sent_early
        earlier = self._unseen
        data = earlier + data
        for entry in () if is_gone else entries:
            why_unread = entry.event.reason
            if refusal := await self._check(entry.event, data):
                if why_unread and why_unread not in refusal.reason:
                    entry.event.reason = f"{refusal.reason} ({why_unread})"
                for other in entries:
                    self.ledger.settle(other) if other is entry else self.ledger.cancel(other)
                if earlier and entry.event.leaks:  # the secret may be in what is ready to go
                    await self._turn_away(f"sandtrail: {refusal.reason}")
                    raise TurnedAwayError
                return Refusal(f"sandtrail: {entry.event.reason or refusal.reason}")
            data = self._unseen = b""
        for entry in entries:
            self.ledger.note_sent(entry)
        self._holds_a_statement = True
        return None

    async def _check(self, event: Event, data: bytes) -> Refusal | None:
        clearance = Clearance(self.link.flow, event)
        for start in range(0, len(data) or 1, PIECE_BYTES):
            piece = data[max(0, start - OVERLAP_BYTES) : start + PIECE_BYTES]
            if refusal := await clearance.check(piece):
                return refusal
        return None
