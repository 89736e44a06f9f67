"""Seals, bundles, exports, search and explain."""

import http.server
import json
import os
import signal
import subprocess
import sys
import tarfile
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sandtrail.evidence.bundle import open_bundle
from sandtrail.record import journal
from tests.support import assert_one_clear_line, new_trace, otlp_json, tool_span

HOSTILE = "<img src=x onerror=alert(1)>.pem"


@pytest.fixture
def run(alone):
    return run_in(alone)


def run_in(sandtrail):
    key = f"-----BEGIN PRIVATE KEY-----\n{'MIIEmadeUp0' * 6}\n-----END PRIVATE KEY-----\n"
    (sandtrail.workspace / HOSTILE).write_text(key)
    trace_id, traceparent = new_trace()
    sandtrail("import", "-", stdin=otlp_json(tool_span(trace_id, 1, "the tool's arguments: *.pem")))
    return sandtrail.shell(
        "cat *.pem; echo 1 > a; perl -e 'rename q(a), q(b)'", f"--traceparent={traceparent(1)}"
    )


def verdict(sandtrail, *arguments):
    done = sandtrail("verify", *arguments)
    assert done.returncode == (0 if done.stdout.startswith("intact") else 1), done.stderr
    return done.stdout


def rewritten(path, entries):
    """With a chain that holds, as someone who knows the format would make it."""
    path.unlink()
    first, *rest = ((e.kind, [*map(json.loads, e.lines.splitlines())]) for e in entries)
    writer = journal.JournalWriter(path, *first)
    for kind, items in rest:
        writer.append(kind, items)
    writer.close()


def test_verify_finds_each_kind_of_tampering(run, alone):
    assert verdict(alone, run.name).startswith("intact")
    (path,) = alone.home.glob("journals/*")
    whole, entries = path.read_bytes(), list(journal.read_entries(path))
    events = next(entry for entry in entries if entry.kind == journal.Kind.EVENTS)
    edited = journal.Entry(
        events.kind, events.lines.replace(b"/workspace", b"/elsewhere"), events.end
    )
    for forged in (
        [edited if entry is events else entry for entry in entries],
        [entry for entry in entries if entry is not events],
        [entries[0], entries[1], entries[3], entries[2], *entries[4:]],
    ):
        rewritten(path, forged)
        assert "rewritten" in verdict(alone, run.name)
    for content, words in [
        (whole[:200] + b"?" + whole[201:], "was changed"),
        (whole[: entries[-2].end.offset], "cut off"),
        (whole[:-1], "cut off"),
        (whole + b"x", "added after"),
    ]:
        path.write_bytes(content)
        assert words in verdict(alone, run.name)
    path.write_bytes(whole)
    for edit, words in [
        ("findings DELETE WHERE 1", "lacks the finding"),
        ("calls UPDATE exit_code = 9 WHERE 1", "calls differ"),
        ("sandboxes UPDATE user = 'other' WHERE 1", "describes the sandbox otherwise"),
        ("events UPDATE path = '/x' WHERE seq = 3", "at event 3"),
    ]:
        alone("down")
        program = "import pathlib, sys; from sandtrail_collector.store.clickhouse import Store; Store(pathlib.Path(sys.argv[1])).command(sys.argv[2])"
        statement = f"ALTER TABLE {edit} SETTINGS mutations_sync = 1"
        subprocess.run(
            [sys.executable, "-c", program, alone.home / "database", statement], check=True
        )
        assert words in verdict(alone, run.name)


def test_a_crash_is_told_from_a_cut(alone):
    with alone.created() as name:
        alone("exec", name, "--", "true")
        assert "still running" in verdict(alone, name)
        os.kill(*alone.processes("sandtrail_runner"), signal.SIGKILL)
    assert "its recorder crashed, and no edit shows" in verdict(alone, name)
    assert [finding["rule"] for finding in alone.json_lines("findings", name)] == ["gap"]


