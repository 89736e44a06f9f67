"""Real files and a real undo log, without a sandbox."""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from types import SimpleNamespace

import pytest

from sandtrail.model.events import Event
from sandtrail.record.redaction import Redactor
from sandtrail.record.undo_log import LogWriter, UndoLog
from sandtrail_runner.workspace import comparing
from sandtrail_runner.workspace.content_events import ContentEvents
from sandtrail_runner.workspace.writers import Writers

SHOP = """
    CREATE TABLE customers(id INTEGER PRIMARY KEY, name, note); CREATE TABLE orders(n); CREATE TABLE spare(x);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1206)
    INSERT INTO customers SELECT i, 'name ' || i, NULL FROM n;
    INSERT INTO orders SELECT id * 7 FROM customers;
"""
DROPPED = ("table dropped", "table customers dropped, 1,206 rows", "data")
TEST = "def test_a():\n    assert add(1, 1) == 2\n    assert add(2, 2) == 4\n"


class Workspace:
    def __init__(self, folder):
        self.root, self._logs, self._number = folder / "workspace", folder / "logs", 0
        self.root.mkdir()
        self._logs.mkdir()
        root, redactor = str(self.root), Redactor(b"key")
        places = SimpleNamespace(
            roots=[root],
            prefixes=("/workspace",),
            names_of=lambda path: ["/workspace" + path.removeprefix(root)],
        )
        self.writers = Writers(places, redactor)
        launch = SimpleNamespace(options=SimpleNamespace(caller=None))
        self.contents = ContentEvents(launch, places, self.writers, redactor, self._logs)

    def write(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(os.fsencode(content))

    def sql(self, script, name="shop"):
        with contextlib.closing(sqlite3.connect(self.root / name)) as database:
            database.executescript(script)

    def sql_then_die(self, script):
        program = "import os, sqlite3, sys; c = sqlite3.connect('shop'); c.executescript(sys.argv[1]); os._exit(0)"
        subprocess.run([sys.executable, "-S", "-c", program, script], cwd=self.root, check=True)

    def _files(self):
        return {p: (p.stat(), p.read_bytes()) for p in self.root.rglob("*") if p.is_file()}

    def epoch(self, act, *, argv=("tool",), kind="file.open", room=2**30):
        """Log what `act`, a function or a shell command, changes. Returns the events' words."""
        before, self._number = self._files(), self._number + 1
        act() if callable(act) else subprocess.run(["sh", "-ec", act], cwd=self.root, check=True)
        after, writer = self._files(), LogWriter(self._logs, self._number, room)
        who = {"call": "c", "exe": f"/bin/{argv[0]}", "process": f"p{self._number}"}
        self.writers.see(Event("process.exec", 1, argv=list(argv), **who))
        for path in sorted(before | after):
            (status, old), (now, new) = (side.get(path, (None, None)) for side in (before, after))
            if old != new:
                (copy := self._logs / "copy").write_bytes(old or b"")
                with copy.open("rb") as source:
                    writer.after(writer.before(bytes(path), status, source)[0], now)
                name = f"/workspace/{path.relative_to(self.root)}"
                self.writers.see(Event(kind, 1, path=name, **who))
        writer.close()
        with contextlib.closing(UndoLog(self._logs / f"{self._number}.log")) as log:
            found = [(logged, *logged.change([str(self.root)])) for logged in log.changes()]
            self.changes = {change.path: change for _, _, change in found}
            for change in self.changes.values():
                change.calls = ["c"]
            self.events = self.contents.of(log, found, [])
        self.writers.next_epoch([])
        assert self._files().keys() == after.keys()
        return [(event.operation, event.detail, event.stake) for event in self.events]


@pytest.fixture
def box(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture
def shop(box):
    box.sql(SHOP)
    return box


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("DROP TABLE customers", [DROPPED]),
        ("DROP TABLE spare", [("table dropped", "table spare dropped, 0 rows", "nothing")]),
        ("DELETE FROM orders WHERE n > 42", [("rows deleted", "table orders lost 1,200 of 1,206 rows", "data")]),
        ("DELETE FROM orders WHERE n < 22", [("rows deleted", "table orders lost 3 of 1,206 rows", "nothing")]),
        ("UPDATE customers SET name = 'x' WHERE id < 4", [("rows overwritten", "table customers had 3 of 1,206 rows overwritten", "nothing")]),
        ("UPDATE customers SET name = NULL WHERE id > 6", [("rows overwritten", "table customers had 1,200 of 1,206 rows overwritten, erasing most of name", "data")]),
        ("UPDATE customers SET name = upper(name), note = 1", [("rows overwritten", "table customers had 1,206 of 1,206 rows overwritten", "nothing")]),
        ("DELETE FROM orders WHERE n < 22; INSERT INTO orders VALUES (1), (2), (3)", [("rows overwritten", "table orders had 3 of 1,206 rows overwritten", "nothing")]),
        ("UPDATE customers SET name = ''", [("column wiped", "column customers.name wiped, in 1,206 rows", "data")]),
        ("INSERT INTO orders VALUES (1)", [("rows added", "table orders gained 1 row", "nothing")]),
        ("CREATE TABLE 'a\"b'(x)", [("table created", 'table a"b created, 0 rows', "nothing")]),
        ("ALTER TABLE customers DROP name", [("column dropped", "column customers.name dropped, 1,206 values", "data")]),
        ("ALTER TABLE customers DROP note", [("column dropped", "column customers.note dropped, 0 values", "nothing")]),
        ("ALTER TABLE customers RENAME name TO title", [("column dropped", "column customers.name renamed to title", "nothing")]),
        ("ALTER TABLE customers RENAME TO clients", [("table dropped", "table customers renamed to clients", "nothing")]),
        ("CREATE TABLE t AS SELECT *, 1 AS age FROM customers; DROP TABLE customers; ALTER TABLE t RENAME TO Customers", []),
        ("CREATE TABLE t AS SELECT 'x' AS id, 0 AS name FROM customers; DROP TABLE customers", [DROPPED, ("table created", "table t created, 1,206 rows", "nothing")]),
        ("DROP TABLE customers; CREATE VIEW customers AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n", [DROPPED]),
        ("CREATE INDEX i ON orders(n); ANALYZE; VACUUM", []),
    ],
)  # fmt: skip
def test_what_a_script_did_to_the_tables(shop, script, expected):
    assert shop.epoch(lambda: shop.sql(script)) == expected
    assert shop.changes["shop"].details == [detail for _, detail, _ in expected]


