"""Tells a database's protocol from the bytes of a connection, however slowly they come."""

import re
from typing import Final

_MAX_KEPT_BYTES: Final = 256 * 1024
_TAIL_BYTES: Final = 256
# A length, then version 2 or 3, or a request to cancel, for TLS or for GSS.
_POSTGRESQL: Final = re.compile(rb"\0\0..(?:\0[\x02\x03]..|\x04\xd2\x16[\x2e-\x30])", re.DOTALL)
_MYSQL_GREETING: Final = re.compile(rb".[\0\x01]\0\0\x0a[ -~]{3}", re.DOTALL)
_MYSQL_LOGIN: Final = re.compile(rb"..\0\x01.{8}[^\0]\0{19}", re.DOTALL)
# An array, or an inline command that could do harm. Other protocols have words like the other
# inline commands, so for those the answer decides.
_REDIS_LINE: Final = re.compile(
    rb"""\n(?:\*\d+\r\n\$|[ \t]*["']?(?:flush(?:all|db)\b|client[ \t]+reply|"""
    rb"evalsha[ \t]|eval[ \t][^\n]{0,200}?redis\.))",
    re.IGNORECASE,
)
_REDIS_ANSWER: Final = re.compile(rb"(?:\+[A-Za-z]+|[$*:%]-?\d+)\r\n|-[A-Z]{3,} |\+Background ")
_ANSWER_BYTES: Final = 24  # enough for any of those, and for MySQL's


class Recognition:
    """Sees each piece before it is carried. Nothing is held back for it."""

    def __init__(self) -> None:
        self.dialect: str | None = None
        self.is_over = False
        self.sent = self.answered = b""  # what was carried before the protocol was known
        self.has_lost_track = False

    def see_request(self, data: bytes) -> None:
        if self.is_over:
            return
        begun = self.sent + data
        if _POSTGRESQL.match(begun) and not self.answered:
            self._conclude("postgresql")
        elif _MYSQL_LOGIN.match(begun) and begun[5] & 2 and not self.answered:
            self._conclude("mysql")  # of a client that does not wait to be greeted
        elif _REDIS_LINE.search(
            b"\n" * (len(self.sent) <= _TAIL_BYTES) + begun[-len(data) - _TAIL_BYTES :]
        ):
            self._conclude("redis")
        elif len(begun) > _MAX_KEPT_BYTES:
            self.sent, self.has_lost_track = begun[-_TAIL_BYTES:], True
        else:
            self.sent = begun

    def see_answer(self, data: bytes) -> None:
        if self.is_over:
            return
        begun = self.answered + data
        if _MYSQL_GREETING.match(begun):
            self._conclude("mysql")
        elif self.sent and _REDIS_ANSWER.match(begun):
            self._conclude("redis")
        elif len(begun) >= _ANSWER_BYTES or b"\n" in begun[5:]:
            self._conclude(None)
        else:
            self.answered = begun

    def _conclude(self, dialect: str | None) -> None:
        self.dialect, self.is_over = dialect, True
