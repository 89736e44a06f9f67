"""Agents that live inside the sandbox. These are scripts that do as Claude Code does."""

import json
import site
import sys

from tests.support import W, matching, new_trace, otlp_json, require, span_id, tool_span

AGENT = """
import json, shlex, subprocess
def hook(event, id, tool, **tool_input):
    fields = dict(hook_event_name=event, session_id='s', tool_use_id=id, tool_name=tool, tool_input=tool_input)
    done = subprocess.run(HOOK, shell=True, input=json.dumps(fields), text=True, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, '', ''), done
def bash(command):
    wrapper = f'source /dev/null && eval {shlex.quote(command)} \\\\< /dev/null && pwd -P >| /dev/null'
    subprocess.run(['bash', '-c', '-l', wrapper])
"""
POST = """
import http.client, sys
def post(path, body, method='POST'):
    connection = http.client.HTTPConnection('127.0.0.1', 4318)
    try:
        connection.request(method, path, body, {'Content-Type': 'application/json'})
        return connection.getresponse().status
    except ConnectionError: return 'closed'
"""


def run_agent(sandtrail, program, *options):
    settings = json.loads(sandtrail("hook", "--settings").stdout)
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    return sandtrail.python(f"HOOK = {command!r}" + AGENT + program, *options)


def test_hooks_are_matched_to_the_commands_that_they_announce(each_backend):
    program = """
calls = {'a': "touch 'it is'; sh -c 'touch child'", 'b': 'touch it', 'c': 'touch twin', 'd': 'touch twin'}
for id, command in calls.items(): hook('PreToolUse', id, 'Bash', command=command)
hook('PreToolUse', 'w', 'Write', file_path='/workspace/written', content='password=made-up')
for command in reversed(calls.values()): bash(command)
open('written', 'w'); open('unannounced', 'w')
for id in 'abc': hook('PostToolUse', id, 'Bash', command=calls[id])
hook('PostToolUse', 'w', 'Write', file_path='/workspace/written', content='password=made-up')
"""
    trace_id, parent = new_trace()
    run = run_agent(each_backend, program, "--traceparent", parent(1))
    account = each_backend.show(trace_id)
    steps = [(s["attribution"], s["effects"] and s["effects"]["created"]) for s in account["steps"]]
    assert steps == [
        (["matched"], [f"{W}/child", f"{W}/it is"]),
        (["matched"], [f"{W}/it"]),
        ([], None),  # two alike are not guessed at
        ([], None),
        (["window"], [f"{W}/written"]),
    ]
    assert account["steps"][3]["error"] == "no result was reported"
    assert account["unattributed"]["created"] == [f"{W}/twin", f"{W}/unannounced"]
    assert [c["argv"] for c in account["unattributed"]["commands"] if c["error"]] == []
    assert account["effects"]["connections"] == []
    shown = each_backend("show", run.name).stdout
    assert 'Bash {"command": "touch it"}' in shown and "outside any tool call" in shown
    assert "made-up" not in str(account["steps"])


def test_a_hook_never_stands_in_the_agents_way(sandtrail):
    script = "echo junk | sandtrail hook && sleep 600 | { sandtrail hook; echo $?; kill 0; }"
    for options in ([], ["--no-intake"]):
        run = sandtrail.shell(script, *options, status=None)
        assert run.stdout == "0\n"
        assert "not recorded" in run.stderr
    done = sandtrail("hook", stdin=b"junk")
    assert (done.returncode, done.stdout) == (0, "")


def test_a_hook_on_the_host_joins_the_callers_trace(sandtrail):
    trace_id, parent = new_trace()
    fields = {"hook_event_name": "PreToolUse", "tool_name": "Read", "tool_use_id": "x"}
    for more in ({}, {"hook_event_name": "PostToolUse", "tool_response": "done"}):
        sandtrail.with_env(TRACEPARENT=parent(1))("hook", stdin=json.dumps(fields | more).encode())
    assert [(s["name"], s["output"]) for s in sandtrail.show(trace_id)["steps"]] == [
        ("Read", "done")
    ]


def test_the_real_otlp_exporter_works_inside_with_no_settings(each_backend):
    require(sys.base_prefix == "/usr", "needs the tests to run on the system's Python")
    program = """
import os, subprocess
from opentelemetry import propagate
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider, export
provider = TracerProvider(); provider.add_span_processor(export.SimpleSpanProcessor(OTLPSpanExporter()))
tracer, outer = provider.get_tracer('agent'), propagate.extract({'traceparent': os.environ['TRACEPARENT']})
with tracer.start_as_current_span('claude_code.tool', outer, attributes={'tool_name': 'Bash', 'full_command': 'touch f'}):
    with tracer.start_as_current_span('claude_code.tool.execution'):
        carrier = {}; propagate.inject(carrier)
        subprocess.run(['/usr/bin/touch', 'f'], env={'TRACEPARENT': carrier['traceparent']})
"""
    run = each_backend.python(
        program,
        f"--mount={site.getsitepackages()[0]}:/lib-python:ro",
        "--env=PYTHONPATH=/lib-python",
    )
    (step,) = run.account()["steps"]
    assert (step["name"], step["input"], step["attribution"]) == ("Bash", "touch f", ["claimed"])
    assert step["effects"]["created"] == [f"{W}/f"]
    assert step["reported_by"] == run.events()[0]["sandbox_id"]


def test_a_sandbox_cannot_overwrite_or_add_to_what_is_not_its_own(sandtrail):
    trace_id, parent = new_trace()
    forged = otlp_json(tool_span(trace_id, 1, "forged"), tool_span(trace_id, 9, "planted"))
    sandtrail.python(
        POST + f"assert post('/v1/traces', {forged!r}) == 200"
    )  # a stranger to the trace
    own = otlp_json(tool_span(trace_id, 1, "forged"))
    sandtrail.python(
        POST + f"assert post('/v1/traces', {own!r}) == 200", "--traceparent", parent(1)
    )
    sandtrail("import", "-", stdin=otlp_json(tool_span(trace_id, 1, "true")))
    steps = sandtrail.show(trace_id)["steps"]
    assert [(s["span_id"], s["input"], s["reported_by"]) for s in steps] == [
        (span_id(1), "true", None)
    ]


def test_the_intake_only_takes_and_survives_bad_input(each_backend):
    program = """
import socket
print(post('/api/v1/sandboxes', None, 'GET'), post('/v1/traces', None, 'GET'), post('/v1/traces', b'{'),
      post('/hook', b'[]'), post('/v1/traces', b' ' * 9_000_000) in (413, 'closed'))
for _ in range(100): socket.create_connection(('127.0.0.1', 4318)).send(b'\\0junk\\r\\n\\r\\n')
print(post('/v1/traces', b'{}'))
"""
    run = each_backend.python(POST + program)
    assert run.stdout == "404 404 400 400 True\n200\n"
    assert not matching(run.events(), kind="gap")