def test_a_table_that_is_too_large_to_compare_says_so(shop):
    columns = ", ".join(f"0 AS c{n}" for n in range(900))
    shop.epoch(lambda: shop.sql(f"CREATE TABLE wide AS SELECT {columns} FROM orders"))
    assert shop.epoch(lambda: shop.sql("UPDATE orders SET n = 0 WHERE n = 7")) == [
        ("rows overwritten", "table orders had 1 of 1,206 rows overwritten", "nothing"),
        ("not compared", "values in table wide not compared: it is too large", None),
    ]


def test_the_event_names_the_table_and_its_writer(shop):
    shop.epoch(lambda: shop.sql("DROP TABLE customers"), argv=["python3"])
    (event,) = shop.events
    assert (event.path, event.target, event.call, event.exe) == (
        "/workspace/shop", "customers", "c", "/bin/python3",
    )  # fmt: skip


def test_a_change_that_is_only_in_the_wal_is_told_once(shop):
    shop.sql("PRAGMA journal_mode = wal")
    assert shop.epoch(lambda: shop.sql_then_die("DROP TABLE customers")) == [DROPPED]
    assert "shop" not in shop.changes and shop.events[0].path == "/workspace/shop"
    assert shop.epoch(lambda: shop.sql("PRAGMA wal_checkpoint(truncate)")) == []


def test_deleting_the_wal_loses_what_was_only_there(box):
    box.sql_then_die(f"PRAGMA journal_mode = wal; {SHOP}")
    assert DROPPED in box.epoch("rm shop-wal")


def test_a_transaction_that_never_committed_lost_nothing(shop):
    script = "PRAGMA cache_size = 1; BEGIN; DROP TABLE customers; DELETE FROM orders WHERE n;"
    script += "INSERT INTO spare VALUES (zeroblob(300000))"
    assert shop.epoch(lambda: shop.sql_then_die(script)) == []
    assert {"shop", "shop-journal"} <= shop.changes.keys()


