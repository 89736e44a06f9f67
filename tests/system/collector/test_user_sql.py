import socket

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.sdk.client import Client


@pytest.fixture
def client(sandtrail):
    return Client(home=sandtrail.home)


def test_ordinary_queries(sandtrail, client):
    run = sandtrail.shell('touch "it\'s; SETTINGS file(x)"')
    query = f"""
        -- a comment
        WITH mine AS (SELECT * FROM events WHERE sandbox = '{run.name}')
        select path AS file, s.user != '' AS known FROM mine JOIN sandboxes s ON s.id = sandbox_id
        WHERE path LIKE '%it''s; SETTINGS file(%';
    """
    assert client.sql(query) == [{"file": "/workspace/it's; SETTINGS file(x)", "known": 1}]
    mixed = """SELECT count(*), uniq(e.pid), any(CASE kind WHEN 'gap' THEN NULL ELSE 1 END), max(time),
        formatReadableSize(sum(length(argv))), topK(2)(exe), row_number() OVER () FROM events e"""
    assert len(client.sql(mixed)) == 1
    for table in ("events", "calls", "sandboxes", "spans"):
        columns = ", ".join(f"`{column['name']}`" for column in client.sql(f"DESCRIBE {table}"))
        assert client.sql(f"SELECT {columns} FROM {table} LIMIT 1") or table == "spans"
    assert {"name": "events"} in client.sql("show tables")
    assert client.sql("SELECT sum(number) AS n FROM numbers(5)") == [{"n": 10}]
    assert sandtrail("sql", "SELECT '\\e[2J' AS a, [1] AS b").stdout.split() == [
        "a",
        "b",
        "\\x1b[2J",
        "[1]",
    ]


@pytest.mark.parametrize(
    "query",
    [
        "DROP TABLE events",
        "TRUNCATE events",
        "INSERT INTO events (seq) VALUES (1)",
        "SELECT 1; DROP TABLE events",
        "SELECT 1) UNION ALL SELECT (2",
        "SET readonly = 0",
        "SELECT 1 SETTINGS readonly = 0",
        "SYSTEM SHUTDOWN",
        "SELECT 1 INTO OUTFILE '{out}'",
        "(SELECT 1) into /**/ outfile '{out}'",
        "SELECT file('{file}')",
        "SELECT `file`('{file}')",
        "SELECT \"\\x66ile\" /* */ ('{file}')",
        "SELECT * APPLY file FROM (SELECT '{file}')",
        "SELECT * APPLY (file) FROM (SELECT '{file}')",
        "SELECT arrayMap(file, ['{file}'])",
        "SELECT arrayMap(x -> file(x), ['{file}'])",
        "SELECT * FROM file('{file}')",
        "SELECT * FROM '{file}'",
        "SELECT * FROM default.`{file}`",
        "SELECT 'made-up' IN `{file}`",
        "DESCRIBE file('{file}')",
        "DESCRIBE '{file}'",
        "SELECT * FROM format(JSONEachRow, 'a Int8, b String DEFAULT file(''{file}'')', '{{}}')",
        "SELECT * FROM url('http://127.0.0.1:{port}/', CSV, 'a String')",
        "SELECT * FROM `http://127.0.0.1:{port}/a.csv`",
        "SELECT 1 IN url('http://127.0.0.1:{port}/', CSV, 'a Int8')",
        "SELECT * FROM remote('127.0.0.1:{port}', system.one)",
        "SELECT hasColumnInTable('127.0.0.1:{port}', 'a', 'b', 'c')",
        "SELECT * FROM executable('touch {out}', CSV, 'a String')",
        "SELECT 1 IN values('a Int8, b String DEFAULT file(''{file}'')', (1, 'x'))",
        "SELECT structureToProtobufSchema('b String DEFAULT file(''{file}'')')",
        "SELECT * FROM system.disks",
        "",
        "SELECT " + "(" * 20_000,
    ],
    ids=lambda query: query[:60],
)
def test_cannot_write_read_files_or_connect(client, tmp_path, query):
    (tmp_path / "private.csv").write_text("made-up\n")
    with socket.create_server(("127.0.0.1", 0)) as server:
        names = {"file": tmp_path / "private.csv", "out": tmp_path / "out"}
        with pytest.raises(SandtrailError) as refusal:
            client.sql(query.format(**names, port=server.getsockname()[1]))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert "daemon" not in str(refusal.value)
    assert not names["out"].exists()
    assert client.sql("SELECT count() >= 0 AS there FROM events") == [{"there": 1}]
