"""Replicated tables: reads that miss no finished insert, and tables for a replica that has none."""

import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Final, TypeVar

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import ClickHouseError

from sandtrail_collector.store import schema
from sandtrail_collector.store.failures import ACCESS_DENIED, LOGIN_REFUSED, code_of
from sandtrail_collector.store.server import Server

T = TypeVar("T")
# In parallel, or the whole cluster would take one insert a table at a time. ClickHouse's own
# sequential consistency then does nothing, so `read` takes its place.
_QUORUM: Final = {"insert_quorum": "auto", "insert_quorum_parallel": 1}
_ELSEWHERE_CODES: Final = (372, 373)  # the session is not on this replica, or not free yet
_ATTEMPTS: Final = 200
_SESSION_SECONDS: Final = 10


class Replicas:
    """Knows which of a database's tables are replicated, and treats only those specially."""

    def __init__(self) -> None:
        self._tables: frozenset[str] = frozenset()

    def inspect(self, client: Client, server: Server) -> set[str]:
        """Note the replicated tables, and return the names of those that this node lacks."""
        found = _definitions(client, "system.tables", server)
        plain = {name for name, sql in found.items() if not schema.is_replicated(sql)}
        has_replicas = server.cluster or len(plain) < len(found)
        self._tables = frozenset(schema.tables() - plain if has_replicas else ())
        return schema.tables() - found.keys()

    def insert_settings(self, table: str) -> Mapping[str, Any]:
        return _QUORUM if table in self._tables else {}

    def read(self, client: Client, sql: str, run: Callable[[dict[str, Any]], T]) -> T:
        """Have one replica catch up on the tables in `sql`, and `run` with settings that choose it.

        A load balancer may send each request elsewhere. A session exists on one replica only, so
        with `session_check` the others refuse instead of giving a short answer.
        """
        if not self._tables or not (tables := self._tables & set(re.findall(r"\w+", sql))):
            return run({})
        session = {"session_id": os.urandom(16).hex(), "session_timeout": _SESSION_SECONDS}
        for table in sorted(tables):
            sync = f"SYSTEM SYNC REPLICA {table} LIGHTWEIGHT"
            _until_it_arrives(functools.partial(client.command, sync, settings=session))
            session = session | {"session_check": 1}
        return _until_it_arrives(lambda: run(session | {"select_sequential_consistency": 0}))


def copy_tables(client: Client, server: Server, define: Callable[[str], object]) -> None:
    """Create the existing tables on each node of the cluster that lacks them.

    A new replica must be declared as its table is now, so the migrations cannot be replayed.
    """
    found = _definitions(client, "system.tables", server)
    if schema.tables() - found.keys():  # then this may be the new node
        everywhere = f"clusterAllReplicas('{server.cluster}', system.tables)"
        try:
            found = _definitions(client, everywhere, server) | found
        except ClickHouseError as error:
            if code_of(error) not in (ACCESS_DENIED, LOGIN_REFUSED):  # a new database needs none
                raise
    for sql in filter(schema.is_replicated, found.values()):
        define(schema.on_every_node(sql, server))


def _definitions(client: Client, source: str, server: Server) -> dict[str, str]:
    sql = f"SELECT name, create_table_query FROM {source} WHERE database = '{server.database}'"
    return {name: text for name, text in client.query(sql).result_rows if name in schema.tables()}


def _until_it_arrives(request: Callable[[], T]) -> T:
    for _ in range(1, _ATTEMPTS):
        try:
            return request()
        except ClickHouseError as error:
            if code_of(error) not in _ELSEWHERE_CODES:
                raise
    return request()
