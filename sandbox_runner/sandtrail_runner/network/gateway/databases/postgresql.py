"""A client's requests to PostgreSQL."""

import ssl
from collections import deque
from typing import Final

from sandtrail_runner.network.gateway.databases.answers import HEAD_BYTES
from sandtrail_runner.network.gateway.databases.link import Link
from sandtrail_runner.network.gateway.databases.postgresql_answers import (
    PostgresqlAnswers,
    Step,
    error_message,
    message,
)
from sandtrail_runner.network.gateway.databases.relay import (
    MAX_REQUEST_BYTES,
    MAX_UNANSWERED,
    TOO_LARGE,
    EndedError,
    TurnedAwayError,
    UnreadError,
)
from sandtrail_runner.network.gateway.databases.sql_relay import (
    MAX_PREPARED,
    TOO_MANY_PREPARED,
    Reading,
    SqlRelay,
    may_destroy,
    unknown,
)

_CANCEL, _TLS, _GSS = (bytes((4, 0xD2, 0x16, last)) for last in (0x2E, 0x2F, 0x30))
_TLS_REQUEST: Final = b"\0\0\0\x08" + _TLS
_MAX_STARTUP_BYTES: Final = 10_004  # as in the server
_NAME_BYTES: Final = 63  # the server ignores the rest of a name
# These fail on the server, which so leaves the transaction and the pipeline as any failure would.
_FAILING_QUERY: Final = message(b"Q", b"sandtrail_refused_a_statement\0")
_FAILING_EXECUTE: Final = message(b"E", b"sandtrail refused a statement\0\0\0\0\0")
_WHY_GSS_IS_UNREAD: Final = "it is encrypted with GSS; to read it, set gssencmode=disable"
_NO_BINDING: Final = (
    "sandtrail: SCRAM's channel binding cannot work through --inspect; "
    "set channel_binding=disable, or PGCHANNELBINDING=disable"
)


