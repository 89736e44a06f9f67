"""Users' rules, policies, responses and triage."""

import http.server
import json
import threading

import pytest

from sandtrail.options.policy import load_policy
from sandtrail.rules.files import load_rules
from tests.support import assert_one_clear_line, new_name, wait_for

SECRET = "API_TOKEN=Zq8madeUp0123456789\n"
RULE = """version = 1
[[rule]]
id = "lock-file"
severity = "high"
says = "{program} changed {written}"
when = { kind = "file", written = '\\.lock$' }
"""
SIGMA = """title: Odd Sleep
author: A. Made-Up Name
level: high
logsource: {product: linux, category: process_creation}
detection:
    chosen: {Image|endswith: '/SLEEP', CommandLine|contains|all: ['0.0*1', 'sleep'], ParentImage|re: 'sh$'}
    harmless: {CommandLine|endswith: ' 0.021'}
    condition: chosen and not harmless
---
title: Not Ours
logsource: {product: linux, service: auditd}
detection: {chosen: {type: EXECVE}, condition: chosen}
"""


def test_own_and_sigma_rules_run_live_and_over_old_records(sandtrail, tmp_path):
    (rules := tmp_path / "rules").mkdir()
    (rules / "own.toml").write_text(RULE)
    (rules / "sigma.YML").write_text(SIGMA)
    script = "sleep 0.001; sleep 0.021; sleep 0.02; touch a.lock a.locks; :"
    old, live = sandtrail.shell(script), sandtrail.shell(script, "--rules", rules)
    assert old.findings() == []
    scan = sandtrail("scan", old.name, "--rules", rules)
    for run, said in ((old, scan.stdout + scan.stderr), (live, live.stderr)):
        assert [(f["message"], f["count"], f["author"]) for f in run.findings()] == [
            ("Odd Sleep: sleep 0.001", 1, "A. Made-Up Name"),
            ("touch changed /workspace/a.lock", 1, None),
        ]
        assert "by A. Made-Up Name" in said and "no such log as linux/auditd" in said


@pytest.mark.parametrize(
    ("option", "content", "words"),
    [
        ("--rules", RULE.replace("severity", "severty"), ["line 4", "did you mean severity?"]),
        ("--rules", RULE.replace("written =", "writen ="), ["line 6", "did you mean written?"]),
        ("--rules", RULE.replace("{program}", "{progam}"), ["line 5", "did you mean program?"]),
        ("--rules", RULE.replace('"file"', '"file.opn"'), ["line 6", "did you mean file.open?"]),
        ("--rules", RULE.replace("\\.lock", "(lock"), ["line 6", "regular expressions"]),
        ("--rules", RULE.replace("= 1", "= 2"), ["upgrade"]),
        ("--policy", "[limits]\n\nmemroy = '1G'", ["line 3", "did you mean memory?"]),
        ("--policy", "[netwrk]\nopen = true", ["line 1", "did you mean network?"]),
        ("--policy", "[network]\nopen = 'yes'", ["line 2", "bool"]),
        ("--policy", "[rules]\nkill = 'credential-raed'", ["did you mean credential-read?"]),
        ("--policy", "\n", ["is empty"]),
        ("--policy", "[files]\nhidden = ['../absent']", ["absent", "outside the workspace"]),
    ],
)
def test_a_mistake_gets_its_line_and_a_suggestion(sandtrail, tmp_path, option, content, words):
    (tmp_path / "file.toml").write_text(content)
    assert_one_clear_line(
        sandtrail("run", option, tmp_path / "file.toml", "--", "true"), 125, *words
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "r.toml").write_text(RULE.replace("severity", "Severity"), encoding, newline="\r\n")
    (tmp_path / "p.toml").write_text("\n[Files]\nRead-Only = 'é'\n", encoding, newline="\r\n")
    assert load_rules([tmp_path / "r.toml"]).rules[0].severity == "high"
    assert load_policy(tmp_path / "p.toml").files.read_only == ["é"]


def test_read_only_and_hidden_paths_prevent_the_act(each_backend, tmp_path):
    workspace = each_backend.workspace
    (workspace / ".git/hooks").mkdir(parents=True)
    for name in (".env", ".git/hooks/old"):
        (workspace / name).write_text("private")
    (tmp_path / "p.toml").write_text("[files]\nread_only = '.git/hooks'\nhidden = ['**/.env']")
    script = "cat .env; echo > .env; rm -f .env; touch .git/hooks/new; rm .git/hooks/old; mv .git moved; touch .git/fine"
    run = each_backend.shell(script, "--policy", tmp_path / "p.toml")
    assert run.stdout == "" and run.account()["complete"]
    files = {
        str(p.relative_to(workspace)): p.read_text() for p in workspace.rglob("*") if p.is_file()
    }
    assert files == {".env": "private", ".git/hooks/old": "private", ".git/fine": ""}