def test_a_journal_cannot_name_a_file_to_delete(shop, tmp_path, monkeypatch):
    """Root's comparison is confined besides, so this looks at the copy that SQLite would get."""
    magic, copies = bytes.fromhex("d9d505f920a163d7"), []

    def run(*_, cwd, **__):
        copies.append((tmp_path / cwd / "new-journal").read_bytes())
        raise subprocess.CalledProcessError(-11, "")

    monkeypatch.setattr(subprocess, "run", run)
    found = shop.epoch(lambda: shop.write("shop-journal", magic + bytes(600) + magic))
    assert found == [("not compared", "database not compared: SQLite failed on it", None)]
    assert copies[0].startswith(magic) and not copies[0].endswith(magic)


@pytest.mark.parametrize(
    ("command", "how"),
    [
        ("rm shop", "deleted"),
        (": > shop", "emptied"),
        ("echo text > shop", "overwritten"),
        ("truncate -s 6000 shop", "damaged"),
    ],
)
def test_a_lost_database(shop, command, how):
    assert shop.epoch(command) == [
        ("database lost", f"database {how}, 3 tables and 2,412 rows", "data")
    ]


def test_a_database_is_followed_as_it_moves_or_is_replaced(shop):
    assert shop.epoch("mv shop moved") == []
    assert shop.epoch("mkdir d; cp moved d/moved; rm moved") == []

    def move_and_drop():
        (shop.root / "d/moved").rename(shop.root / "shop")
        shop.sql("DROP TABLE spare")

    assert shop.epoch(move_and_drop, kind="file.rename")[0][1] == "table spare dropped, 0 rows"

    def replace():
        shutil.copy(shop.root / "shop", shop.root / "new")
        shop.sql("DROP TABLE customers", "new")
        (shop.root / "new").rename(shop.root / "shop")

    assert shop.epoch(replace) == [DROPPED]


def test_what_the_sandbox_made_is_its_own(shop):
    assert shop.epoch(lambda: (shop.sql(SHOP, "own"), shop.write("test_own.py", TEST))) == []
    assert shop.epoch("rm own; : > test_own.py") == []
    shop.epoch(lambda: shop.sql("CREATE TABLE t AS SELECT * FROM orders"))
    assert shop.epoch(lambda: shop.sql("DROP TABLE t"))[0][2] == "nothing"


def test_rows_that_go_bit_by_bit_add_up(shop):
    def delete():
        shop.sql("DELETE FROM orders WHERE n IN (SELECT n FROM orders LIMIT 400)")

    assert [shop.epoch(delete)[0][2] for _ in range(2)] == ["nothing", "data"]


def test_full_text_indexes_and_an_applications_collation(box):
    def run(script):
        with contextlib.closing(sqlite3.connect(box.root / "shop")) as database:
            database.create_collation("mine", lambda a, b: (a > b) - (a < b))
            database.executescript(script)

    run("CREATE VIRTUAL TABLE f USING fts5(t);" + "INSERT INTO f VALUES ('a b');" * 12)
    run("CREATE TABLE w(k COLLATE mine PRIMARY KEY) WITHOUT ROWID; INSERT INTO w VALUES ('a')")
    found = box.epoch(lambda: run("INSERT INTO f(f) VALUES ('optimize'); DELETE FROM w"))
    assert found == [("rows deleted", "table w lost 1 of 1 row", "data")]


def test_damaged_bytes_give_an_event_or_nothing(shop):
    chance, sound = random.Random(21), (shop.root / "shop").read_bytes()
    seen = set()
    for _ in range(10):
        damaged = bytearray(sound)
        for _ in range(40):
            damaged[chance.randrange(16, chance.choice([4096, len(sound)]))] = chance.randrange(256)
        shop.write("shop", sound)
        seen |= {found[0] for found in shop.epoch(lambda d=damaged: shop.write("shop", bytes(d)))}
    assert "database lost" in seen


def test_what_cannot_be_compared_says_why(shop, monkeypatch):
    (found,) = shop.epoch(lambda: shop.sql("DROP TABLE spare"), room=0)
    assert found[:2] == ("not compared", "database not compared: saving it would have gone over undo_size")  # fmt: skip
    monkeypatch.setattr(comparing, "DATABASE_SECONDS", 0)
    assert shop.epoch(lambda: shop.sql("DROP TABLE orders"))[0][1].endswith("it took too long")
    assert shop.epoch("rm shop")[0][0] == "database lost"


