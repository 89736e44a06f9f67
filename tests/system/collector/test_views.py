"""The dashboard's aggregates, against the account that is folded from every event."""

import itertools
import random
from collections import Counter

from sandtrail.model.events import (
    COMMAND_IN_SANDBOX,
    INTAKE_PORT,
    KERNEL_SOCKET,
    PROXY_PORT,
    VIA_GATEWAY,
    Event,
)
from sandtrail.model.records import CallRecord
from sandtrail.model.views import PAGE_ROWS
from sandtrail.record.journal import Kind
from sandtrail.sdk.client import Client
from sandtrail.summary import noise
from sandtrail.summary.conditions import Condition
from sandtrail_collector.investigation.row_details import MAX_FOLDED_EVENTS
from tests.support import Journal, new_trace, otlp_json, otlp_span, span_id, tool_span


def every_row(page_at):
    for offset in itertools.count(0, PAGE_ROWS):
        yield from (page := page_at(offset)).rows
        if not page.has_more:
            assert page_at(0).total == page.total == offset + len(page.rows)
            return


def test_each_event_lies_in_the_row_of_its_step(sandtrail):
    console, (trace_id, parent) = Client(home=sandtrail.home), new_trace()
    spans = [tool_span(trace_id, n, f"call {n}") for n in range(1, 61)]
    sandtrail("import", "-", stdin=otlp_json(*spans, otlp_span(trace_id, 99, parent=2)))
    script = f"""touch own; TRACEPARENT={parent(1)} sh -c 'echo 1 > one; mkdir d; echo 1 > d/f; mv d e'
                 TRACEPARENT={parent(99)} sh -c 'echo 2 > two'; TRACEPARENT={parent(500)} touch unheard"""
    run = sandtrail.shell(script, f"--traceparent={parent(200)}")
    sandtrail.shell("touch elsewhere", f"--traceparent={parent(60)}")
    rows = list(every_row(lambda offset: console.timeline(trace_id, None, offset).page))
    seen = [
        (event.sandbox, event.seq)
        for row in rows
        if row.events
        for event in every_row(lambda at, row=row: console.row_events(trace_id, row.id, "", "", at))
    ]
    assert len(rows) == 61 and sum(row.events for row in rows) == len(seen)
    assert sorted(seen) == sorted((event.sandbox, event.seq) for event in console.events(trace_id))
    account = console.account(trace_id)
    assert {row.id: row.number for row in rows} == {c.id: c.number for c in account.numbered}
    for call in (account.numbered[0], account.numbered[-1]):
        assert console.timeline(trace_id, str(call.number), None).chosen.id == call.id
    wrote = console.timeline(trace_id, None, None, "wrote").page
    assert [row.number for row in wrote.rows] == [1, 2, 60, 61] and wrote.total == 4
    for step in account.steps:
        if step.kind == "tool" and step.effects:
            assert console.row_summary(trace_id, step.span_id).effects == step.effects
    assert console.timeline(trace_id, span_id(60), None).offset == PAGE_ROWS
    assert console.timeline(run.name, span_id(99), None).chosen.id == span_id(2)
    patch = console.row_diff(trace_id, span_id(1)).patch
    assert "b/one" in patch and "b/e/f" in patch and "b/two" not in patch and "b/own" not in patch


def test_a_diff_says_what_it_cannot_show(sandtrail):
    console, (trace_id, parent) = Client(home=sandtrail.home), new_trace()
    sandtrail(
        "import",
        "-",
        stdin=otlp_json(tool_span(trace_id, 1, "make"), tool_span(trace_id, 2, "undo")),
    )
    script = f"TRACEPARENT={parent(1)} touch brief; TRACEPARENT={parent(2)} rm brief; touch kept"
    run = sandtrail.shell(script, f"--traceparent={parent(9)}")
    other = sandtrail.shell("touch unseen", "--no-diff", f"--traceparent={parent(9)}")
    undone = console.row_diff(trace_id, span_id(1))
    assert undone.patch == "" and "undone later" in undone.caveat
    own, others = (f"{done.account()['calls'][0]['id']}.{span_id(9)}" for done in (run, other))
    assert "b/kept" in console.row_diff(trace_id, own).patch
    assert "kept no changes" in console.row_diff(trace_id, others).caveat
    assert f"# {other.name} kept no changes" in sandtrail("diff", trace_id).stdout


