"""Rules reach running sandboxes, tool calls and a hub, and findings say where they arose."""

import json
import socket
import subprocess

from sandtrail.home.layout import Home
from sandtrail.record.journal import Kind, read_entries
from tests.support import (
    assert_one_clear_line,
    matching,
    new_trace,
    otlp_json,
    tool_span,
    wait_for,
)


def rule(name, when, severity="high"):
    return f'[[rule]]\nid = "{name}"\nseverity = "{severity}"\nsays = "{name} met"\nwhen = {when}\n'


def writing(name, **more):
    return rule(name, f'{{ kind = "file.open", written = "/{name}$" }}', **more)


def tool_call(tool, arguments):
    hook = {"session_id": "s", "tool_use_id": "t", "tool_name": tool, "tool_input": arguments}
    return "; ".join(
        f"echo '{json.dumps(hook | {'hook_event_name': event})}' | sandtrail hook"
        for event in ("PreToolUse", "PostToolUse")
    )


def test_a_changed_rule_reaches_a_running_sandbox_and_its_child(alone, tmp_path):
    rules, own = alone.home / "rules", alone.workspace / "own.toml"
    own.write_text(writing("own"))
    (policy := tmp_path / "policy.toml").write_text("[children]\ncount = 1")
    with alone.created("--rules=own.toml", f"--policy={policy}") as name:
        child = alone("exec", "-q", name, "--", "sandtrail", "create").stdout.strip()

        def failing(script):
            done = alone("exec", "-q", "--fail-on=high", name, "--", "sh", "-c", script)
            assert done.returncode == 122, done.stderr
            return {word for word in ("own", "new") if f"{word} met" in done.stderr}

        def noted(words):
            return wait_for(
                lambda: all(
                    any(words in note for note in record["notes"])
                    for record in alone.show(name)["sandboxes"]
                )
            )

        rules.mkdir()
        (rules / "a.toml").write_text(writing("new"))
        alone("exec", "-q", name, "--", "sed", "-i", "s/high/info/", "own.toml")
        noted("(added new)")
        noted(f"a sandbox can write in {alone.workspace}")
        assert failing("touch own new") == {"own", "new"}
        assert failing(f"sandtrail exec {child} -- touch own new") == {"own", "new"}

        with alone.start("exec", "-q", name, "--", "sh", "-c", "echo; exec cat") as running:
            running.stdout.readline()
            (rules / "a.toml").write_text("[[rule")
            assert b"earlier rules stay in force" in running.stderr.readline()
            running.communicate()
        assert failing("touch new") == {"new"}
        assert_one_clear_line(alone("scan"), 2, "a.toml is not valid TOML")
        (rules / "a.toml").unlink()
        noted("(removed new)")
        assert failing("touch own new") == {"own"}


def test_tool_call_rules_count_for_fail_on_and_are_stored_once(sandtrail, tmp_path):
    def run(tool, arguments, *options, status):
        script = tool_call(tool, arguments)
        return sandtrail.shell(script, "--fail-on=high", *options, status=status)

    drop = {"query": "DROP TABLE customers"}
    failed = run("sql", drop, status=122)
    (found,) = failed.findings()
    assert found["rule"] == "destructive-sql-in-tool-call" and found["user"] and found["host"]
    assert failed.stderr.count("the tool sql") == 2  # in the summary, and as the reason

    (tmp_path / "r.toml").write_text(rule("deploys", '{ kind = "tool", tool = "deploy" }'))
    (policy := tmp_path / "policy.toml").write_text(
        '[rules]\nfiles = ["r.toml"]\ndisable = ["destructive-sql-in-tool-call"]'
    )
    assert run("sql", drop, f"--policy={policy}", status=0).findings() == []
    given = run("deploy", drop, f"--policy={policy}", status=122)
    assert [finding["rule"] for finding in given.findings()] == ["deploys"]


def test_a_tool_call_that_ran_nothing_has_its_traces_sandbox_or_else_its_host(sandtrail):
    (trace_id, parent), (lone_id, _) = new_trace(), new_trace()
    run = sandtrail.shell("true", f"--traceparent={parent(1)}")
    spans = [tool_span(t, 2, '{"sql": "DROP TABLE t"}') for t in (trace_id, lone_id)]
    sandtrail("import", "-", stdin=otlp_json(*spans).replace(b'"shell"', b'"sql"'))
    (found,), (lone,) = run.findings(), sandtrail.json_lines("findings", lone_id)
    assert (found["sandbox"], lone["sandbox"]) == (run.name, "")
    assert (lone["host"], lone["user"]) == (found["host"], found["user"]) != (None, None)
    sandtrail.shell("true", f"--traceparent={parent(3)}")
    sandtrail("import", "-", stdin=otlp_json(tool_span(trace_id, 3, "true")))
    assert sandtrail.json_lines("findings", trace_id) == [found]


def test_a_hubs_rules_judge_what_arrives_once_through_a_restart(alone, tmp_path):
    hub, host = alone, alone.but(home=tmp_path / "host")
    token = hub("token", "create", "one", "--role=ingest").stdout.strip()
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    settings = f'hub = "http://127.0.0.1:{port}"\nhub_token = "{token}"\nhost_name = "one"'
    Home.open(host.home).config.write_text(settings)
    sequence = writing("second") + 'after = { kind = "file.open", written = "/first$" }\n'
    for home, text in (
        (hub.home, writing("first") + sequence + writing("shared") + writing("milder")),
        (host.home, writing("shared") + writing("milder", severity="info")),
    ):
        (home / "rules").mkdir()
        (home / "rules/r.toml").write_text(text)

    def serve():
        serving = hub.start("serve", f"--port={port}", stderr=subprocess.DEVNULL)
        wait_for(lambda: hub.processes("sandtrail_collector") == [serving.pid])
        return serving

    def await_finding(name):
        wait_for(lambda: matching(hub.json_lines("findings"), rule=name))

    try:
        with host.created() as name:
            with serve() as serving:
                host("exec", "-q", name, "--", "touch", "shared", "milder", "first")
                await_finding("first")
                serving.terminate()
            with serve() as serving:
                host("exec", "-q", name, "--", "touch", "second")
                await_finding("second")
                found = hub.json_lines("findings")
                serving.terminate()
    finally:
        host("down")
    assert sorted((f["rule"], f["severity"], f["count"], f["host"]) for f in found) == [
        ("first", "high", 1, "one"),
        ("milder", "high", 1, "one"),
        ("milder", "info", 1, "one"),
        ("second", "high", 1, "one"),
        ("shared", "high", 1, "one"),
    ]
    written = b"".join(
        entry.lines
        for path in (hub.home / "spans").iterdir()
        for entry in read_entries(path, only=[Kind.FINDINGS])
    )
    assert written.count(b"first met") == 1 and b"shared met" not in written
