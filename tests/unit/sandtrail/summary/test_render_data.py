from sandtrail.model.findings import Finding
from sandtrail.options.needs import Needs
from sandtrail.summary.effects import effects_of
from sandtrail.summary.event_lines import event_details
from sandtrail.summary.render import Room, effect_sections, finding_line, finding_lines
from sandtrail.summary.touched import Subject, judge
from sandtrail_collector.sinks.otlp.effect_spans import effect_spans
from tests.unit.sandtrail.summary.builders import call, event, net, sandbox

BLOCKED = {"verdict": "blocked", "error": "EACCES", "reason": "no-drops"}
WORDS = "table customers dropped, 1,206 rows"


def sql(operation, table=None, **fields):
    usual = {"dialect": "postgresql", "database": "shop", "domain": "db"}
    text = None if operation == "unread" else f"{operation} {table}"
    return net(
        "sql", port=5432, operation=operation, target=table, statement=text, **usual | fields
    )


def content(detail, stake):
    fields = {"operation": "table dropped", "target": "customers", "detail": detail, "stake": stake}
    return event("content.change", "/workspace/prod.db", **fields)


def sections(*events):
    return effect_sections(effects_of(events), Room(section_lines=1), brief=True)


def test_lost_data_is_named_beside_its_file_before_all_else():
    minor = [content(f"table t{n} gained 1 row", "nothing") for n in range(5)]
    assert sections(*minor, content(WORDS, "data")) == {
        "content": [f"prod.db: {WORDS}", "prod.db: table t0 gained 1 row, and 4 more"]
    }


def test_statements_are_counted_and_those_that_matter_stand_alone():
    assert sections(
        *[sql("SELECT", "orders")] * 1200,
        sql("INSERT", "orders", error="23505"),
        sql("DROP TABLE", "tmp", stake="nothing"),
        sql("unread", database=None, reason="it uses TLS"),
        sql("DROP TABLE", "customers", stake="data", verdict="approved"),
        sql("TRUNCATE", "orders", stake="data", **BLOCKED),
    ) == {
        "database": [
            "DROP TABLE customers on db:5432/shop (approved, destroys data)",
            "not read: postgresql db:5432 (it uses TLS)",
            "postgresql db:5432/shop: DROP TABLE tmp, SELECT orders ×1,200, INSERT orders (failed)",
        ],
        "refused": ["TRUNCATE orders on db:5432/shop (by a rule: no-drops)"],
    }


def test_the_new_kinds_are_no_connection_and_no_file():
    events = [sql("SELECT", "a"), sql("SELECT", "b", error="42P01"), content(WORDS, "data")]
    effects = effects_of(events)
    assert not (effects.connections or effects.refused or effects.changed or effects.created)
    assert Needs.of([*events, sql("DROP TABLE", "a", **BLOCKED)]) == Needs()
    boxes = [sandbox(workspace="/home/a")]
    assert judge(Subject.parse("customers", boxes), boxes, events).answer == "no"


def test_what_a_rule_blocked_comes_before_other_refusals():
    assert sections(
        *(event("file.delete", f"/etc/{n}", error="EROFS") for n in range(3)),
        event("file.rename", "/workspace/a", target="/workspace/b c", routine=True, **BLOCKED),
        net("http", method="POST", url="http://a/", **BLOCKED),
    )["refused"] == [
        'rename a → "b c" (by a rule: no-drops)',
        "POST http://a/ (by a rule: no-drops)",
        "delete /etc/0 (EROFS), and 2 more",
    ]


def test_event_lines():
    assert event_details(content(WORDS, "data")) == f"/workspace/prod.db: {WORDS} [data at stake]"
    assert event_details(sql("DROP TABLE", "a", **BLOCKED)) == (
        "postgresql db:5432/shop: DROP TABLE a refused by a rule: no-drops (EACCES)"
    )
    assert event_details(sql("unread", reason="TLS")) == "postgresql db:5432/shop: not read: TLS"
    assert event_details(sql("SELECT", "a", error="42P01")).endswith("SELECT a (failed: 42P01)")


def test_a_connection_that_was_refused_as_unread_names_its_cure():
    lines = sections(sql("unread", **BLOCKED | {"reason": "add --inspect db:5432"}))
    assert lines["refused"][0].startswith("unread statements on db:5432/shop")
    assert lines["to permit"] == ["--inspect db:5432"]


def test_a_finding_says_that_its_act_was_stopped_however_minor_it_is():
    finding = Finding(
        id="f", rule="r", severity="low", message="rm: a", time_ns=1, sandbox="a", sandbox_id="a",
        events=[], response="block",
    )  # fmt: skip
    assert finding_lines([finding], Room()) == ["finding    LOW rm: a (blocked)"]
    finding.response = "ask"
    assert finding_line(finding) == "rm: a (r, approved by a person)"


def test_statements_and_contents_are_exported_as_spans():
    events = [sql("SELECT", f"t{n}") for n in range(20)]
    events += [sql("DROP TABLE", "customers", stake="data", error="42501"), content(WORDS, "data")]
    spans = {s.name: s for s in effect_spans(sandbox(), call("c", "s"), events, "", late=False)}
    assert {"13 more statements", f"prod.db: {WORDS}"} < spans.keys()
    assert spans["DROP TABLE customers"].attributes.items() >= {
        "db.system.name": "postgresql", "db.namespace": "shop", "db.operation.name": "DROP TABLE",
        "db.collection.name": "customers", "db.query.text": "DROP TABLE customers",
        "db.response.status_code": "42501", "server.address": "db", "server.port": 5432,
    }.items()  # fmt: skip
