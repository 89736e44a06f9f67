import asyncio
import socket
import subprocess
import time

import asyncpg
import psycopg
import pytest
from psycopg.errors import InFailedSqlTransaction, InsufficientPrivilege

from sandtrail_runner.network.gateway.upstream import Upstream
from tests.support import wait_for
from tests.system.databases.front import REFUSAL, Front
from tests.system.databases.servers import PASSWORD, program


def address(to, more="sslmode=disable"):
    return f"postgresql://app:{PASSWORD}@127.0.0.1:{to.port}/postgres?{more}"


def connect(to, more="sslmode=disable", **options):
    return psycopg.connect(address(to, more), autocommit=True, **options)


def psql(to, *commands, more="sslmode=disable", stdin=""):
    command = [program("psql", "postgresql"), "-XAtq", address(to, more)]
    command += [f"--command={text}" for text in commands]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)


@pytest.fixture
def direct(postgresql):
    with connect(postgresql) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        connection.execute("CREATE TABLE customers AS SELECT generate_series(1, 3) AS id")
        yield connection


@pytest.fixture
def front(postgresql, direct):
    with Front(postgresql).running() as running:
        yield running


@pytest.fixture
def inspecting(postgresql, direct):
    with Front(postgresql, inspects=True).running() as running:
        yield running


def customers(connection):
    return connection.execute("SELECT count(*) FROM customers").fetchone()[0]


def results(wire):
    """libpq's own waiting would keep the gateway's thread from running."""
    wait_for(lambda: wire.consume_input() or not wire.is_busy())
    return [result, *results(wire)] if (result := wire.get_result()) else []


def test_each_statement_is_recorded_with_its_outcome(front):
    psql(front, "SELECT 'Zq8', 7; SELECT * FROM missing; SELECT 2", "DROP TABLE IF EXISTS a", "")
    assert front.statements("statement", "operation", "target", "error", "database") == [
        ("SELECT ?, ?", "SELECT", None, None, "postgres"),
        ("SELECT * FROM missing", "SELECT", "missing", "42P01", "postgres"),
        ("SELECT ?", "SELECT", None, "ECANCELED", "postgres"),
        ("DROP TABLE IF EXISTS a", "DROP TABLE", "a", "EACCES", "postgres"),
    ]


def test_literals_can_be_kept(front):
    front.rules.keeps_literals = True
    psql(front, "SELECT 'kept', 7")
    assert front.statements("statement") == ["SELECT 'kept', 7"]


def test_a_refusal_fails_the_transaction_like_any_error(front, direct):
    with connect(front) as connection:
        connection.execute("BEGIN; INSERT INTO customers VALUES (4)")
        with pytest.raises(InsufficientPrivilege, match=f"^{REFUSAL}$"):
            connection.execute("COMMIT; DROP TABLE customers")
        with pytest.raises(InFailedSqlTransaction):
            customers(connection)
        connection.execute("COMMIT")
        assert customers(connection) == customers(direct) == 3


def test_a_prepared_statement_is_judged_each_time(front, direct):
    with connect(front, prepare_threshold=0) as connection:
        front.refuses = lambda event: False
        connection.execute("UPDATE customers SET id = %s", [5])
        front.refuses = lambda event: event.stake == "data"
        with pytest.raises(InsufficientPrivilege):
            connection.execute("UPDATE customers SET id = %s", [6])
        with pytest.raises(InsufficientPrivilege):
            connection.execute("EXECUTE _pg3_0(7::int2)", prepare=False)
        connection.execute("PREPARE wipe AS DELETE FROM customers", prepare=False)
        assert REFUSAL.encode() in connection.pgconn.exec_prepared(b"wipe", []).error_message
    assert direct.execute("SELECT sum(id) FROM customers").fetchone() == (15,)
    assert front.statements("statement", "verdict")[:2] == [
        ("UPDATE customers SET id = $1", "allowed"),
        ("UPDATE customers SET id = $1", "blocked"),
    ]


def test_a_name_keeps_its_first_statement_if_preparing_another_fails(front, direct):
    with connect(front) as connection:
        wire = connection.pgconn
        wire.enter_pipeline_mode()
        for text in (b"DELETE FROM customers", b"SELECT 1"):
            wire.send_prepare(b"p", text)
            wire.pipeline_sync()
        wire.send_query_prepared(b"p", [])
        wire.pipeline_sync()
        errors = [result.error_message for _ in range(4) for result in results(wire)]
        assert REFUSAL.encode() in errors[4]
        wire.exit_pipeline_mode()
    assert front.statements("operation", "error") == [("SELECT", "42P05"), ("DELETE", "EACCES")]


def test_a_pipeline_fails_in_order(front, direct):
    with connect(front) as connection:
        with pytest.raises(InsufficientPrivilege), connection.pipeline() as pipeline:
            connection.execute("INSERT INTO customers VALUES (%s)", [4])
            pipeline.sync()
            connection.execute("INSERT INTO customers VALUES (%s)", [5])
            connection.execute("TRUNCATE customers")
        connection.cursor().executemany("INSERT INTO customers VALUES (%s)", [[9]] * 500)
        assert customers(connection) == 504
    outcomes = front.statements("operation", "error")
    assert outcomes[:3] == [("INSERT", None), ("INSERT", None), ("TRUNCATE", "EACCES")]
    assert outcomes.count(("INSERT", None)) == 502


