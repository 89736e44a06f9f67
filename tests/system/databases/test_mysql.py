import socket
import subprocess

import mysql.connector
import pytest

from sandtrail_runner.network.gateway.databases.mysql_packets import packet
from tests.system.databases.front import REFUSAL, Front
from tests.system.databases.servers import PASSWORD, program

LOGIN = {"host": "127.0.0.1", "user": "app", "password": PASSWORD, "database": "shop"}


def connect(to, **options):
    return mysql.connector.connect(
        port=to.port, autocommit=True, ssl_disabled=True, **LOGIN | options
    )


def client(to, script, *options):
    command = [
        program("mariadb", "mariadb-server"),
        "--no-defaults",
        "-NB",
        "--force",
        "--comments",
    ]
    command += [f"--{name}={value}" for name, value in (LOGIN | {"port": to.port}).items()]
    command += options or ["--skip-ssl"]
    return subprocess.run(command, input=script, capture_output=True, text=True, timeout=60)


@pytest.fixture
def front(request, mariadb):
    made = client(mariadb, "CREATE OR REPLACE TABLE customers AS SELECT seq AS id FROM seq_1_to_3")
    assert not made.stderr
    with Front(mariadb, inspects=getattr(request, "param", False)).running() as running:
        yield running
    assert client(mariadb, "SELECT count(*) >= 3 FROM customers").stdout == "1\n"


def test_each_statement_is_recorded_with_its_outcome(front):
    done = client(
        front,
        """/*!50000 DROP TABLE customers */;
        delimiter $$
        CREATE OR REPLACE PROCEDURE p() BEGIN SELECT 1; SELECT 2; END$$
        CALL p(); SELECT "Zq8" FROM missing; SELECT 3$$
        CREATE TABLE mine (a int); USE mysql; DROP TABLE shop.mine$$""",
    )
    assert done.stdout == "1\n2\n" and f"ERROR 1227 (42000) at line 1: {REFUSAL}" in done.stderr
    assert front.statements("operation", "target", "error", "database", "stake") == [
        ("DROP TABLE", "customers", "EACCES", "shop", "data"),
        ("CREATE PROCEDURE", "p", None, "shop", None),
        ("CALL", "p", None, "shop", None),
        ("SELECT", "missing", "1146", "shop", None),
        ("SELECT", None, "ECANCELED", "shop", None),
        ("CREATE TABLE", "mine", None, "shop", None),
        ("USE", "mysql", None, "shop", None),
        ("DROP TABLE", "shop.mine", None, "mysql", "nothing"),
    ]
    assert "Zq8" not in str(front.events)


def test_prepared_statements_are_judged_each_time(front):
    with connect(front, use_pure=True) as connection:
        cursor = connection.cursor(prepared=True)
        for number in (1, 2):
            with pytest.raises(mysql.connector.Error, match=REFUSAL):
                cursor.execute("UPDATE customers SET id = ?", [number])
        cursor.execute("SELECT seq, id FROM customers, seq_1_to_300 WHERE id > ?", [1])
        assert len(cursor.fetchall()) == 600
        with pytest.raises(mysql.connector.Error, match="missing"):
            cursor.execute("SELECT 1 FROM missing")
        connection.cmd_change_user("app", PASSWORD, "mysql")
        connection.cursor().execute("DO 1")
    rows = [row for row in front.statements("operation", "error", "database") if row[0] != "SET"]
    assert rows == [
        *[("UPDATE", "EACCES", "shop")] * 2,
        ("SELECT", None, "shop"), ("SELECT", "1146", "shop"), ("DO", None, "mysql"),
    ]  # fmt: skip


def test_direct_and_bulk_execution_from_a_client_that_waits_for_nothing(front, mariadb):
    capabilities = (0x8 | 0x200 | 0x8000).to_bytes(4, "little")
    login = capabilities + b"\0\0\0\1\x21" + bytes(19) + b"\4\0\0\0guest\0\0shop\0"
    last = b"\xff" * 4
    commands = [
        b"\x16DELETE FROM customers", b"\x17" + last + b"\0\1\0\0\0",
        b"\x16INSERT INTO customers VALUES (?)", b"\xfa" + last + b"\x80\0\1\0\0\7\0\x08", b"\1",
    ]  # fmt: skip
    with socket.create_connection(("127.0.0.1", front.port), timeout=60) as raw:
        raw.sendall(packet(1, login) + b"".join(packet(0, command) for command in commands))
        assert REFUSAL.encode() in b"".join(iter(lambda: raw.recv(4096), b""))
    assert front.statements("operation", "error") == [("DELETE", "EACCES"), ("INSERT", None)]
    assert client(mariadb, "SELECT count(*) FROM customers").stdout == "5\n"


def test_a_local_file_and_large_packets(front, tmp_path):
    (tmp_path / "rows").write_text(f"7\t{'x' * 1000}\n" * 3000)  # the packets' numbers wrap
    script = f"""LOAD DATA LOCAL INFILE '{tmp_path}/rows' INTO TABLE customers (id, @rest);
        SELECT repeat('x', 17000000); SELECT length('{"x" * 17_000_000}'); TRUNCATE customers"""
    done = client(front, script, "--skip-ssl", "--local-infile", "--max-allowed-packet=64M")
    assert done.stdout.endswith("x\n17000000\n") and REFUSAL in done.stderr
    assert front.statements("operation") == ["LOAD", "SELECT", "unread", "TRUNCATE"]


def test_a_backslash_means_what_the_sql_mode_says(front):
    with connect(front, use_pure=True) as connection:
        connection.cmd_query("SET sql_mode = NO_BACKSLASH_ESCAPES")
        with pytest.raises(mysql.connector.Error, match=REFUSAL):
            connection.cmd_query(r"DO 'a\'; DROP TABLE customers; -- '")


@pytest.mark.parametrize(
    ("options", "cure"), [(["--ssl"], "--inspect"), (["--skip-ssl", "--compress"], "compression")]
)
def test_what_cannot_be_read_is_carried_and_says_so(front, options, cure):
    assert client(front, "SELECT 1", *options).stdout == "1\n"
    [(operation, reason)] = front.statements("operation", "reason")
    assert operation == "unread" and cure in reason
    front.refuses = lambda event: event.operation == "unread"
    assert client(front, "DROP TABLE customers", *options).returncode


@pytest.mark.parametrize("front", [True], indirect=True)
def test_inspection(front):
    done = client(front, "SHOW STATUS LIKE 'Ssl_version'; DROP TABLE customers", "--ssl")
    assert "TLSv1" in done.stdout and REFUSAL in done.stderr
