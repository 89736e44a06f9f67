"""`show`, `events` and `touched`, on real runs."""

import json
import re
import shutil
import subprocess

import pytest

from tests.support import CHECKOUT, W, assert_one_clear_line, new_name


def prepare(sandtrail, script):
    subprocess.run(script, shell=True, cwd=sandtrail.workspace, check=True)


def test_files_are_given_by_their_net_result(each_backend):
    prepare(each_backend, "mkdir d; touch edited appended gone moved redone d/a d/b victim winner")
    script = """
        sed -i s/a/b/ edited; echo >> appended; rm gone; mv moved moved2; rm redone; touch redone
        mv d e; rm e/a; mv winner victim; mkdir -p new.tmp/sub; touch new.tmp/sub/f; mv new.tmp new
        touch scratch; rm scratch; echo > /dev/null; echo > m.py; python3 -c 'import m'
    """
    effects = each_backend.shell(script).account()["effects"]
    short = {
        k: [p.removeprefix(f"{W}/") for p in effects[k]]
        for k in ("created", "changed", "deleted", "temporary")
    }
    assert short == {
        "created": ["m.py", "new/", "new/sub/", "new/sub/f"],
        "changed": ["appended", "edited", "redone"],
        "deleted": ["d/a", "gone", "victim"],
        "temporary": ["scratch"],
    }
    renames = [(r["old"], r["new"]) for r in effects["renamed"]]
    pairs = [("d/", "e/"), ("moved", "moved2"), ("winner", "victim")]
    assert renames == [(f"{W}/{old}", f"{W}/{new}") for old, new in pairs]
    assert len(effects["caches"]) == 2


def test_other_names_for_a_file_hide_nothing(each_backend):
    prepare(each_backend, "touch linked moved edited both")
    script = """
        ln linked l; cat l; rm l; mv moved m; cat m; mv m moved; ln edited e; echo > e; rm e; : <> both
        python3 -c 'import socket as s; c = s.socket(); c.setblocking(False); c.connect_ex(("127.0.0.1", 9))'
    """
    run = each_backend.shell(script)
    effects = run.account()["effects"]
    assert effects["read"] == [f"{W}/{name}" for name in ("both", "linked", "moved")]
    assert effects["changed"] == [f"{W}/both", f"{W}/edited"]
    assert "the outcome is not seen" in run.stderr


def test_show_folds_what_is_large_and_names_what_matters(sandtrail):
    prepare(
        sandtrail,
        "mkdir -p data/a data/b src; cd data; touch $(seq -f a/%g 602) $(seq -f b/%g 602)",
    )
    prepare(sandtrail, "touch $(seq -f src/%g 50) src/.env")
    script = """
        cat src/* src/.env ~/.ssh/id_rsa; rm -r data; for n in $(seq 60); do /bin/echo $n; done
        env no-such-tool; bash -c ': < /dev/tcp/127.0.0.1/9'; false
    """
    shown = sandtrail("show", sandtrail.shell(script, status=1).name).stdout
    for expected in (
        r"deleted +1,204 files under data/\n", r"read +src/\.env\n +51 files under src/\n",
        r"/bin/echo … +\[×60\]", r"└ no-such-tool +\[not found\]", r"record +complete",
        r"read /home/agent/\.ssh/id_rsa \(ENOENT\)", r"connect 127\.0\.0\.1:9 \(ECONNREFUSED\)",
    ):  # fmt: skip
        assert re.search(expected, shown), shown
    assert len(shown.splitlines()) <= 30


def test_captured_text_never_reaches_the_terminal_raw(sandtrail):
    nasty = "\x1b]0;x\x07\x9b2J\u202e\r\nrecord     forged"
    program = f"import os; open({nasty!r}, 'w'); os.execv('/bin/true', [{nasty!r}])"
    run = sandtrail.python(program, f"--label=a={nasty}")
    commands = [
        ["show", run.name], ["show", "--all", run.name], ["events", run.name], ["ls"],
        ["touched", run.name, "."], ["sql", f"SELECT path, argv FROM events WHERE sandbox = '{run.name}'"],
    ]  # fmt: skip
    outputs = [
        sandtrail(*command, *json).stdout for command in commands for json in ([], ["--json"])
    ]
    for output in [run.stderr, *outputs]:
        assert output.replace("\n", "").isprintable()
        assert "\nrecord     forged" not in output
    assert f"{W}/{nasty}" in run.account()["effects"]["created"]


