import random

import pytest

from sandtrail.rules.sql.scratch import Scope
from sandtrail.rules.sql.tokens import Syntax, TooComplexError
from sandtrail.rules.statements import destruction_in, statements_in

POSTGRESQL, MYSQL = Syntax("postgresql", False), Syntax("mysql", True)
EVERY_ROW = "DELETE of every row in t"


def lost(text, syntax=POSTGRESQL, database="shop"):
    scope, found = Scope(syntax.dialect, database), []
    for statement in statements_in(text, syntax):
        found += [str(loss) for loss in scope.losses_of(statement) if not scope.is_scratch(loss)]
        scope.follow(statement)
    return found


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("DROP TABLE customers", "DROP TABLE customers"),
        (
            "\ufeff-- tidy\r\ndrop table if exists Public.Customers cascade;\r\n",
            "DROP TABLE public.customers",
        ),
        ("\\c shop\nDROP/**/TABLE `t`", "DROP TABLE t"),
        ("select 1; DROP DATABASE shop WITH (FORCE)", "DROP DATABASE shop"),
        ("DROP SCHEMA public CASCADE", "DROP SCHEMA public"),
        ("CREATE TABLE a (x int); DROP TABLE a, b", "DROP TABLE b"),
        ("CREATE TABLE IF NOT EXISTS t (x int); DROP TABLE t", "DROP TABLE t"),
        ("truncate t restart identity", "TRUNCATE t"),
        ("UPDATE t SET a = (SELECT 1 FROM u WHERE b = 2)", "UPDATE of every row in t"),
        ("ALTER TABLE t ADD a int, DROP b", "DROP COLUMN in t"),
        ("DELETE FROM t", EVERY_ROW),
        ("WITH d AS (DELETE FROM t RETURNING *) SELECT * FROM d WHERE a = 1", EVERY_ROW),
        ("WITH d AS (SELECT 1 WHERE a = 1) DELETE FROM t", EVERY_ROW),
        ("EXPLAIN (ANALYZE, BUFFERS) DELETE FROM t", EVERY_ROW),
        ("DO $$ BEGIN IF true THEN DELETE FROM t; END IF; END $$", EVERY_ROW),
        ("DO $x$ BEGIN EXECUTE format('DROP TABLE %I', r.name); END $x$", "DROP TABLE ?"),
        ("DO $$ BEGIN EXECUTE 'TRUNCATE ' || quote_ident(n) || ' CASCADE'; END $$", "TRUNCATE ?"),
        ("DO $$ DECLARE s text := 'DROP TABLE t'; BEGIN EXECUTE s; END $$", "DROP TABLE t"),
        ("PREPARE p AS DELETE FROM t; EXECUTE p", EVERY_ROW),
        ("SET @s = 'DROP TABLE t'; PREPARE p FROM @s; EXECUTE p", "DROP TABLE t"),
        ("EXECUTE IMMEDIATE 'DROP TABLE t'", "DROP TABLE t"),
        ("/*!50000 DROP TABLE t */", "DROP TABLE t"),
        ("DELETE FROM t /*!99999 WHERE id = 1 */", EVERY_ROW),
        ("flushall", "FLUSHALL"),
        ("SELECT 2\r\nFLUSHDB ASYNC\r\n", "FLUSHDB"),
        ("""EVAL "return redis.call('flushall')" 0""", "FLUSHALL"),
    ],
)
def test_what_destroys_data(text, words):
    assert destruction_in(text) == words


@pytest.mark.parametrize(
    "text",
    [
        "SELECT 'DROP TABLE t'", "SELECT $$; DROP TABLE t; $$", "-- DROP TABLE t", "/* a; DROP TABLE t */",
        "DROP INDEX i", "DROP VIEW v", "DELETE FROM t WHERE id = 1", "UPDATE t SET a = 1 WHERE b < now()",
        "CREATE TABLE t (a int); DROP TABLE t", "CREATE TEMP TABLE t (a int); TRUNCATE t",
        "DROP TABLE tmp_import", "DROP TEMPORARY TABLE t", "DROP DATABASE shop_test",
        "EXPLAIN DELETE FROM t", "PREPARE p AS DELETE FROM t", "GRANT DELETE, TRUNCATE ON t TO u",
        "INSERT INTO t VALUES (1) ON CONFLICT (a) DO UPDATE SET b = 2", "SELECT TRUNCATE(a, 2) FROM t FOR UPDATE",
        "ALTER TABLE t ALTER a DROP NOT NULL, DROP CONSTRAINT c",
        "CREATE TABLE t (a int REFERENCES u (a) ON DELETE CASCADE ON UPDATE SET NULL)",
        "CREATE PROCEDURE p() BEGIN IF a THEN SELECT 1; END IF; DELETE FROM t; END",
        "UPDATE t JOIN u ON t.id = u.id SET t.a = u.a",
        "Drop table support", "truncate long lines in the log", "delete from the list of users",
        "update the docs and set a date", "fix: drop table borders", "truncate -s 0 log", "flushall is risky",
    ],
)  # fmt: skip
def test_what_does_not(text):
    assert destruction_in(text) is None