class PostgresqlRelay(SqlRelay):
    dialect = "postgresql"
    answers: PostgresqlAnswers

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.answers = PostgresqlAnswers(self.ledger, self.scope, self.note_rejected)
        self._awaits_consent = False  # to encryption
        self._untrusted: ssl.SSLCertVerificationError | None = None

    async def _begin(self) -> None:
        link, answers = self.link, self.answers
        if (await self.peek(1)) == b"\x16":  # TLS at once, without asking
            if not link.outer_tls:
                raise UnreadError(link.why_tls_is_unread)
            self.put_back()
            await self._encrypt_to_server()
            await link.encrypt_to_client()
        while (code := (await self.peek(8))[4:]) in (_TLS, _GSS) and not answers.hides_binding:
            await self._negotiate(self.take(8))
        size = int.from_bytes(await self.peek(4), "big")
        if not 8 <= size <= _MAX_STARTUP_BYTES or (code[:2] != b"\0\3" and code != _CANCEL):
            raise UnreadError("it is not in version 3 of PostgreSQL's protocol; use a newer client")
        words = (await self.peek(size))[8:].decode(errors="replace").split("\0")
        settings = dict(zip(words[::2], words[1::2], strict=False))
        # libpq tries again in the clear after `_NO_BINDING`, and that must not leave this host.
        if link.memory.needs_tls and not (answers.hides_binding or link.sent_early):
            if await self._ask_server(_TLS_REQUEST) != b"S":
                raise ConnectionAbortedError
            await self._encrypt_to_server()
        if self._untrusted:
            await self._turn_away(f"sandtrail: {link.why_untrusted(self._untrusted)}")
            raise self._untrusted
        if code != _CANCEL:
            self.scope.database = settings.get("database") or settings.get("user", "")
            self.scope.path = "\0".join(
                settings.get(k, "") for k in ("user", "options", "search_path")
            )
        self.send(self.take(size))

    async def _negotiate(self, request: bytes) -> None:
        link, reply = self.link, await self._ask_server(request)
        if reply == b"N":
            await link.client.write(reply)
        elif reply == b"S" and link.outer_tls:
            await self._encrypt_to_server()
            await link.client.write(reply)
            self.put_back()
            await link.encrypt_to_client()
        elif reply in (b"S", b"G"):
            link.server.waiting, self._awaits_consent = reply + link.server.waiting, True
            raise UnreadError(link.why_tls_is_unread if reply == b"S" else _WHY_GSS_IS_UNREAD)
        else:  # an error, with which the server ends
            await link.client.write(reply + link.server.waiting)
            raise EndedError

    async def _ask_server(self, request: bytes) -> bytes:
        server = self.link.server
        await server.write(request)
        if not (data := await server.read()):
            raise EndedError
        server.waiting = data[1:]
        return data[:1]

    async def _encrypt_to_server(self) -> None:
        self.answers.hides_binding = True
        try:
            await self.link.encrypt_to_server("postgresql")
        except ssl.SSLCertVerificationError as error:
            self._untrusted, self.link.memory.needs_tls = error, True

    async def _turn_away(self, words: str) -> None:
        while self._awaits_consent:  # libpq shows no error that comes in place of consent
            await self.link.client.write(b"N")
            self._awaits_consent = (await self.peek(8))[4:] in (_TLS, _GSS)
            self.take(len(self.inbox))
        await self.link.client.write(error_message(words, b"FATAL"))

    async def _next_request(self) -> None:
        answers, header = self.answers, await self.peek(5)
        kind, size = header[:1], int.from_bytes(header[1:], "big") + 1
        if size < 5 or kind not in b"BCcDdEFfHPpQSX":
            raise ValueError
        if len(answers.steps) >= MAX_UNANSWERED:
            await self.until(lambda: len(answers.steps) < MAX_UNANSWERED)
        is_read_whole = kind in b"QPBE" and size <= MAX_REQUEST_BYTES
        data = await self.peek(size if is_read_whole else min(size, HEAD_BYTES))
        if kind == b"Q":
            reading = await self._read(data[5:]) if is_read_whole else TOO_LARGE
            await self._run(Step(kind), reading, data, size)
        elif kind == b"E":
            name = data[5 : data.index(0, 5)][:_NAME_BYTES]
            await self.until(lambda: answers.is_sure_of(answers.portals, name))
            bound = answers.portals.get(name)
            await self._run(
                Step(kind, name=name), unknown("FETCH") if bound is None else bound, b"", size
            )
        elif kind == b"F":
            await self._run(Step(kind), unknown("CALL"), data, size)
        elif kind == b"p":
            await self._log_in(data, size)
        else:
            if kind in b"PB":
                await (self._parse(data, is_read_whole) if kind == b"P" else self._bind(data))
            elif kind in b"CDScf":
                answers.expect(
                    Step(b"c" if kind == b"f" else kind, name=data[5:-1][: 1 + _NAME_BYTES])
                )
            if kind in b"PBd" or size > len(data):
                await self.pass_on(size)
            else:
                self.send(self.take(size))

    async def _log_in(self, head: bytes, size: int) -> None:
        if self.answers.has_hidden_binding and head[5:].startswith(b"SCRAM-SHA-256\0"):
            self.answers.has_hidden_binding = False
            if head[23:24] == b"y":  # it could bind, so the server would suspect an attack
                self.link.memory.needs_tls = True
                await self._turn_away(_NO_BINDING)
                raise TurnedAwayError
        if self.answers.steps and self.answers.steps[0].batch == 0 and size <= 2**16:
            await self.peek(size)
            self.send(self.take(size))  # a password in its proper place is no leak
        else:
            await self.pass_on(size)

    async def _read(self, data: bytes) -> Reading:
        answers, raw = self.answers, data.partition(b"\0")[0]
        if b"\\" in raw:  # an earlier request may have changed what that means
            await self.until(lambda: answers.has_caught_up)
        return await self.read(
            raw.decode(answers.codec, "replace"), has_escapes=answers.has_escapes
        )

    async def _parse(self, data: bytes, is_whole: bool) -> None:
        prepared, end = self.answers.prepared, data.index(0, 5)
        if len(prepared.known) >= MAX_PREPARED:
            raise UnreadError(TOO_MANY_PREPARED)
        reading = await self._read(data[end + 1 :]) if is_whole else TOO_LARGE
        step = Step(b"P", name=data[5:end][:_NAME_BYTES], reading=reading)
        if step.name and not isinstance(reading, str):  # SQL's EXECUTE can run it too
            for statement in reading:
                self.scope.prepare(step.name.decode(errors="replace"), statement.losses)
        prepared.asked[step.name] = step
        self.answers.expect(step)

    async def _bind(self, data: bytes) -> None:
        answers = self.answers
        portal, name, _ = (part[:_NAME_BYTES] for part in data[5:].split(b"\0", 2))
        if len(answers.portals.known) >= MAX_PREPARED:
            raise UnreadError(TOO_MANY_PREPARED)
        await self.until(lambda: answers.is_sure_of(answers.prepared, name))
        reading, label = answers.prepared.get(name), name.decode(errors="replace")
        # SQL's PREPARE may have made it, or made it anew.
        is_from_sql = label in self.scope.prepared and name not in answers.prepared.asked
        if reading is None or (is_from_sql and not may_destroy(reading)):
            reading = unknown("EXECUTE", label)
        answers.portals.asked[portal] = step = Step(b"B", name=portal, reading=reading)
        answers.expect(step)

    async def _run(self, step: Step, reading: Reading, data: bytes, size: int) -> None:
        answers = self.answers
        if may_destroy(reading):  # whether it is scratch depends on how earlier requests end
            await self.until(lambda: answers.has_caught_up)
        entries = self.entries(reading, answers.under_way())
        refusal = await self.judge(entries, data, size)
        if refusal:
            step.refusal = refusal.reason
            self.send(_FAILING_EXECUTE if step.kind == b"E" else _FAILING_QUERY)
        else:
            step.entries = deque(entries)
        answers.expect(step)
        if refusal or not entries or size > MAX_REQUEST_BYTES or step.kind == b"F":
            await self.pass_on(size, is_dropped=bool(refusal))
        else:
            self.send(self.take(size))
