"""Carries a connection as plain bytes until it shows itself to be a database's."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Final

from sandtrail.model.events import UNREAD, Event
from sandtrail.options.network_policy import Refusal
from sandtrail_runner.network.gateway import pipes
from sandtrail_runner.network.gateway.databases.link import Link, ResumedPipe
from sandtrail_runner.network.gateway.databases.recognition import Recognition

_TOO_LATE: Final = "it was recognised only after 256 KiB; wait for the answer to a first command"
_REDIS_PORTS: Final = (6379, 6380)
_SYSTEM_PORTS: Final = range(1024)  # of HTTPS and mail, whose clients often name no protocol


def dialect_in_tls(protocols: tuple[bytes, ...], port: int) -> str | None:
    """Redis's TLS looks like any other, so only its port gives it away."""
    if b"postgresql" in protocols:
        return "postgresql"
    return "redis" if port in _REDIS_PORTS and not protocols else None


async def judge_unnamed_tls(link: Link) -> Refusal | None:
    """TLS that names no protocol may be Redis's, on any port."""
    to = link.connection
    event = Event(
        "net.sql", 0, protocol="tcp", address=to.address, port=to.port, domain=to.domain,
        verdict="allowed", dialect="unknown", operation=UNREAD,
        reason=f"it may be Redis, and {link.why_tls_is_unread}",
    )  # fmt: skip
    refusal = None if to.port in _SYSTEM_PORTS else await link.flow.check(event)
    link.flow.record(event)
    return refusal


async def carry(link: Link, check: Callable[[bytes], Awaitable[None]]) -> None:
    """`check` sees what the client sends, for as long as that is not known to be statements."""
    seen, client, server = Recognition(), link.client, link.server
    readers: dict[pipes.Pipe, asyncio.Task[Any] | None] = {}  # these can be stopped at no loss

    async def one_way(source: pipes.Pipe, sink: pipes.Pipe, see: Callable[[bytes], None]) -> None:
        while not seen.dialect:
            if not (source.waiting or source.has_ended):
                readers[source] = asyncio.current_task()
                await source.fill()
                del readers[source]
            if not source.waiting:
                await sink.write_end()
                return
            see(source.waiting)
            if not seen.dialect:
                data = await source.read()
                if source is client:
                    await check(data)
                await sink.write(data)
        for reader in filter(None, readers.values()):
            reader.cancel()

    await pipes.both(
        one_way(server, client, seen.see_answer), one_way(client, server, seen.see_request)
    )
    if seen.dialect and seen.has_lost_track:
        await relay(link, seen.dialect, _TOO_LATE)
    elif seen.dialect:
        if seen.sent or seen.answered:
            link.client = ResumedPipe(client, seen.sent, seen.answered)
            link.server = ResumedPipe(server, seen.answered, seen.sent)
            link.sent_early = len(seen.sent)
        await relay(link, seen.dialect)


async def relay(link: Link, dialect: str, unread: str | None = None) -> None:
    # Only a sandbox that uses a database waits for these imports.
    from sandtrail_runner.network.gateway.databases import mysql, postgresql, redis

    relays: dict[str, type[mysql.MysqlRelay | postgresql.PostgresqlRelay | redis.RedisRelay]] = {
        "postgresql": postgresql.PostgresqlRelay,
        "mysql": mysql.MysqlRelay,
        "redis": redis.RedisRelay,
    }
    await relays[dialect](link).run(unread)
