"""Against a model of replicas behind a load balancer, as no test can run real ones."""

import itertools
from types import SimpleNamespace

import pytest
from clickhouse_connect.driver.exceptions import DatabaseError

from sandtrail_collector.store import schema
from sandtrail_collector.store.replicas import Replicas, copy_tables
from sandtrail_collector.store.server import Server

CLUSTER, SINGLE = Server.at("http://h", "fleet"), Server.at("http://h")
REPLICATED = "ReplicatedReplacingMergeTree('/p', '{replica}')"


def refusal(code):
    error = DatabaseError(f"Code: {code}")
    error.code = code
    return error


def tables(engine):
    sql = "CREATE TABLE sandtrail.{} (`later` UInt8) ENGINE = {} ORDER BY later"
    return {name: sql.format(name, engine) for name in schema.tables()}


class RoundRobin:
    """Three replicas. Each is behind on a table until it is told to sync that."""

    def __init__(self, local, elsewhere=None):
        self.local, self.elsewhere = local, elsewhere or {}
        self._nodes = itertools.cycle(
            [SimpleNamespace(sessions=set(), synced=set()) for _ in "abc"]
        )

    def query(self, sql):
        found = self.elsewhere if "clusterAllReplicas('fleet'" in sql else self.local
        if isinstance(found, Exception):
            raise found
        return SimpleNamespace(result_rows=list(found.items()))

    def command(self, sql, settings):
        self.synced_tables(settings).add(sql.split()[3])

    def synced_tables(self, settings):
        node, session = next(self._nodes), settings.get("session_id")
        if settings.get("session_check") and session not in node.sessions:
            raise refusal(372)
        node.sessions.add(session)
        return node.synced


def inspected(client, server):
    replicas = Replicas()
    replicas.inspect(client, server)
    return replicas


@pytest.mark.parametrize("server", [CLUSTER, SINGLE])
def test_a_read_reaches_the_replica_that_has_caught_up_on_its_tables(server):
    replicas = inspected(client := RoundRobin(tables(REPLICATED)), server)
    sql = "SELECT * FROM events JOIN calls ON call = id WHERE id IN (SELECT id FROM `sandboxes`)"
    assert replicas.read(client, sql, client.synced_tables) == {"events", "calls", "sandboxes"}
    assert replicas.insert_settings("events") == {"insert_quorum": "auto", "insert_quorum_parallel": 1}  # fmt: skip


@pytest.mark.parametrize("server", [CLUSTER, SINGLE])
@pytest.mark.parametrize("engine", ["ReplacingMergeTree", "SharedReplacingMergeTree('/p', 'r')"])
def test_other_tables_are_neither_synced_nor_given_a_quorum(server, engine):
    replicas = inspected(client := RoundRobin(tables(engine)), server)
    assert replicas.read(client, "SELECT * FROM events", client.synced_tables) == set()
    assert replicas.insert_settings("events") == {}


def test_a_replica_that_is_gone_is_an_error_and_no_short_answer():
    def gone(_):
        raise refusal(372)

    replicas = inspected(client := RoundRobin({}), CLUSTER)
    with pytest.raises(DatabaseError):
        replicas.read(client, "SELECT * FROM events", gone)


@pytest.mark.parametrize("is_on_the_new_node", [False, True])
def test_a_new_node_gets_the_tables_as_they_are_now(is_on_the_new_node):
    now, defined = tables(REPLICATED) | {"anothers": "CREATE TABLE x ENGINE = Replicated"}, []
    client = RoundRobin({}, now) if is_on_the_new_node else RoundRobin(now, refusal(210))
    assert bool(Replicas().inspect(client, CLUSTER)) == is_on_the_new_node
    copy_tables(client, CLUSTER, defined.append)
    assert len(defined) == len(schema.tables())
    assert (
        "CREATE TABLE IF NOT EXISTS sandtrail.events ON CLUSTER 'fleet' (`later` UInt8) "
        f"ENGINE = {REPLICATED} ORDER BY later"
    ) in defined


def test_a_new_database_needs_no_right_to_ask_the_other_nodes():
    copy_tables(RoundRobin({}, refusal(497)), CLUSTER, pytest.fail)
    with pytest.raises(DatabaseError):
        copy_tables(RoundRobin({}, refusal(210)), CLUSTER, pytest.fail)