def test_asyncpg_with_a_cursor_and_a_statement_that_cannot_be_prepared(front):
    async def work():
        connection = await asyncpg.connect(address(front))
        async with connection.transaction():
            rows = [row async for row in connection.cursor("TABLE customers", prefetch=1)]
        with pytest.raises(asyncpg.InsufficientPrivilegeError, match=REFUSAL):
            await connection.fetch("DELETE FROM customers RETURNING id")
        with pytest.raises(asyncpg.UndefinedTableError):
            await connection.fetch("SELECT 1 FROM missing")
        await connection.close()
        return len(rows)

    assert asyncio.run(work()) == 3
    assert front.statements("operation", "error") == [
        ("BEGIN", None), ("TABLE", None), ("COMMIT", None), ("DELETE", "EACCES"), ("SELECT", "42P01"),
    ]  # fmt: skip


def test_copy_in_both_forms_of_query(front, direct):
    assert psql(front, "COPY customers FROM STDIN", stdin="7\n" * 50_000).returncode == 0
    with connect(front) as connection:
        wire = connection.pgconn
        wire.exec_params(b"COPY customers FROM STDIN", [])  # with a Sync that is ignored
        wire.put_copy_data(b"8\n")
        wire.put_copy_end()
        results(wire)
        with connection.cursor().copy("COPY customers TO STDOUT") as copy:
            assert len(list(copy.rows())) == 50_004
        with pytest.raises(InsufficientPrivilege, match=REFUSAL):
            connection.execute("DROP TABLE customers")
    assert front.statements("operation", "error", "reason")[:3] == [("COPY", None, None)] * 3


def test_only_what_the_sandbox_made_is_scratch(front):
    front.refuses = lambda event: False
    psql(front, "CREATE TABLE mine (a int)", "CREATE TABLE customers (a int)")
    psql(front, "BEGIN", "ALTER TABLE customers RENAME TO b", "CREATE TABLE customers (a int)")
    psql(front, "CREATE TEMP TABLE customers (a int)", "DROP TABLE customers")
    psql(
        front,
        "TRUNCATE mine",
        "DROP TABLE IF EXISTS none",
        "DROP TABLE IF EXISTS x, x, customers, mine",
    )
    assert [row for row in front.statements("stake", "target") if row[0]] == [
        ("nothing", "customers"), ("nothing", "mine"), ("nothing", "none"), ("data", "x, customers"),
    ]  # fmt: skip


def test_a_statement_that_hangs_is_on_record_and_so_is_its_late_failure(front, direct):
    front.refuses = lambda event: False
    with connect(front) as connection, direct.transaction():
        direct.execute("LOCK customers")
        connection.pgconn.send_query(b"DROP TABLE customers")
        wait_for(lambda: any(event.kind == "net.sql" for event in front.events))
        connection.cancel_safe()
        results(connection.pgconn)
    assert front.statements("operation", "stake", "error") == [
        ("DROP TABLE", "data", None),
        ("failed", None, "57014"),
    ]


def test_large_values_pass_and_a_query_beyond_the_limit_says_so(front):
    front.refuses = lambda event: event.operation == "unread"
    with connect(front) as connection:
        value = "x" * 17 * 2**20
        assert connection.execute("SELECT %s::text", [value]).fetchone() == (value,)
        with pytest.raises(InsufficientPrivilege, match="16 MiB"):
            connection.execute(f"DROP TABLE customers -- {value}")
        assert customers(connection) == 3
    assert front.statements("operation") == ["SELECT", "unread", "SELECT"]


def test_tls_without_inspection_is_carried_or_refused_and_names_the_cure(front, postgresql):
    assert psql(front, "SELECT 1", more="").stdout == "1\n"
    cure = f"--inspect 127.0.0.1:{postgresql.port}"
    [(operation, statement, reason)] = front.statements("operation", "statement", "reason")
    assert (operation, statement, cure in reason) == ("unread", None, True)
    front.refuses = lambda event: event.operation == "unread"
    assert cure in psql(front, "SELECT 1", more="").stderr


@pytest.mark.parametrize("more", ["", "sslmode=require&channel_binding=disable"])
def test_inspection_logs_in_with_scram_and_keeps_tls_to_the_server(inspecting, more):
    is_encrypted = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
    done = psql(inspecting, is_encrypted, "DROP TABLE customers", more=more)
    assert (done.stdout, done.stderr) == ("t\n", f"ERROR:  {REFUSAL}\n")


def test_inspection_says_why_a_login_cannot_work(inspecting, monkeypatch):
    assert "channel_binding=disable" in psql(inspecting, "SELECT 1", more="sslmode=require").stderr
    real = Upstream.tls_for  # as for a server that is not on loopback
    monkeypatch.setattr(Upstream, "tls_for", lambda self, name, **_: real(self, name))
    done = psql(inspecting, "SELECT 1", more="")
    assert done.returncode and "SSL_CERT_FILE" in done.stderr


def test_a_greeting_that_comes_a_byte_at_a_time(front):
    with socket.create_connection(("127.0.0.1", front.port)) as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b"\0\0\0\x08\x04\xd2\x16\x2f":
            client.send(bytes([byte]))
            time.sleep(0.01)
        assert client.recv(1) == b"S"
    assert front.statements("operation") == ["unread"]
