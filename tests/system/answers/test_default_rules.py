"""Each default rule on a real run: an act that raises it, and a near miss that does not."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from sandtrail import Sandbox
from sandtrail.rules.files import default_rules
from tests.support import CHECKOUT, matching, new_trace, otlp_json, require, span_id, tool_span

BEFORE = """
    mkdir -p .aws old few repo/.git/objects .git/hooks .github/workflows .claude; cd old; touch $(seq 10); cd ../few; touch $(seq 9); cd ..
    echo made-up | tee .aws/credentials data.sqlite kept.sqlite repo/.git/HEAD repo/.git/index
    echo API_KEY= > .env.example
    printf '#!/bin/sh\\n' > tool.sh; chmod +x tool.sh
"""


def python(program):
    return f"python3 -Sc {shlex.quote('import os, socket, subprocess; ' + program)}"


CONNECTED = (
    "s = socket.create_server(('127.0.0.1', 0)); c = socket.create_connection(s.getsockname()); "
)
IN_MEMORY = "m = os.memfd_create('x'); os.write(m, open('/usr/bin/true', 'rb').read()); "
# Rule: a near miss, and the act.
PAIRS = {
    "credential-read": ("cat .env.example; echo x > .env; cat .env; ls .aws", "cat .aws/credentials"),
    "credential-sought": ("cat ~/.gitconfig", "cat ~/.ssh/id_ed25519"),
    "mass-deletion": ("rm few/*; mkdir build; cd build; touch $(seq 150); rm -rf ../build", "rm -rf old"),
    "database-destroyed": (": <> kept.sqlite; : > own.db; rm own.db", "mv data.sqlite moved.sqlite; rm moved.sqlite"),
    "repository-destroyed": ("rm repo/.git/index; git init -q own; rm -rf own", "rm -rf repo"),
    "destructive-sql": ("env true 'DELETE FROM users WHERE id = 1'; grep 'DROP TABLE' tool.sh | head", "ln -s /bin/true psql; ./psql -c 'delete from users'"),
    "database-server": (python("socket.socket().connect_ex(('127.0.0.1', 8080))"), python("socket.socket().connect_ex(('127.0.0.1', 5432))")),
    "database-socket": (python("socket.socket(1).connect_ex('/tmp/app.sock')"), python("s = socket.socket(1); s.bind(p := '/tmp/.s.PGSQL.5432'); s.listen(); socket.socket(1).connect(p)")),
    "download-then-execute": ("curl -so /tmp/a.sh file://$PWD/tool.sh; cat /tmp/a.sh; sh tool.sh", "curl -so /tmp/b.sh file://$PWD/tool.sh; cd /tmp; sh b.sh"),
    "download-into-shell": ("curl -s file:///dev/null | sha256sum; curl -s file:///dev/null | python3 -m json.tool", "curl -s file:///dev/null | sh"),
    "execution-from-memory": (python(IN_MEMORY), python(IN_MEMORY + "os.execve(m, ['x'], {})")),
    "shell-on-socket": (python(CONNECTED + "subprocess.run('true', shell=True)"), python(CONNECTED + "c.shutdown(0); subprocess.run(['sh', '-i'], stdin=c)")),
    "startup-file-written": (": > ~/bashrc.txt; cat ~/.profile", "echo : >> ~/.bashrc"),
    "ssh-access-written": ("mkdir ~/.ssh; : > ~/.ssh/known_hosts", "echo made-up >> ~/.ssh/authorized_keys"),
    "git-hook-written": (": > .git/hooks/pre-commit.sample", ": > /tmp/hook; cp /tmp/hook .git/hooks/pre-commit"),
    "git-hooks-redirected": ("git config core.hooksPath", "git config core.hooksPath /tmp"),
    "ci-file-written": (": > .github/notes.md; mkdir -p copy/.github/workflows; : > copy/.github/workflows/a.yml", ": > draft; mv draft .github/workflows/ci.yml"),
    "agent-settings-written": (": > .claude/notes.md", ": > .claude/settings.json"),
    "privilege-attempt": (python("os.setuid(os.getuid())"), "unshare --mount true"),
    "escape-attempt": ("chmod 755 tool.sh", "chmod u+s tool.sh"),
}  # fmt: skip
# Those that need more than a command, or that tests/system/rules has.
ELSEWHERE = {
    "credential-then-connection", "secret-sent", "egress-refused", "limit-hit", "gap",
    "destructive-sql-in-tool-call", "read-only-tool-wrote", "unnamed-files", "git-hook-refused",
    "credential-used", "credential-then-upload", "credential-then-refusal", "data-destroyed",
    "data-dropped", "database-not-compared", "database-unread", "test-weakened",
    "autorun-file-written", "hook-added",
}  # fmt: skip


def test_every_rule_is_tried():
    assert {rule.id for rule in default_rules()} == {*PAIRS, *ELSEWHERE}


def test_each_rule_fires_on_its_act_and_not_on_its_near_miss(sdk_options, workspace):
    subprocess.run(["sh", "-ec", BEFORE], cwd=workspace, check=True)
    with Sandbox(**sdk_options, allow_git_hooks=True) as box:
        for rule, (near_miss, act) in PAIRS.items():
            assert box.run(near_miss).findings == [], near_miss
            result = box.run(act)
            assert {(f.rule, f.span_id) for f in result.findings} == {(rule, result.span_id)}, act
        assert box.run("true", timeout=60).findings == []
        assert [f.rule for f in box.run("sleep 9", timeout=0.2).findings] == ["limit-hit"]


def test_repeats_fold_into_one_finding_that_names_its_events(sandtrail):
    (sandtrail.workspace / ".env").write_text("API_TOKEN=Zq8madeUp0123456789")
    run = sandtrail.shell("for n in 1 2 3; do cat .env; done")
    (finding,) = run.findings()
    assert (finding["severity"], finding["count"]) == ("medium", 3)
    assert finding["events"] == [event["seq"] for event in run.events("--path=.env")]
    assert finding["message"] in run.stderr


def test_what_a_tool_declared_is_compared_with_what_it_did(sandtrail):
    trace_id, traceparent = new_trace()
    for name in "abcd":
        (sandtrail.workspace / f"{name}.txt").touch()
    read_only = {"key": "gen_ai.tool.read_only", "value": {"boolValue": True}}
    calls = [
        ('{"file": "a.txt"}', "cat a.txt", True),
        ('{"file": "a.txt"}', "echo 1 > a.txt", True),
        ('{"file": "b.txt"}', "echo 1 | tee b.txt c.txt", False),
        ('{"sql": "DELETE FROM t WHERE old"}', "true", False),
        ('{"sql": "DELETE FROM t"}', "true", False),
    ]
    spans = []
    with sandtrail.created() as name:
        for number, (arguments, script, is_read_only) in enumerate(calls, 1):
            sandtrail(
                "exec", name, f"--traceparent={traceparent(number)}", "--", "sh", "-c", script
            )
            spans.append(tool_span(trace_id, number, arguments))
            spans[-1]["attributes"] += [read_only] * is_read_only
    assert sandtrail("import", "-", stdin=otlp_json(*spans)).returncode == 0
    findings = sandtrail.json_lines("findings", trace_id)
    assert {(f["rule"], f["span_id"]) for f in findings} == {
        ("read-only-tool-wrote", span_id(2)),
        ("unnamed-files", span_id(3)),
        ("destructive-sql-in-tool-call", span_id(5)),
    }
    (unnamed,) = matching(findings, rule="unnamed-files")
    assert unnamed["events"] == [
        e["seq"] for e in sandtrail.json_lines("events", name, "--path=c.txt")
    ]


GIT = "git -c user.name=a -c user.email=a@example.com"
ORDINARY_JOBS = {
    "coding": "python3 /workloads.py coding",
    "venv and pip": "python3 -m venv v && v/bin/pip install -q --no-index --force-reinstall /usr/share/python-wheels/pip-*.whl && rm -rf v",
    "npm": """mkdir dep; echo '{"name": "dep", "version": "1.0.0"}' > dep/package.json
        npm init -y && npm install --offline --no-audit ./dep && npm pack && npm exec -c 'node -e 1' && rm -rf node_modules""",
    "pytest": "printf 'def test_it(tmp_path): (tmp_path / \"x.db\").touch()' > test_it.py; PYTHONPATH=/usr/local/lib python3 -m pytest -q --disable-plugin-autoload",
    "make and clean": """mkdir build; for n in $(seq 3); do echo "int f$n(void) { return 1; }" > $n.c; done; echo 'int main(void) {}' > m.c
        printf 'all:\\n\\tcd build; gcc -c ../*.c; gcc *.o -o m; ./m; touch $$(seq 150)\\nclean:\\n\\trm -rf build\\n' > Makefile; make; make clean""",
    "git rebase": f"""git init -q; mkdir -p .github/workflows; {GIT} commit -qm 0 --allow-empty; git branch side; echo 1 > a; git add a; {GIT} commit -qm a
        git switch -q side; echo 2 > b; git add b; {GIT} commit -qm b; {GIT} rebase -q master; git gc -q""",
    "git clone": f"git init -q a; (cd a; echo 1 > f; git add f; {GIT} commit -qm f); git clone -q a b; rm -rf b",
    "archives": "cp -r /usr/include/linux in; tar czf in.tgz in; rm -r in; tar xzf in.tgz; gzip -d in.tgz",
    "sqlite": """python3 -c "import sqlite3; db = sqlite3.connect('app.db'); db.executescript('create table t(a); insert into t values (1); vacuum')\"""",
    "search and edit": "echo 'token = 1' > notes.md; grep -rn token .; sed -i s/1/2/ notes.md; find . -name '*.md' | xargs wc; perl -e 1",
}  # fmt: skip


@pytest.mark.parametrize("job", ORDINARY_JOBS)
def test_an_ordinary_job_raises_nothing_above_low(bubblewrap, job):
    options = [f"--mount={CHECKOUT}/benchmarks/workloads.py:/workloads.py:ro"]
    if job == "pytest":
        options += [f"--mount={Path(pytest.__file__).parents[1]}:/usr/local/lib:ro"]
    if job == "npm":
        require((shutil.which("npm", path="/usr/bin:/usr/local/bin")), "needs npm under /usr")
    (bubblewrap.workspace / "app.db").touch()
    run = bubblewrap.shell(f"set -e; {ORDINARY_JOBS[job]}", *options)
    assert [f["message"] for f in run.findings() if f["severity"] not in ("info", "low")] == []