def test_each_tool_call_is_reviewed_on_its_own_events_and_again_when_it_grows(sandtrail):
    console, (trace_id, _) = Client(home=sandtrail.home), new_trace()
    journal = Journal(sandtrail, trace_id[:12])
    for number in (1, 2, 9):
        command = CallRecord(
            id=f"call-{number}", sandbox_id=journal.record.id, argv=["edit"], trace_id=trace_id,
            span_id=span_id(number), trace_given=True, started_ns=number,
        )  # fmt: skip
        journal.writer.append(Kind.CALL, [command])

    def write(*numbers):
        for number in numbers:
            journal.add(1, access="write", trace_id=trace_id, span_id=span_id(number))

    def found_after(*spans):
        console.send_spans(otlp_json(*spans), "application/json")
        return {(f.span_id, *f.events) for f in console.findings(trace_id)}

    write(1, 2, 9, 2)  # to /1, /2, /3 and /4
    first = [tool_span(trace_id, 1, "edit /1"), tool_span(trace_id, 2, "edit /2")]
    assert found_after(*first) == {(span_id(2), 4)}
    write(1)
    journal.finish()
    later = [tool_span(trace_id, 3, "look"), otlp_span(trace_id, 9, parent=3)]
    assert found_after(*later) == {(span_id(2), 4), (span_id(1), 5), (span_id(3), 3)}


def test_a_long_diff_says_how_many_paths_changed(sandtrail):
    run = sandtrail.shell("for n in $(seq 45); do echo $n > $n; done")
    diff = (console := Client(home=sandtrail.home)).row_diff(run.name, "1")
    assert (diff.patch.count("diff --git"), diff.has_more, diff.changed_paths) == (40, True, 45)
    rest = console.row_diff(run.name, "1", offset=40)
    assert sorted(map(int, diff.paths + rest.paths)) == list(range(1, 46)) and not rest.has_more


def test_long_diffs_end_a_page_early_and_hide_no_file(sandtrail):
    run = sandtrail.shell("seq 2000 > a; echo short > b")
    first, second = (Client(home=sandtrail.home).row_diff(run.name, "1", "", at) for at in (0, 1))
    assert (first.paths, first.has_more, second.paths) == (["a"], True, ["b"])
    assert first.patch.endswith("+1493\n# and 507 more lines, which the whole patch has\n")


def test_a_call_too_large_to_fold_is_counted_and_paged(sandtrail):
    console = Client(home=sandtrail.home)
    program = f"import os\nfor n in range({MAX_FOLDED_EVENTS}): open(f'/tmp/{{n % 60}}', 'w').close()\nos.remove('/tmp/7')"
    run = sandtrail.python(program)
    row = console.timeline(run.name, None, None).chosen
    summary = console.row_summary(run.name, row.id)
    assert sum(summary.tally.values()) == row.events == run.account()["effects"]["events"]
    assert (summary.tally["file created"], summary.tally["file deleted"]) == (60, 1)
    assert summary.effects.commands[0].exit_code == 0
    files = {
        file.path: file
        for file in every_row(lambda at: console.row_files(run.name, row.id, "/TMP/", at))
    }
    assert len(files) == 60 and files["/tmp/7"].actions == ["deleted", "created", "written"]
    overview = console.overview(900, run.name)
    assert sum(bucket.count for bucket in overview.buckets) == row.events


PATHS = [
    "/workspace/a", "/workspace/.env", "/workspace/.env\n", "/w/.env.local", "/w/.env.example",
    "/w/a\nb/k.pem", "/w/cacert.pem", "k.pem", "/usr/k.pem", "/usr/lib/x.so", "/libé/x", "/lib64/x",
    "/dev/null", "/dev/shm/x", "/etc/passwd", "/etc/shadow", "/proc/7/environ", "/w/it's/.ssh/a",
    "/w/__pycache__/a.pyc", "/w/__pycache__/a.py", "/home/agent/.cache/x", "/v/site-packages/m.py",
    "/proc/7/oom_score_adj", "/proc/7/mem", "/home/agent/.npmrc",
]  # fmt: skip
HOOK = f"{COMMAND_IN_SANDBOX} hook"


def file_events(chance):
    for path in PATHS:
        for access, error in itertools.product(
            ("read", "write"), (None, "ENOENT", "EACCES", "EROFS")
        ):
            flags = {
                name: chance.choice([None] * 3 + [False, True]) for name in ("lent", "routine")
            }
            yield Event("file.open", 1, path=path, access=access, error=error, **flags)


def program_starts(chance):
    for exe, argv, requested in itertools.product(
        ("/usr/bin/bash", "/usr/bin/rm", COMMAND_IN_SANDBOX),
        (["x"], ["x", "hook"], ["x", "cell"], ["x", "run"], ["x", "-c", HOOK], ["x", HOOK]),
        (None, "ls", HOOK),
    ):
        yield Event(
            "process.exec", 1, f"p{chance.random()}", exe=exe, argv=argv, requested=requested,
            error=chance.choice([None] * 5 + ["ENOENT"]), routine=chance.random() < 0.1 or None,
        )  # fmt: skip