def test_touched(sandtrail, tmp_path):
    (tmp_path / "alias").symlink_to(sandtrail.workspace)
    prepare(sandtrail, "mkdir d moved; touch d/read d/unread moved/inside; ln -s d/read link")
    serve = "import socket as s; l = s.create_server(('127.0.0.1', 4700)); s.create_connection(('127.0.0.1', 4700))"
    run = sandtrail.shell(f'cat link absent; mv moved away; python3 -c "{serve}"')
    answers = {
        "yes": [
            "d/read", "./d/../d/read", f"{W}/d/", "link", str(sandtrail.workspace / "d/read"),
            "/bin/cat", "python3", "http://localhost:4700/x", str(tmp_path / "alias/d/read"), "moved/inside", "127.0.0.1", "localhost:4700", "[::ffff:127.0.0.1]:4700",
        ],
        "unknown": ["d/*"],
        "no": ["d/unread", "d/rea", "absent", "127.0.0.1:1", "example.com", "192.0.2.1"],
    }  # fmt: skip
    for answer, subjects in answers.items():
        assert {s: run.touched(s) for s in subjects} == dict.fromkeys(subjects, answer)
    assert "ENOENT" in sandtrail("touched", run.name, "absent").stdout


def test_events_can_be_filtered_and_found_by_id_or_trace(sandtrail):
    run = sandtrail.shell("mkdir d; touch d/a.py d/b.txt; rm d/a.py")
    assert [e["kind"] for e in run.events("--path", "*.p[xy]")] == ["file.open", "file.delete"]
    assert [e["path"] for e in run.events("--kind", "file.mkdir")] == [f"{W}/d"]
    assert (
        len(run.events("--path", "./d/b.txt"))
        == len(run.events("--path", f"{sandtrail.workspace}/d/b*"))
        == 1
    )
    assert_one_clear_line(sandtrail("events", run.name, "--path", "[z-a]"), 2, "backwards")
    assert {e["kind"][:8] for e in run.events("--kind", "process")} == {"process."}
    assert_one_clear_line(sandtrail("events", run.name, "--kind", "file.opn"), 2, "file.open")
    events = run.events()
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}Z", events[0]["time"])
    for ref in (events[0]["sandbox_id"], events[0]["trace_id"]):
        assert sandtrail.json_lines("events", ref) == events


def test_follow_shows_events_as_they_come_and_ends_with_the_sandbox(sandtrail):
    name = new_name()
    script = "touch first; echo up; read line; touch second"
    with sandtrail.start("run", "--name", name, "--", "sh", "-c", script) as run:
        run.stdout.readline()
        with sandtrail.start("events", name, "--follow", "--json", "--path", f"{W}/*") as follow:
            assert json.loads(follow.stdout.readline())["path"] == f"{W}/first"
            run.stdin.close()
            assert [json.loads(line)["path"] for line in follow.stdout] == [f"{W}/second"]
            assert (follow.wait(), run.wait()) == (0, 0)


@pytest.fixture
def workload(sandtrail):
    shutil.copy(CHECKOUT / "benchmarks/workloads.py", sandtrail.workspace)
    return lambda name: sandtrail.run("python3", "workloads.py", name)


def test_the_coding_workload_fits_a_screen(sandtrail, workload):
    run = workload("coding")
    shown, effects = sandtrail("show", run.name).stdout, run.account()["effects"]
    assert len(shown.splitlines()) <= 40
    assert re.search(r"temporary +[\d,]+ files under repo/\n", shown)
    assert all(command in shown for command in ("git init", "xargs sed", "rm -rf repo"))
    assert (
        effects["created"] == effects["changed"] == effects["deleted"] == effects["refused"] == []
    )


def test_the_storm_workload_is_stored_whole(sandtrail, workload):
    query = f"""SELECT count() AS opens, countIf(created) AS created FROM events
                WHERE sandbox = '{workload("storm").name}' AND path LIKE '/tmp/storm-%'"""
    assert sandtrail.json_lines("sql", query) == [{"opens": 200_000, "created": 20_000}]


def test_the_doctor(sandtrail):
    checks = {check["check"]: check["status"] for check in sandtrail.json_lines("doctor")}
    assert (checks["gvisor"], checks["database"]) == ("ok", "ok")


def test_a_deleted_file_is_not_changed_through_its_descriptor(each_backend, workspace):
    (workspace / "old").write_text("a")
    program = """
import os
for name in ("old", "new"):
    fd = os.open(name, os.O_RDWR | os.O_CREAT); os.unlink(name)
    os.ftruncate(fd, 0); os.fchmod(fd, 0o600)"""
    effects = each_backend.python(program).account()["effects"]
    assert (effects["deleted"], effects["temporary"]) == ([f"{W}/old"], [f"{W}/new"])
    assert effects["changed"] == effects["created"] == []
