"""A client's commands to Redis: arrays of strings, or lines as a person would type them."""

import re
from typing import Final

from sandtrail.rules.redis_commands import Command, read_command
from sandtrail_runner.network.gateway.databases.ledger import Entry
from sandtrail_runner.network.gateway.databases.link import Link
from sandtrail_runner.network.gateway.databases.redis_answers import (
    MAX_LINE_BYTES,
    RedisAnswers,
    error_line,
)
from sandtrail_runner.network.gateway.databases.relay import (
    MAX_REQUEST_BYTES,
    MAX_UNANSWERED,
    TOO_LARGE,
    Relay,
)

_MAX_HELD_WORDS: Final = 10_000  # a longer command is judged by its start
_WORD: Final = re.compile(rb"""(?=\S)([^\s"']*)(?:"((?:\\.|[^"\\])*)"|'((?:\\'|[^'])*)')?""")
_ESCAPE: Final = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.))")
_CONTROLS: Final = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"a": b"\a"}
_UNMATCHED: Final = ("SUBSCRIBE", "MONITOR", "SYNC", "CLIENT REPLY", "REPLCONF")  # as endings


def words_in_line(line: bytes) -> list[bytes]:
    def unescaped(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if found[1] else _CONTROLS.get(found[2], found[2])

    parts = (found.groups(b"") for found in _WORD.finditer(line) if found[0])
    return [a + _ESCAPE.sub(unescaped, b) + c.replace(b"\\'", b"'") for a, b, c in parts]


def _array(*words: bytes) -> bytes:
    return b"*%d\r\n" % len(words) + b"".join(b"$%d\r\n%s\r\n" % (len(w), w) for w in words)


class RedisRelay(Relay):
    dialect = "redis"
    answers: RedisAnswers

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.answers = RedisAnswers(self.ledger)
        self._database = "0"
        self._selection: tuple[Entry, str] | None = None  # the last SELECT, and what it left

    @property
    def database(self) -> str:
        if self._selection and self._selection[0].event.error:
            self._database, self._selection = self._selection[1], None
        return self._database

    async def _turn_away(self, words: str) -> None:
        await self.link.client.write(error_line(words))

    async def _line_end(self, start: int) -> int:
        while (end := self.inbox.find(b"\n", start, start + MAX_LINE_BYTES)) < 0:
            if len(self.inbox) - start >= MAX_LINE_BYTES:
                raise ValueError
            await self.read_more()
        return end + 1

    async def _number(self, start: int, kind: bytes) -> tuple[int, int]:
        end = await self._line_end(start)
        if not (found := re.fullmatch(rb"(.)(-?\d{1,10})\r\n", self.inbox[start:end])):
            raise ValueError
        if found[1] != kind or (kind == b"$" and found[2].startswith(b"-")):
            raise ValueError
        return int(found[2]), end

    async def _next_request(self) -> None:
        words: list[bytes] = []
        if await self.peek(1) == b"*":
            count, size = await self._number(0, b"*")
            while len(words) < min(count, _MAX_HELD_WORDS):
                length, start = await self._number(size, b"$")
                if start + length > MAX_REQUEST_BYTES:
                    break
                size = start + length + 2
                while len(self.inbox) < size:
                    await self.read_more()
                words.append(bytes(self.inbox[start : size - 2]))
        else:
            size = await self._line_end(0)
            count = len(words := words_in_line(bytes(self.inbox[:size])))
        if count <= 0:  # the server does not answer that
            self.send(self.take(size))
            return
        is_refused = await self._run(words, count, size)
        for _ in range(count - len(words)):
            length, start = await self._number(0, b"$")
            await self.pass_on(start + length + 2, is_dropped=is_refused)

    async def _run(self, words: list[bytes], count: int, size: int) -> bool:
        answers = self.answers
        await self.until(lambda: len(answers.awaited) < MAX_UNANSWERED)
        command = read_command(words, count, self.link.memory.flushing_scripts)
        entry = self._entry(command) if command else self.unread(TOO_LARGE)
        is_login = command and command.operation in ("AUTH", "HELLO")
        refusal = await self.judge([entry], b"" if is_login else b"\n".join(words), size)
        data = self.take(size)
        if refusal:
            # An unknown command fails in its turn, and makes a transaction around it fail.
            self.send(_array(b"sandtrail-refused", refusal.reason.encode(errors="replace")))
            if answers.is_matching:
                answers.awaited.append(refusal.reason)
            return True
        self.send(data)
        operation = entry.event.operation or ""
        if operation == "SELECT" and len(words) == 2 and words[1].isdigit():
            self._selection, self._database = (entry, self.database), words[1][:10].decode()
        elif operation == "RESET":
            self._selection, self._database = None, "0"
        answers.is_matching &= not operation.endswith(_UNMATCHED)
        if answers.is_matching:
            answers.awaited.append(entry)
        else:
            self.ledger.settle(entry, None, "its reply is not followed")
        return False

    def _entry(self, command: Command) -> Entry:
        event = self.event(command.operation)
        event.statement = command.source if self.link.keeps_literals else command.text
        event.target, event.stake = command.key, "data" if command.is_destructive else None
        return Entry(event)