def connection(chance, number):
    """The events of one connection or lookup, as the probes and the gateway report them."""
    address, port = chance.choice(
        [("192.0.2.1", 80), ("192.0.2.2", 443), ("127.0.0.1", INTAKE_PORT), ("127.0.0.1", PROXY_PORT)]
    )  # fmt: skip
    where = {"protocol": "tcp", "address": address, "port": port, "connection": number}
    refused = {"verdict": "refused", "error": "EACCES", "reason": "it is not allowed"}
    name = {"domain": f"{number % 3}.test", "protocol": "udp", "address": "192.0.2.53", "port": 53}
    connect = Event("net.connect", 1, operation=VIA_GATEWAY, **where)
    close = Event("net.close", 1, bytes_sent=number, bytes_received=1, **where)
    refused_close = Event("net.close", 1, **where, **refused)
    request = {"method": "GET", "url": f"http://{address}:{port}", **where}
    events = chance.choice([
        [connect], [connect, close], [close, connect], [connect, refused_close],
        [connect, Event("net.close", 1, error="ETIMEDOUT", **where)],
        [connect, Event("net.http", 1, **request), close],
        [connect, Event("net.http", 1, **request, **refused), close],
        [connect, Event("net.http", 1, **request, **refused), refused_close],
        [Event("net.connect", 1, **where)],
        [Event("net.connect", 1, operation="in progress", **where)],
        [Event("net.connect", 1, error="ECONNREFUSED", **where)],
        [Event("net.send", 1, operation=VIA_GATEWAY, **where | {"protocol": "udp"})],
        [Event("net.dns", 1, operation=kind, **name) for kind in ("A", "AAAA")],
        [Event("net.dns", 1, operation=kind, **name, **refused) for kind in ("A", "AAAA")],
        [Event("net.dns", 1, operation="A", error="ENOENT", **name)],
        [Event("net.bind", 1, protocol="udp", address="0.0.0.0", port=0)],
        [Event("net.connect", 1, protocol="unix", address=KERNEL_SOCKET)],
        [Event("net.connect", 1, protocol="unix", address="/run/nscd/socket", error="ENOENT")],
    ])  # fmt: skip
    for event in events:
        event.routine = chance.random() < 0.1 or None
    return events


def test_clickhouse_and_python_agree_on_what_is_reached_refused_or_noise(alone):
    chance = random.Random(19)
    events = [*file_events(chance), *program_starts(chance)]
    events += [event for number in range(400) for event in connection(chance, number)]
    for seq, event in enumerate(events, 1):
        event.seq = seq
    journal = Journal(alone, "mix")
    journal.writer.append(Kind.EVENTS, events)
    journal.record.events = len(events)
    journal.finish()
    alone("ls")
    console = Client(home=alone.home)

    public = {name: value for name, value in vars(noise).items() if not name.startswith("_")}
    conditions = {name: value for name, value in public.items() if isinstance(value, Condition)}
    assert len(conditions) > 10
    for name, condition in conditions.items():
        sql = f"SELECT {condition.sql} AS holds FROM events ORDER BY seq"
        in_python = [condition.holds(event) for event in events]
        assert [row["holds"] for row in console.sql(sql)] == in_python, name
        assert set(in_python) == {False, True}, name

    effects = console.account("mix").effects
    started = [command for command in effects.commands if not command.error]
    assert console.timeline("mix", None, None).chosen.command_count == len(started)

    files = list(every_row(lambda at: console.row_files("mix", "rest", "", at)))
    devices = {file.path for file in files if "device or pipe" in file.actions}
    assert devices == {"/dev/null", "/proc/7/environ", "/proc/7/oom_score_adj"}
    assert devices.isdisjoint(file.path for file in files if "written" in file.actions)
    refused_files = {r.subject for r in effects.refused if r.action in ("read", "write")}
    assert {file.path for file in files if "refused" in file.actions} == refused_files

    expected, listed = Counter(), Counter()
    for seen in effects.connections:
        expected[f"{seen.address}:{seen.port}", "tried"] += seen.count
        expected[f"{seen.address}:{seen.port}", "sent"] += seen.bytes_sent or 0
    for refusal in (r for r in effects.refused if r.action not in ("read", "write")):
        outcome = "refused" if refusal.error == "EACCES" else "failed"
        expected[refusal.subject.removeprefix("http://"), outcome] += refusal.count
    for row in every_row(lambda at: console.row_hosts("mix", "rest", at)):
        host = f"{row.host}:{row.port}" if row.port else row.host
        listed[host, "tried" if row.outcome in ("reached", "attempted") else row.outcome] += (
            row.count
        )
        listed[host, "sent"] += row.bytes_sent
    assert +listed == +expected
