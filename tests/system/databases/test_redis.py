import socket
import subprocess
import time

import pytest
import redis

from tests.system.databases import servers
from tests.system.databases.front import REFUSAL, Front
from tests.system.databases.servers import PASSWORD, program


def connect(to, **options):
    return redis.Redis("127.0.0.1", to.port, password=PASSWORD, **options)


@pytest.fixture
def front(redis_server):
    with connect(redis_server) as direct, Front(redis_server).running() as running:
        direct.set("kept", 1)
        yield running
        assert direct.get("kept") == b"1"


def commands(front, *fields):
    rows = front.statements("operation", *fields)
    return [row[1:] for row in rows if not row[0].startswith(("CLIENT", "HELLO", "AUTH"))]


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_pipeline_keeps_its_order_and_no_value_is_recorded(front, protocol):
    with connect(front, protocol=protocol) as client:
        batch = client.pipeline(transaction=False).hset("h", "f", "Zq8").hgetall("h").flushall()
        *_, found, refused, failed, last = batch.get("h").exists("h").execute(raise_on_error=False)
        assert (found, last, "WRONGTYPE" in str(failed)) == ({b"f": b"Zq8"}, 1, True)
        assert str(refused).endswith(REFUSAL)
        client.execute_command("SELECT", 2)
        client.get("a")
    assert commands(front, "statement", "error", "database") == [
        ("HSET h ? ?", None, "0"), ("HGETALL h", None, "0"), ("FLUSHALL", "EACCES", "0"),
        ("GET h", "WRONGTYPE", "0"), ("EXISTS h", None, "0"), ("SELECT 2", None, "0"), ("GET a", None, "2"),
    ]  # fmt: skip
    assert "Zq8" not in str(front.events) and PASSWORD.encode() not in front.searched


def test_a_refusal_fails_its_transaction_and_scripts_are_judged(front):
    with connect(front) as client:
        with pytest.raises(redis.ResponseError, match=REFUSAL):
            client.pipeline().set("half", 1).flushdb().execute()
        assert client.get("half") is None
        digest = client.script_load("return redis.call('FlushAll')")
        for command in (("EVALSHA", digest, 0), ("EVAL", "redis.call(ARGV[1])", 0, "flushdb")):
            with pytest.raises(redis.ResponseError, match=REFUSAL):
                client.execute_command(*command)


def test_large_commands_and_a_subscription(front):
    with connect(front) as client, client.pubsub() as listener:
        client.set("big", value := b"x" * 17 * 2**20)
        assert client.get("big") == value and client.sadd("many", *range(12_000)) == 12_000
        listener.subscribe("news")
        assert listener.get_message(timeout=60)["type"] == "subscribe"
        client.publish("news", "Zq8")
        assert listener.get_message(timeout=60)["data"] == b"Zq8"
    assert commands(front, "target", "error")[:3] == [("big", None), ("big", None), ("many", None)]


@pytest.mark.parametrize(
    "pieces",
    [
        ["AUTH {}\r\nset a 1\n", '\r\n"\\x46LUSHALL"\r\nQUIT\r\n'],
        ["\nhi there\nAUTH {}\nset a 1\nflushall\nQUIT\n"],
    ],
)
def test_inline_commands(front, pieces):
    with socket.create_connection(("127.0.0.1", front.port), timeout=60) as client:
        said = b""
        for piece in pieces:
            client.sendall(piece.format(PASSWORD).encode())
            said += client.recv(1)
        said += b"".join(iter(lambda: client.recv(4096), b""))
    assert said.endswith(f"+OK\r\n+OK\r\n-ERR {REFUSAL}\r\n+OK\r\n".encode())
    assert front.statements("statement")[-4:] == ["AUTH ?", "SET a ?", "FLUSHALL", "QUIT"]


def test_a_first_command_in_slow_pieces_is_still_judged(front):
    with socket.create_connection(("127.0.0.1", front.port), timeout=60) as client:
        for piece in (b"*", b"1\r", b"\n$8\r\nFLUSH", b"ALL\r\n"):
            client.sendall(piece)
            time.sleep(0.02)
    assert front.statements("operation", "verdict") == [("FLUSHALL", "blocked")]


def test_through_connect(front, redis_server):
    front.is_a_proxy = True
    with socket.create_connection(("127.0.0.1", front.port), timeout=60) as client:
        tunnel = f"CONNECT 127.0.0.1:{redis_server.port} HTTP/1.1\r\n\r\n"
        client.sendall(f"{tunnel}AUTH {PASSWORD}\r\nFLUSHDB\r\nQUIT\r\n".encode())
        assert REFUSAL.encode() in b"".join(iter(lambda: client.recv(4096), b""))


def test_tls_is_read_with_inspection_and_judged_as_unread_without(monkeypatch):
    with servers.redis(is_encrypted=True) as server:
        monkeypatch.setenv("SSL_CERT_FILE", server.certificate)
        with Front(server, inspects=True).running() as front:
            (server.folder / "gateway.pem").write_bytes(front.rules.authority.certificate)
            command = [program("redis-cli", "redis-server"), "-p", str(front.port), "--tls"]
            command += ["--cacert", server.folder / "gateway.pem", "-a", PASSWORD, "flushall"]
            assert REFUSAL in subprocess.run(command, capture_output=True, text=True).stdout
            assert front.statements("statement") == ["AUTH ?", "FLUSHALL"]
            front.rules.inspected.clear()
            front.rules.holds_statements, front.refuses = True, lambda e: e.operation == "unread"
            command[command.index("--cacert") + 1] = server.certificate
            assert "OK" not in subprocess.run(command, capture_output=True, text=True).stdout
            front.refuses = lambda event: False
            assert "OK" in subprocess.run(command, capture_output=True, text=True).stdout
            unread = front.statements("operation", "verdict")[2:]
            assert {*unread[:-1]} == {("unread", "blocked")} and unread[-1] == ("unread", "allowed")