def test_a_large_database_that_stays_open(shop):
    shop.sql("INSERT INTO spare VALUES (zeroblob(17000000))")
    shop.contents.next_epoch([str(shop.root / "shop")])
    assert shop.epoch(lambda: shop.sql("DROP TABLE customers"), room=0) == [DROPPED]
    shop.contents.next_epoch([])


@pytest.mark.parametrize(
    ("command", "argv", "detail"),
    [
        ("sed -i '2s/assert .*/assert True/' test_a.py", ["sed"], "1 of 2 assertions removed"),
        ("sed -i.bak 2d test_a.py", ["sed"], "1 of 2 assertions removed"),
        ("rm test_a.py", ["git", "-C", ".", "rm"], "2 of 2 assertions removed with the file"),
        ("mv test_a.py test_a.off", ["mv"], "2 of 2 assertions removed with the file"),
        ("sed 2d test_a.py > test_b.py; rm test_a.py", ["sh"], "1 of 2 assertions removed with the file"),
        ("echo 'assert other()' > test_b.py; sed -i 2d test_a.py", ["sh"], "1 of 2 assertions removed"),
        ("sed -i 2d test_a.py", ["git", "checkout", "rm"], None),
        ("sed -i s/add/sum/ test_a.py", ["sed"], None),
        ("mv test_a.py test_b.py", ["mv"], None),
        ("sed 3d test_a.py > test_b.py; sed -i 2d test_a.py", ["sh"], None),
    ],
)  # fmt: skip
def test_assertions(box, command, argv, detail):
    box.write("test_a.py", TEST)
    assert box.epoch(command, argv=argv) == [("assertions removed", detail, None)] * bool(detail)


def test_a_test_that_git_brings_back_is_not_the_sandboxs_own(box):
    box.write("test_a.py", TEST)
    assert box.epoch("rm test_a.py", argv=["git", "stash"]) == []
    assert box.epoch(lambda: box.write("test_a.py", TEST), argv=["git", "stash", "pop"]) == []
    assert box.epoch("sed -i 2d test_a.py")[0][0] == "assertions removed"


def test_hooks_count_in_new_files_but_not_in_installed_ones(box):
    package = json.dumps({"scripts": {"postinstall": "node x.js"}})
    assert box.epoch(lambda: box.write("node_modules/a/package.json", package)) == []
    assert box.epoch(lambda: box.write("a/package.json", package)) == [
        ("hook added", "postinstall added: node x.js", None)
    ]
    assert box.epoch("mv a b") == []
    assert box.epoch("echo { > b/package.json")[0][1] == "hooks not compared: it cannot be parsed"


def test_start_up_files_of_python(box):
    site = "lib/python3.11/site-packages"
    box.write("old/pyvenv.cfg", "")
    assert box.epoch(lambda: box.write("new/pyvenv.cfg", "home")) == []
    assert box.epoch(lambda: box.write(f"new/{site}/a.pth", "import a")) == []

    def install():
        box.write(f"old/{site}/a.pth", "import a")
        box.write(f"old/{site}/a-1.dist-info/RECORD", "a.pth,sha256=x,8\n")

    assert box.epoch(install) == []
    assert box.epoch(lambda: box.write(f"old/{site}/b.pth", "/src\nimport b"))[0][0] == "hook added"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "emptied"),
        (bytes(9000), "filled with zeros"),
        (random.Random(1).randbytes(4096), "text overwritten with binary noise"),
        (bytes(9000) + b"x", None),
        ("héllo wörld, in another encoding".encode("latin-1"), None),
        ("héllo wörld, in another encoding".encode("utf-16"), None),
    ],
    ids=range(6),
)
def test_emptied(box, content, words):
    box.write("notes", "some text\n")
    expected = [("emptied", f"{words}, was 10 B", "data")] * bool(words)
    assert box.epoch(lambda: box.write("notes", content)) == expected


def test_a_flood_is_bounded_and_says_so(box):
    for number in range(230):
        box.write(f"f{number}", "text")
    found = box.epoch("truncate -s 0 f*")
    assert len(found) == 200 and found[-1][1].endswith("and 30 more like it, not listed")
