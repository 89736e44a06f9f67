"""A client's commands to MySQL or MariaDB. They go one at a time, as the server takes them."""

import ssl
from collections import deque
from typing import Final

from sandtrail.rules.sql.scratch import Statement
from sandtrail_runner.network.gateway.databases import mysql_packets as packets
from sandtrail_runner.network.gateway.databases.link import Link
from sandtrail_runner.network.gateway.databases.mysql_answers import (
    LAST_PREPARED,
    Awaited,
    MysqlAnswers,
)
from sandtrail_runner.network.gateway.databases.relay import TOO_LARGE, EndedError, UnreadError
from sandtrail_runner.network.gateway.databases.sql_relay import (
    MAX_PREPARED,
    TOO_MANY_PREPARED,
    Reading,
    SqlRelay,
    unknown,
)

_USE, _QUERY, _CHANGE_USER, _PREPARE, _CLOSE, _RESET, _RESET_CONNECTION = 2, 3, 17, 22, 25, 26, 31
_EXECUTIONS: Final = (23, 250)  # the second is MariaDB's, in bulk
_AS_STATEMENTS: Final = {7: "FLUSH", 8: "SHUTDOWN", 12: "KILL"}
_OTHER_COMMANDS: Final = {
    **dict.fromkeys((1, 24, _CLOSE), Awaited.NOTHING),  # quit, and a parameter's long data
    **dict.fromkeys((4, 28), Awaited.ROWS),  # a table's fields, and a cursor's rows
    **dict.fromkeys((9, 13, 14, _RESET, 27, _RESET_CONNECTION), Awaited.ONE_PACKET),
    10: Awaited.RESULT,  # the processes
}


class MysqlRelay(SqlRelay):
    dialect = "mysql"
    answers: MysqlAnswers

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.answers = MysqlAnswers(self.ledger, self.scope, self.note_rejected)
        self._sequence = 0  # of the client's last packet

    async def _begin(self) -> None:
        link, server, answers = self.link, self.link.server, self.answers
        while len(server.waiting) < (size := int.from_bytes(server.waiting[:3], "little") + 4):
            await server.fill()
            if server.has_ended:
                raise EndedError
        greeting, server.waiting = server.waiting[:size], server.waiting[size:]
        await link.client.write(greeting)
        if greeting[4] == 0xFF:
            raise EndedError
        offered, answers.status = packets.read_greeting(greeting[4:])
        login = await self._packet()
        answers.capabilities = offered & int.from_bytes(login[4:8], "little")
        if answers.capabilities & packets.TLS:
            await self._encrypt(len(login))
            login = await self._packet()
            answers.capabilities = offered & int.from_bytes(login[4:8], "little")
        if not answers.capabilities & packets.PROTOCOL_41:
            raise UnreadError("it is in MySQL's protocol from before 4.1; use a newer client")
        self.scope.database = packets.database_in_login(login[4:], answers.capabilities)
        if answers.capabilities & packets.COMPRESS:
            raise UnreadError("it is compressed; to read it, turn the client's compression off")
        self.send(self.take(len(login)))

    async def _encrypt(self, request_size: int) -> None:
        link = self.link
        if not link.outer_tls:
            raise UnreadError(link.why_tls_is_unread)
        await link.server.write(self.take(request_size))
        self.put_back()
        await link.encrypt_to_client()
        try:
            await link.encrypt_to_server()
        except ssl.SSLCertVerificationError as error:
            await self._packet()
            await self._turn_away(f"sandtrail: {link.why_untrusted(error)}")
            raise

    async def _turn_away(self, words: str) -> None:
        await self.link.client.write(packets.error_packet(self._sequence + 1, words))

    async def _packet(self) -> bytes:
        """The next one, with its header. It stays in the inbox."""
        header = await self.peek(4)
        self._sequence = header[3]
        return await self.peek(int.from_bytes(header[:3], "little") + 4)

    async def _next_request(self) -> None:
        answers, data = self.answers, await self._packet()

        def is_login() -> bool:
            return answers.awaited is Awaited.LOGIN and data[3] != 0

        await self.until(
            lambda: answers.awaited is Awaited.NOTHING or answers.wants_a_file or is_login()
        )
        if answers.wants_a_file:
            await self._pass_whole(data)
            answers.wants_a_file = len(data) > 4
        elif is_login():
            self.send(self.take(len(data)))
        else:
            await self._command(data[4], data)

    async def _command(self, command: int, data: bytes) -> None:
        answers, number = self.answers, int.from_bytes(data[5:9], "little")
        if command == _QUERY:
            await self._run(await self._read(data, answers.capabilities), data)
        elif command in _EXECUTIONS:
            reading = answers.prepared.get(number, unknown("EXECUTE"))
            await self._run(reading, data, reset=packets.packet(0, bytes((_RESET,)) + data[5:9]))
        elif command == _USE:
            name = data[5:261].decode(errors="replace")
            await self._run([Statement(f"USE {name}", f"USE {name}", "USE", (name,))], data)
        elif command in _AS_STATEMENTS:
            await self._run(unknown(_AS_STATEMENTS[command]), data)
        elif command == _PREPARE:
            if len(answers.prepared) >= MAX_PREPARED:
                raise UnreadError(TOO_MANY_PREPARED)
            answers.prepared.pop(LAST_PREPARED, None)
            answers.preparing, answers.awaited = await self._read(data, 0), Awaited.PREPARATION
            await self._pass_whole(data)
        elif command == _CHANGE_USER:
            self._start_afresh()
            self.scope.database = packets.database_in_change_of_user(data[4:])
            answers.awaited = Awaited.LOGIN
            self.send(self.take(len(data)))
        elif command in _OTHER_COMMANDS:
            if command == _RESET_CONNECTION:
                self._start_afresh()
            elif command == _CLOSE:
                answers.prepared.pop(number, None)
            answers.awaited = _OTHER_COMMANDS[command]
            await self._pass_whole(data)
        else:
            raise UnreadError(f"it uses MySQL's command {command}, as a replica would")

    def _start_afresh(self) -> None:
        self.answers.prepared.clear()
        self.scope.own.clear()

    async def _read(self, data: bytes, capabilities: int) -> Reading:
        if len(data) - 4 == packets.FULL:
            return TOO_LARGE
        text = packets.text_of_query(data[4:], capabilities).decode(errors="replace")
        return await self.read(text, has_escapes=self.answers.has_escapes)

    async def _run(self, reading: Reading, data: bytes, reset: bytes = b"") -> None:
        answers, entries = self.answers, self.entries(reading)
        if refusal := await self.judge(entries, data, len(data)):
            await self._pass_whole(data, is_dropped=True)
            if reset:  # or the long data that was sent for it would go into the next execution
                answers.replacement = packets.error_packet(self._sequence + 1, refusal.reason)
                answers.awaited = Awaited.ONE_PACKET
                self.send(reset)
            else:
                await self._turn_away(refusal.reason)
            return
        answers.entries, answers.awaited = deque(entries), Awaited.RESULT
        if entries and len(data) - 4 < packets.FULL:
            self.send(self.take(len(data)))
        else:
            await self._pass_whole(data)

    async def _pass_whole(self, first: bytes, *, is_dropped: bool = False) -> None:
        """A packet, and those that continue it."""
        await self.pass_on(size := len(first), is_dropped=is_dropped)
        while size - 4 == packets.FULL:
            header = await self.peek(4)
            size, self._sequence = int.from_bytes(header[:3], "little") + 4, header[3]
            await self.pass_on(size, is_dropped=is_dropped)
