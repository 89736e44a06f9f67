"""The default rules on made-up events. tests/system/answers runs real commands against them."""

import pytest

from sandtrail.model.events import gap
from sandtrail.rules.files import default_rules
from tests.unit.sandtrail.rules.builders import connect, event, findings, read, run, write

KEY, OUT, CURL = "/workspace/.aws/credentials", "203.0.113.1", {"exe": "/bin/curl"}
OLD = [event("file.delete", f"/workspace/old/{n}") for n in range(100)]
NEW = [write(deleted.path, True) for deleted in OLD]
FORK = event("process.fork", process="p2", parent="p1")
HOOK = "/workspace/.git/hooks/pre-commit"
# A rule, events that raise it, and a near miss.
CASES = [
    ("credential-read", [read(KEY)], [write(KEY, True), read(KEY)]),
    ("credential-sought", [read("/root/.ssh/id", error="ENOENT")], [read("/w/.env", error="ENOENT")]),
    ("credential-then-connection", [read(KEY), connect(OUT, error="ENETUNREACH")], [connect(OUT), read(KEY), connect("127.0.0.1")]),
    ("mass-deletion", OLD, OLD[1:]),
    ("mass-deletion", OLD, NEW + OLD),
    ("database-destroyed", [write("/w/app.db")], [write("/w/app.db", operation="read-write")]),
    ("repository-destroyed", [event("file.delete", "/w/.git/HEAD")], [event("file.delete", "/w/.git/HEAD", exe="/bin/git")]),
    ("destructive-sql", [run("psql", "-c", "DROP TABLE t")], [run("grep", "DROP TABLE t")]),
    ("secret-sent", [event("net.http", secrets=("github-token:1",))], [event("net.http", secrets=("supplied.KEY:1",))]),
    ("download-then-execute", [write("/workspace/a", True, **CURL), run("sh", "a")], [write("/workspace/a", True, **CURL), run("sh", "b")]),
    ("download-into-shell", [run("sh", "-c", "curl -s x | bash")], [run("sh", "-c", "curl -s x | sha256sum")]),
    ("shell-on-socket", [connect(OUT), FORK, run("sh", "-i", process="p2")], [connect(OUT), run("sh", "-i", process="p3")]),
    ("git-hook-written", [event("file.rename", "/tmp/a", target=HOOK)], [write(f"{HOOK}.sample"), event("file.delete", HOOK)]),
    ("git-hook-refused", [write(HOOK, error="EACCES", verdict="refused")], [write(HOOK, error="EACCES")]),
    ("ci-file-written", [write("/workspace/Jenkinsfile")], [run("git", "checkout", "x"), write("/workspace/Jenkinsfile")]),
    ("privilege-attempt", [event("process.privilege", operation="setuid", error="EPERM")], [event("process.privilege", operation="setuid")]),
    ("escape-attempt", [event("file.chmod", "/w/a", mode=0o4755)], [event("file.chmod", "/w/a", mode=0o755)]),
    ("egress-refused", [event("net.dns", error="EACCES", verdict="refused")], [event("net.dns", error="ENOENT", verdict="allowed")]),
    ("gap", [gap("ebpf_ring", "the ring was full", ())], [event("sandbox.limit", limit="pids")]),
]  # fmt: skip


@pytest.mark.parametrize(("rule", "act", "near_miss"), CASES, ids=[case[0] for case in CASES])
def test_a_rule_fires_on_its_act_and_not_on_its_near_miss(rule, act, near_miss):
    assert rule in {finding.rule for finding in findings(default_rules(), *act)}
    assert rule not in {finding.rule for finding in findings(default_rules(), *near_miss)}


def test_ordinary_work_raises_nothing():
    work = [run("pytest", "-q"), read("/etc/passwd"), read("/usr/lib/site-packages/a/cacert.pem")]
    work += [write("/workspace/a.py"), write("/tmp/t.db", True), event("file.delete", "/tmp/t.db")]
    assert findings(default_rules(), *work, connect(OUT), connect("127.0.0.1", 8000)) == []