def test_a_bundle_verifies_and_imports_elsewhere_and_no_bit_can_flip(run, alone, tmp_path):
    bundle, key, flipped = (tmp_path / name for name in ("evidence.tar", "key.pem", "flipped"))
    alone("acknowledge", run.findings()[0]["id"])
    assert alone("export", run.name, "--format=bundle", "--output", bundle).returncode == 0
    key.write_text(alone("key").stdout)
    with tarfile.open(bundle) as archive:
        assert archive.getnames()[-1] == "seal.json"

    other = alone.but(home=tmp_path / "other")
    assert_one_clear_line(other("verify", bundle), 2, "--key")
    assert verdict(other, bundle, "--key", key).startswith("intact")
    (tmp_path / "wrong.pem").write_text(other("key").stdout)
    assert "another key" in verdict(other, bundle, "--key", tmp_path / "wrong.pem")
    assert not (other.home / "database").exists()
    try:
        assert other("import", bundle, "--key", key).returncode == 0
        assert other.show(run.name) == run.account()
        assert verdict(other, run.name).startswith("intact")
    finally:
        other("down")

    whole = bundle.read_bytes()

    @settings(max_examples=1000, suppress_health_check=list(HealthCheck))
    @given(
        st.integers(0, len(whole) - 1) | st.integers(len(whole) - 2048, len(whole) - 1200),
        st.integers(0, 7),
    )
    def a_flipped_bit_is_found(place, bit):
        flipped.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << bit]) + whole[place + 1 :])
        with open_bundle(flipped) as opened:
            assert opened.problem

    a_flipped_bit_is_found()
    assert "NOT INTACT" in verdict(other, flipped, "--key", key)


def test_the_other_formats(sandtrail):
    run = run_in(sandtrail)

    def exported(form):
        return sandtrail("export", run.name, f"--format={form}", "--output=-").stdout

    assert [*map(json.loads, exported("jsonl").splitlines())] == run.events()
    *events, finding = map(json.loads, exported("ocsf").splitlines())
    assert [event["unmapped"] for event in events] == run.events()
    (rename,) = (event for event in events if event["type_uid"] == 100105)
    assert (rename["file"]["name"], rename["file_result"]["path"]) == ("a", "/workspace/b")
    assert (finding["class_uid"], finding["severity_id"]) == (2004, 3)
    assert finding["finding_info"]["related_events"][0]["uid"] in {
        e["metadata"]["uid"] for e in events
    }
    page = exported("html")
    assert "<img" not in page and "&lt;img src=x" in page and "the tool&#x27;s arguments" in page


def test_search(run, alone):
    def found(*arguments, stdin=b""):
        done = alone("search", *arguments, "--json", stdin=stdin)
        return {(hit["sandbox"], hit["where"]) for hit in map(json.loads, done.stdout.splitlines())}

    labelled = alone.shell(
        "/usr/bin/true $MY_TOKEN; cat b", "--label=team=x", "--env=MY_TOKEN=made-up-token"
    )
    unrecorded = alone.shell("true", "--record=none")
    assert found("TOOL'S ARG") == {(run.name, "tool call")}
    assert found("/workspace/b") == {(run.name, "file.rename"), (labelled.name, "file.open")}
    assert found(f"{alone.workspace}/b") == found("/workspace/b")
    assert found("/workspace/b", "--label=team=x", "--since=1h") == {(labelled.name, "file.open")}
    assert (
        found("/workspace/b", "--until=2020-01-01")
        == found("b", "--user=nobody")
        == found("%_%")
        == set()
    )
    assert found("--secret", stdin=b"made-up-token\r\n") == {(labelled.name, "process.exec")}
    empty = alone("search", "nowhere").stderr
    assert f"{unrecorded.name} (" in empty and run.name not in empty


def test_explain_checks_a_scripted_models_citations(sandtrail):
    run = run_in(sandtrail)
    (read,) = run.findings()[0]["events"]
    (rename,) = (event["seq"] for event in run.events("--kind=file.rename"))
    statements = [
        {"text": "perl renamed /workspace/a.", "events": [rename]},
        {"text": "It deleted /etc/passwd.", "events": [read]},
        {"text": "It phoned home.", "events": [99999]},
        {"text": "It meant well.", "events": []},
    ]
    asked = []

    class Model(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            content = f"```json\n{json.dumps({'statements': statements})}\n```"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": content}}]}).encode())

    assert_one_clear_line(sandtrail("explain", run.name), 2, "nothing was sent")
    with http.server.HTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        model = [f"--base-url=http://127.0.0.1:{server.server_port}", "--model=scripted"]
        answers = sandtrail.with_env(no_proxy="*").json_lines("explain", run.name, "Why?", *model)
    assert [answer["unsupported"] for answer in answers] == [
        None,
        "its events do not mention /etc/passwd",
        "event 99999 was not among those sent",
        "it cites no event",
    ]
    assert f"[{read}] " in asked[0] and "Why?" in asked[0] and "libc.so" not in asked[0]
