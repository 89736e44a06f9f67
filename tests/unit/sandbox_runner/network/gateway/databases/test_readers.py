import random
from types import SimpleNamespace

import pytest

from sandtrail.model.events import Event
from sandtrail.rules.redis_commands import read_command
from sandtrail.rules.sql.tokens import Syntax
from sandtrail.rules.statements import statements_in
from sandtrail_runner.network.gateway.databases import mysql_packets
from sandtrail_runner.network.gateway.databases.ledger import Entry, Ledger
from sandtrail_runner.network.gateway.databases.recognition import Recognition
from sandtrail_runner.network.gateway.databases.redis_answers import RedisAnswers


def in_pieces(data, chance):
    while data:
        size = chance.choice([1, 1, 2, 7, 3000])
        yield data[:size]
        data = data[size:]


@pytest.mark.parametrize(
    ("asked", "answered", "dialect"),
    [
        (b"\0\0\0\x10\0\3\0\0user\0a\0\0", b"", "postgresql"),
        (b"\0\0\0\x08\x04\xd2\x16\x30", b"", "postgresql"),
        (b"", b"J\0\0\0\x0a8.4.0\0", "mysql"),
        (b"*1\r\n$4\r\nPING\r\n", b"", "redis"),
        (b"\r\n" * 300 + b" FlushAll\n", b"", "redis"),
        (b"type k\r\n", b"+string\r\n", "redis"),
        (b"ping\n", b"ping\n", None),
        (b"get k\r\n", b"END\r\n", None),  # memcached
        (b"USER a\r\n", b"+OK POP3 ready\r\n", None),
        (b"#!/bin/sh\neval $(date)\n", b"", None),
        (b"SSH-2.0-x\r\n", b"SSH-2.0-y\r\n", None),
    ],
)
def test_a_protocol_is_known_however_its_bytes_are_cut(asked, answered, dialect):
    for seed in range(20):
        seen, chance = Recognition(), random.Random(seed)
        for data, see in ((asked, seen.see_request), (answered, seen.see_answer)):
            for piece in in_pieces(data, chance):
                see(piece)
        assert seen.dialect == dialect


def test_replies_are_matched_however_they_are_cut():
    long = b"$5000\r\n" + b"-ERR\r\n" * 833 + b"..\r\n"
    replies = (
        b">2\r\n+a\r\n-b\r\n|1\r\n+a\r\n+b\r\n*2\r\n%1\r\n_\r\n*0\r\n" + long + b"-NOAUTH x\r\n"
    )
    for seed in range(50):
        recorded = []
        ledger = Ledger(SimpleNamespace(record=recorded.append))
        answers, entries = RedisAnswers(ledger), [Entry(Event("net.sql", 0)) for _ in range(3)]
        for entry in entries:
            ledger.add(entry)
        answers.awaited += [*entries[:2], "no", entries[2]]
        pieces = in_pieces(replies + b"-ERR unknown\r\n-Zq8 x\r\n", random.Random(seed))
        assert b"".join(map(answers.feed, pieces)) == replies + b"-ERR no\r\n-Zq8 x\r\n"
        assert [event.error for event in recorded] == [None, "NOAUTH", "ERR"]


def test_a_query_after_its_attributes():
    payload = b"\3\3\1\2\1" + b"\x08\0\1a\xfe\0\1b\xfe\0\1c" + bytes(8) + b"\2;'" + b"DO 1"
    assert mysql_packets.text_of_query(payload, mysql_packets.QUERY_ATTRIBUTES) == b"DO 1"


def test_passwords_stay_out_even_if_literals_are_kept():
    for line in ("AUTH Zq8", "HELLO 3 AUTH me Zq8", "CONFIG SET requirepass Zq8", "Zq8"):
        words = line.encode().split()
        assert "zq8" not in str(read_command(words, len(words), {})).lower()
    text = "ALTER USER a PASSWORD 'Zq8'; SELECT 'kept'"
    sources = [s.source for s in statements_in(text, Syntax("postgresql", False))]
    assert sources == ["ALTER USER a PASSWORD ?", "SELECT 'kept'"]