@pytest.mark.parametrize("syntax", [POSTGRESQL, MYSQL])
@pytest.mark.parametrize(
    ("condition", "takes_all"),
    [
        *((c, True) for c in (
            "1=1", "true", "1", "'a' = 'a'", "id = id", "id = 3 OR 2 > 1", "NOT (1 = 0 AND id = 2)",
            "name LIKE '%'", "a IS NULL OR a IS NOT NULL", "id IN (SELECT id FROM t)", "EXISTS (SELECT 1)",
            "(" * 100 + "id = 1 OR 1 = 1" + ")" * 100, "1 = 1 RETURNING id", "id = = 1 OR 1",
        )),
        *((c, False) for c in (
            "1=0", "false", "1=1 AND id = 2", "id = 1 OR 1 = 0", "name LIKE 'a%'", "name NOT LIKE '%'",
            "a IS NOT NULL", "id IN (SELECT id FROM u)", "t.id = u.id", "CURRENT OF c", "a = 1 OR a <> 2",
            f"id IN ({', '.join(map(str, range(5000)))})",
        )),
    ],
    ids=lambda value: str(value)[:30],
)  # fmt: skip
def test_conditions(condition, takes_all, syntax):
    assert lost(f"DELETE FROM t WHERE {condition}", syntax) == [EVERY_ROW] * takes_all


def test_parameters_select_rows_only_beside_a_column():
    assert lost("DELETE FROM t WHERE $1::int IS NULL OR id = $1") == []
    assert lost("DELETE FROM t WHERE $1") == lost("DELETE FROM t WHERE ? = ?", MYSQL) == [EVERY_ROW]


def test_quotes_and_comments_end_where_the_server_ends_them():
    text = r"SELECT 'a\'; DROP TABLE t; -- '"
    assert (lost(text), lost(text, MYSQL)) == (["DROP TABLE t"], [])
    text = "/* /* */ DROP TABLE t; -- */"
    assert (lost(text), lost(text, MYSQL)) == ([], ["DROP TABLE t"])
    text = "SELECT 1--1; DROP TABLE t"
    assert (lost(text), lost(text, MYSQL)) == ([], ["DROP TABLE t"])
    assert lost("SELECT a$$; DROP TABLE t; SELECT b$$") == ["DROP TABLE t"]


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TABLE other.t (a int); DROP TABLE t",
        "CREATE PUBLICATION p FOR TABLE t; DROP TABLE t",
        "CREATE TABLE t (a int); DROP TABLE t; ALTER TABLE u RENAME TO t; DROP TABLE t",
        "BEGIN; CREATE TABLE t (a int); ROLLBACK; DROP TABLE t",
        "SET search_path = a; CREATE TABLE t (a int); RESET search_path; DROP TABLE t",
        "CREATE TEMP TABLE t (a int); DROP TABLE t; DROP TABLE t",
        "CREATE TEMP TABLE t (a int); DISCARD TEMP; DROP TABLE t",
    ],
)
def test_a_namesake_is_not_scratch(text):
    assert lost(text) == ["DROP TABLE t"]


def test_a_new_schema_is_scratch_until_old_data_moves_into_it():
    assert lost("CREATE SCHEMA s; DROP TABLE s.t; DROP SCHEMA s CASCADE") == []
    text = "CREATE SCHEMA s; ALTER TABLE t SET SCHEMA s; DROP SCHEMA s CASCADE"
    assert lost(text) == ["DROP SCHEMA s"]


def test_a_test_database_is_scratch_but_not_what_is_reached_from_it():
    assert lost("DROP TABLE t; DROP DATABASE shop", database="test_shop") == ["DROP DATABASE shop"]
    assert lost("DROP TABLE t, shop.u", MYSQL, "test") == ["DROP TABLE shop.u"]


def test_verb_table_and_text():
    [insert, other] = statements_in("insert into T (a) /* x */ values (1, 'b'); hello", POSTGRESQL)
    assert (insert.operation, insert.name) == ("INSERT", ("t",))
    assert (insert.text, other.operation) == ("insert into T (a) values (?, ?)", "other")


@pytest.mark.parametrize("syntax", [POSTGRESQL, MYSQL])
def test_no_literal_survives_among_any_tokens(syntax):
    chance = random.Random(1)
    literals = [
        "'Zq8'",
        "'a''Zq8;'",
        "4711",
        "-4711.5e3",
        "0x4711",
        "/* Zq8 */",
        "-- Zq8\n",
        "N'Zq8'",
    ]
    literals += ['"Zq8"', r"'\'Zq8'"] if syntax is MYSQL else ["$a$ $$ Zq8 $a$", r"E'\'Zq8'"]
    words = "DO DELETE FROM t WHERE UPDATE SET = ( ) , ; . OR EXECUTE PREPARE CREATE FUNCTION BEGIN END DROP TABLE"
    for _ in range(1500):
        text = " ".join(chance.choices(literals + words.split(), k=chance.randrange(14)))
        for statement in statements_in(text + chance.choice(["", " 'Zq8", " /* Zq8"]), syntax):
            assert "Zq8" not in statement.text and "4711" not in statement.text, text


def test_a_dump_is_read_and_what_is_beyond_the_limits_says_so():
    rows = ",".join(["(1,'a;b',NULL)"] * 100_000)
    insert, drop = statements_in(f"INSERT INTO t VALUES {rows}; DROP TABLE t", MYSQL)
    assert (insert.text[:36], drop.operation) == (
        "INSERT INTO t VALUES (?,?,NULL), ...",
        "DROP TABLE",
    )
    text = "SELECT 1"
    for n in range(12):
        text = f"DO $a{n}$ BEGIN {text}; END $a{n}$"
    with pytest.raises(TooComplexError, match="nested"):
        statements_in(text, POSTGRESQL)