def test_a_policy_kills_or_pauses_on_a_finding(each_backend, tmp_path):
    (each_backend.workspace / ".env").write_text(SECRET)
    policy, script = tmp_path / "p.toml", "cat .env; sleep 2; touch later"
    policy.write_text("[rules]\nkill = ['medium']")
    run = each_backend.shell(script, "--policy", policy, status=137)
    assert "killed on a finding" in run.stderr and run.account()["complete"]
    assert [finding["response"] for finding in run.findings()] == ["kill"]

    policy.write_text("[rules]\npause = ['credential-read']")
    options = [
        f"--backend={each_backend.backend}",
        f"--policy={policy}",
        "--no-lend",
        "--name",
        name := new_name(),
    ]
    with each_backend.start("run", *options, "--", "sh", "-c", script) as process:
        assert b"sandtrail resume" in process.stderr.readline()
        wait_for(lambda: each_backend.show(name)["sandboxes"][0]["state"] == "paused")
        assert not (each_backend.workspace / "later").exists()
        each_backend("resume", name)
        assert process.wait() == 0


def test_fail_on(sandtrail):
    (sandtrail.workspace / ".env").write_text(SECRET)
    sandtrail.shell("cat .env", "--fail-on=high")
    assert (
        "/workspace/.env"
        in sandtrail.shell("cat .env", "-q", "--fail-on=medium", status=122).stderr
    )
    sandtrail.shell("cat .env; exit 3", "--fail-on=medium", status=3)


def test_triage_lasts_through_a_rebuilt_database(alone):
    for name in (".env", "a.db"):
        (alone.workspace / name).write_text(SECRET)
    run = alone.shell("cat .env; rm a.db")
    destroyed, read = (finding["id"] for finding in run.findings())
    assert_one_clear_line(alone("suppress", read, "--reason= "), 2, "needs a reason")
    assert_one_clear_line(alone("acknowledge", "absent"), 2, "no finding")
    assert alone("suppress", read, "--reason=a test key").returncode == 0
    assert alone("acknowledge", destroyed).returncode == 0
    alone("down")
    (alone.home / "database").rename(alone.home / "lost")
    assert [finding["status"] for finding in run.findings()] == ["acknowledged"]
    assert alone.json_lines("findings", "--all")[1]["status_reason"] == "a test key"


def test_the_webhook_gets_each_finding_through_failures(alone):
    posts = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response({1: 503, 2: 302}.get(len(posts), 204))
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hooked = alone.with_env(
            SANDTRAIL_WEBHOOK=f"http://127.0.0.1:{server.server_port}", no_proxy="*"
        )
        for name in ("<!here>.pem", "a.db"):
            (alone.workspace / name).write_text(SECRET)
        hooked.shell("cat *.pem ~/.ssh/id_rsa; :")
        wait_for(lambda: len(posts) == 3)
        hooked("down")
        hooked.shell("rm a.db")
        wait_for(lambda: len(posts) == 4)
        server.shutdown()
    assert [post["rule"] for post in posts] == ["credential-read"] * 3 + ["database-destroyed"]
    assert "<" not in posts[0]["text"] and "<!here>" in posts[0]["message"]
    assert posts[0]["url"].endswith(f"/?ref={posts[0]['trace_id']}&finding={posts[0]['id']}")


def test_a_learned_policy_passes_its_run_and_no_more(sandtrail, tmp_path):
    for folder in ("workspace/src", "workspace/out", "data", "unused"):
        (tmp_path / folder).mkdir()
    for name in ("workspace/.env", "workspace/src/a", "data/b"):
        (tmp_path / name).write_text("x")
    script = "cat src/a /data/b > out/c"
    first = sandtrail.shell(script, f"--mount={tmp_path}/data:/data", f"--mount={tmp_path}/unused")
    (policy := tmp_path / "p.toml").write_text(sandtrail("policy", "learn", first.name).stdout)
    wider = f"{script} && ! touch src/x && ! touch /data/x && ! ls {tmp_path}/unused && cat .env > /tmp/x && cat /tmp/x"
    second = sandtrail.shell(wider, "--policy", policy)
    assert second.stdout == ""
    (new,) = sandtrail.json_lines("compare", first.name, second.name)
    assert (new["programs"], new["writes"]) == (["/usr/bin/ls", "/usr/bin/touch"], ["/tmp/"])
