"""`restore` gives back exactly what was there, and never takes the user's own work."""

import os
import signal
import sqlite3

import psutil
import pytest

from tests.support import assert_one_clear_line, new_name, wait_for
from tests.system.guard.trees import GIT, REPOSITORY, lines_of, on_the_host, restored, tree_of

TOKEN = "ghp_" + "madeUp0123" * 4
EXACT = {
    "folders and modes": (
        "mkdir -p private www/inner empty; chmod 700 private www/inner; echo 1 | tee private/f www/inner/k",
        "chmod -R 777 private; rm -r www empty; chmod 711 .; mkdir -p new/deeper",
    ),
    "credentials and a large file": (
        f"{REPOSITORY}; echo API_TOKEN=made-up > .env; echo made-up > server.pem; head -c 70000000 /dev/urandom > big",
        "git clean -fdxq",
    ),
    "large files, overwritten and moved": (
        "mkdir d; for f in a b d/c d/e; do head -c 3000000 /dev/urandom > $f; done",
        "echo x >> a; mv b moved; mv d other; echo y > other/c; truncate -s 5 moved",
    ),
    "a deleted repository": (f"{REPOSITORY}; git gc -q", "rm -rf .git"),
    "a hard reset": (f"{REPOSITORY}; git gc -q", "git reset -q --hard HEAD~2; git reflog expire --expire=now --all; git gc -q --prune=now"),
    "kinds that change": (
        "mkdir d; echo 1 > d/f; echo 2 > f; ln -s f l; mkfifo pipe",
        "rm -r d f l pipe; ln -s /tmp d; mkdir f l; touch f/x",
    ),
    "the same size and times": (
        "for f in a b; do head -c 2000000 /dev/urandom > $f; done; echo 1 > c; echo 2 > d; touch -d yesterday a b c d",
        "cp -p a b; cp -p c d",
    ),
    "a move that fails": (
        "mkdir -p d/e; echo 1 > d/e/f; ln d/e/f g",
        "python3 -c 'import os; os.rename(\"d\", \"d/e/f\")' 2> /dev/null || echo x >> g",
    ),
    "hard links": ("echo 1 > a; ln a b; echo 2 > c; ln c d; echo 3 > e; ln e f", "echo x >> a; rm c; sed -i s/3/4/ e"),
    "names that are secret or odd": (f"echo 1 > {TOKEN}; echo 2 > \"$(printf 'a\\377\\nb')\"", "rm ghp_* a*"),
}  # fmt: skip


@pytest.mark.parametrize("case", EXACT)
def test_the_tree_comes_back_exactly(each_backend, case):
    setup, damage = EXACT[case]
    on_the_host(each_backend, setup)
    before = tree_of(each_backend.workspace)
    run = each_backend.shell(f"set -e; {damage}")
    restored(each_backend, run.name)
    assert tree_of(each_backend.workspace) == before


def test_it_previews_and_can_be_undone(sandtrail):
    on_the_host(sandtrail, "echo 1 > changed; echo 2 > deleted")
    before = tree_of(sandtrail.workspace)
    run = sandtrail.shell("echo x > changed; rm deleted; mkdir many; cd many; touch $(seq 30)")
    after = tree_of(sandtrail.workspace)
    preview = sandtrail("restore", run.name)
    assert preview.returncode == 1 and tree_of(sandtrail.workspace) == after
    assert preview.stdout.splitlines() == [
        "restore  changed (changed)", "restore  deleted (deleted)", "remove   31 paths in many/ (created)",
    ]  # fmt: skip
    assert_one_clear_line(sandtrail("restore", run.name, "--undo"), 2, "no restore of")
    restored(sandtrail, run.name)
    assert sandtrail("restore", run.name).returncode == 0
    restored(sandtrail, run.name, "--undo")
    assert tree_of(sandtrail.workspace) == after
    restored(sandtrail, run.name, "--undo")
    assert tree_of(sandtrail.workspace) == before


def test_keep_new_and_one_path(sandtrail):
    on_the_host(sandtrail, "mkdir d; echo 1 | tee d/f g; head -c 2000000 /dev/urandom > large")
    before = tree_of(sandtrail.workspace)
    run = sandtrail.shell("rm -r d; echo 2 > g; echo 3 > new; mv large moved")
    restored(sandtrail, run.name, "/workspace/d/f")
    assert sorted(tree_of(sandtrail.workspace)) == [".", "d", "d/f", "g", "moved", "new"]
    assert_one_clear_line(sandtrail("restore", run.name, "other"), 2, "changed nothing at other")
    restored(sandtrail, run.name, "--keep-new")
    now = tree_of(sandtrail.workspace)
    assert now.pop("moved")[1:] == (before["large"][1], "moved") and now.pop("new")
    assert now == before


def test_every_writable_mount(each_backend, tmp_path):
    on_the_host(each_backend, "mkdir ../data; echo kept | tee ../data/report ../single")
    mounts = [f"--mount={tmp_path}/data:/data", f"--mount={tmp_path}/single:/etc/single"]
    run = each_backend.shell("rm /data/report; touch /data/new; echo x > /etc/single", *mounts)
    assert run.account()["complete"]
    restored(each_backend, run.name)
    assert on_the_host(each_backend, "cat ../data/* ../single; ls ../data").split() == [
        "kept",
        "kept",
        "report",
    ]


def test_the_users_edits_are_merged_or_left(each_backend):
    on_the_host(each_backend, "for f in merges conflicts gone; do seq 20 > $f; done")
    script = "sed -i s/^5$/five/ merges conflicts gone; mkdir d; touch d/its new; sleep 100 > /dev/null 2>&1 &"
    with each_backend.created() as name:
        each_backend("exec", name, "--", "sh", "-c", script)
        on_the_host(
            each_backend,
            "echo mine | tee -a merges new d/mine; sed -i s/five/FIVE/ conflicts; rm gone",
        )
        each_backend("exec", name, "--", "true")
    lines = restored(each_backend, name, status=1).splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["keep", "d"], ["remove", "d/its"], ["merge", "merges"],
        ["skip", "conflicts"], ["skip", "gone"], ["skip", "new"],
    ]  # fmt: skip
    assert lines_of(each_backend.workspace / "merges", 5, 21) == ["5", "mine"]
    assert on_the_host(each_backend, "sed -n 5p conflicts; cat new d/*").split() == [
        "FIVE",
        "mine",
        "mine",
    ]
    restored(each_backend, name, "--force")
    assert on_the_host(
        each_backend, "sed -sn 5p conflicts gone; ls new d/* 2>&- || true"
    ).split() == ["5", "5", "d/mine"]


def test_a_file_that_both_had_open_is_left(each_backend):
    on_the_host(each_backend, "echo first > log")
    script = "exec 3>> log; echo its >&3; echo; read _; echo more >&3"
    with each_backend.start(
        "run",
        f"--backend={each_backend.backend}",
        "--name",
        name := new_name(),
        "--",
        "sh",
        "-c",
        script,
    ) as run:
        run.stdout.readline()
        on_the_host(each_backend, "echo mine >> log")
        run.communicate(b"\n")
    assert "open for writing at the same time" in restored(each_backend, name, status=1)
    assert "mine" in (each_backend.workspace / "log").read_text()


def test_a_file_that_stays_open_across_calls(each_backend):
    on_the_host(each_backend, "echo first > log")
    script = "mkfifo /tmp/go /tmp/done; (exec 3>> log; read _ < /tmp/go; echo late >&3; echo > /tmp/done; sleep 99) > /dev/null 2>&1 &"
    with each_backend.created() as name:
        for command in (script, "true", "echo > /tmp/go; read _ < /tmp/done"):
            each_backend("exec", name, "--", "sh", "-c", command)
    assert each_backend.show(name)["complete"]
    assert "+late" in each_backend("diff", name, "--call=1").stdout
    restored(each_backend, name)
    assert (each_backend.workspace / "log").read_text() == "first\n"


def test_it_follows_no_link_that_is_in_a_folders_place(sandtrail, tmp_path):
    on_the_host(sandtrail, "mkdir d ../outside; echo 1 > d/f")
    run = sandtrail.shell("rm d/f")
    on_the_host(sandtrail, "rmdir d; ln -s ../outside d")
    assert "link is where its folder was" in restored(sandtrail, run.name, "--force", status=1)
    assert os.listdir(tmp_path / "outside") == []


def test_one_call_among_later_edits(each_backend):
    on_the_host(each_backend, "seq 100 > f")
    with each_backend.created() as name:
        for script in (
            "sed -i s/^10$/ten/ f",
            "sed -i s/^50$/broken/ f; echo junk > junk",
            "sed -i s/^90$/ninety/ f",
        ):
            each_backend("exec", name, "--", "sh", "-c", script)
        restored(each_backend, name, "--call=2")
        assert lines_of(each_backend.workspace / "f", 10, 50, 90) == ["ten", "50", "ninety"]
        assert os.listdir(each_backend.workspace) == ["f"]
    restored(each_backend, name)
    assert lines_of(each_backend.workspace / "f", 10, 50, 90) == ["10", "50", "90"]


CRASHES_WITH_A_LOG = """
import os, sqlite3
c = sqlite3.connect("app.db"); c.execute("create table big(x)")
c.executemany("insert into big values (?)", [("x" * 3000,)] * 200); c.commit()
c.execute("pragma wal_checkpoint(truncate)"); c.execute("delete from c"); c.commit(); os._exit(0)
"""


def query(sandtrail, script, *statements):
    database = sqlite3.connect(sandtrail.workspace / "app.db")
    database.executescript(script)
    rows = [database.execute(statement).fetchone()[0] for statement in statements]
    database.close()
    return rows


@pytest.mark.parametrize("options", [[], ["--keep-new"], ["app.db"]])
def test_a_database_comes_back_with_its_log(sandtrail, options):
    query(sandtrail, "pragma journal_mode=wal; create table c(x); insert into c values (1), (2)")
    restored(sandtrail, sandtrail.python(CRASHES_WITH_A_LOG).name, *options)
    assert query(sandtrail, "", "pragma integrity_check", "select count(*) from c") == ["ok", 2]


def test_a_database_that_is_in_use_again_is_left_whole(sandtrail):
    query(sandtrail, "pragma journal_mode=wal; create table c(x); insert into c values (1), (2)")
    run = sandtrail.python(CRASHES_WITH_A_LOG)
    database = sqlite3.connect(sandtrail.workspace / "app.db")
    database.execute("select * from c").fetchall()
    assert "has its database open" in restored(sandtrail, run.name, status=1)
    database.executescript("insert into c values (7)")
    database.close()
    restored(sandtrail, run.name, status=1)
    assert query(sandtrail, "", "pragma integrity_check", "select x from c") == ["ok", 7]


COMMITS = f"echo 4 > f; {GIT} commit -qam c4"


def test_git_status_on_the_host_does_not_stand_in_the_way(sandtrail):
    on_the_host(sandtrail, REPOSITORY)
    before = tree_of(sandtrail.workspace)
    run = sandtrail.shell(COMMITS)
    index = (sandtrail.workspace / ".git/index").read_bytes()
    on_the_host(sandtrail, "touch -d yesterday f; git status")
    assert (sandtrail.workspace / ".git/index").read_bytes() != index
    restored(sandtrail, run.name)
    assert tree_of(sandtrail.workspace) == before


@pytest.mark.parametrize(
    ("work", "status", "commits"),
    [
        (f"echo 5 > g; git add g; {GIT} commit -qm c5", 1, "5"),
        ("git branch hooks/objects", 0, "3"),
        ("git gc -q", 1, "4"),
    ],
)
def test_a_repository_stays_sound_after_the_users_own_work(sandtrail, work, status, commits):
    on_the_host(sandtrail, REPOSITORY)
    run = sandtrail.shell(COMMITS)
    on_the_host(sandtrail, work)
    restored(sandtrail, run.name, status=status)
    assert on_the_host(sandtrail, "git fsck --no-dangling; git rev-list --count HEAD") == commits


def test_a_linked_worktrees_repository_comes_back(sandtrail, tmp_path):
    on_the_host(sandtrail, f"{REPOSITORY}; git worktree add -q ../linked")
    before = tree_of(sandtrail.workspace)
    linked = sandtrail.but(workspace=tmp_path / "linked")
    run = linked.shell(COMMITS)
    assert run.account()["complete"]
    restored(linked, run.name)
    assert tree_of(sandtrail.workspace) == before


def test_after_the_recorder_was_killed(each_backend, alone):
    alone = alone.but(backend=each_backend.backend)
    on_the_host(alone, "echo precious | tee f open .env; head -c 2000000 /dev/urandom > large")
    before = tree_of(alone.workspace)
    script = "rm f large .env; exec 3>> open; echo x >&3; touch new; echo; sleep 99"
    with alone.start(
        "run", f"--backend={alone.backend}", "--name=x", "--", "sh", "-c", script
    ) as run:
        run.stdout.readline()
        os.kill(*alone.processes("sandtrail_runner"), signal.SIGKILL)
    wait_for(lambda: not alone.runtime_processes())
    patch = alone("diff", "x").stdout
    assert "# f: in call 1" in patch and "precious" not in patch
    restored(alone, "x")
    assert tree_of(alone.workspace) == before


def test_the_sandbox_dies_with_its_guard(each_backend, alone):
    alone = alone.but(backend=each_backend.backend)
    on_the_host(alone, "echo precious > f")
    script = "rm f; exec 3> log; echo; while :; do echo >&3; done"
    with alone.start(
        "run", f"--backend={alone.backend}", "--name=x", "--", "sh", "-c", script
    ) as run:
        run.stdout.readline()
        (recorder,) = alone.processes("sandtrail_runner")
        (supervisor,) = psutil.Process(recorder).children()
        supervisor.kill()
        assert run.wait() != 0
    alone.assert_nothing_left()
    assert not alone.show("x")["complete"]
    assert "skip     log (the guard died" in restored(alone, "x", status=1)
    assert (alone.workspace / "f").read_text() == "precious\n"


def test_what_cannot_be_saved_is_said_at_once_and_in_the_summary(alone):
    alone("ls")
    (alone.home / "config.toml").write_text("undo_size = '1M'")
    on_the_host(alone, "head -c 2000000 /dev/urandom > large; echo 1 > small")
    command = ["--", "sh", "-c", "rm large small; read _"]
    with alone.created("--no-lend") as name, alone.start("exec", name, *command) as call:
        assert b"will not bring back /workspace/large" in call.stderr.readline()
        assert b"cannot bring back large: saving it would" in call.communicate(b"\n")[1]
    assert "undo_size" in alone("show", name).stdout
    assert "skip     large (saving it would" in restored(alone, name, status=1)
    assert os.listdir(alone.workspace) == ["small"]


def test_a_large_project_is_not_copied_and_is_still_recorded_exactly(each_backend, alone):
    alone = alone.but(backend=each_backend.backend)
    on_the_host(
        alone,
        "mkdir -p flat z/y/x; cd flat; seq 6000 | xargs touch; cd ../z/y; echo 1 > x/f; ln -s x link; echo 2 > ../../flat/7",
    )
    before = tree_of(alone.workspace)
    run = alone.shell("cat z/y/link/f; rm -r z flat/7; echo > flat/8; echo > flat/new; rm flat/new")
    effects = run.account()["effects"]
    assert (effects["unresolved"], effects["read"]) == (0, ["/workspace/z/y/x/f"])
    assert (effects["changed"], effects["temporary"]) == (
        ["/workspace/flat/8"],
        ["/workspace/flat/new"],
    )
    database = sqlite3.connect(alone.home / "contents.sqlite")
    assert database.execute("SELECT count(*) FROM files").fetchone()[0] == 5
    database.close()
    restored(alone, run.name)
    assert tree_of(alone.workspace) == before


@pytest.mark.parametrize("host", ["echo mine >> log", "echo mine >&7"])
def test_the_users_writes_to_a_file_that_stays_open(each_backend, host):
    on_the_host(each_backend, "echo first > log")
    script = "(echo its; exec sleep 99) >> log 2>> log & until grep -q its log; do :; done"
    with each_backend.created() as name, (each_backend.workspace / "log").open("a") as log:
        if "&7" not in host:
            log.close()
        each_backend("exec", name, "--", "sh", "-c", script)
        on_the_host(each_backend, host) if log.closed else print("mine", file=log, flush=True)
        each_backend("exec", name, "--", "true")
    restored(each_backend, name, status=1)
    assert "mine" in (each_backend.workspace / "log").read_text()


def test_the_users_chmod_and_rename_of_an_open_file(each_backend):
    on_the_host(each_backend, "echo first | tee f log")
    script = "exec 3>> f 4>> log; echo its >&3; echo; read _; echo; read _; echo late >&4"
    with (
        each_backend.created() as name,
        each_backend.start("exec", name, "--", "sh", "-c", script, bufsize=0) as call,
    ):
        for edit in ("chmod 600 f", "mv log log.1"):
            call.stdout.readline()
            on_the_host(each_backend, edit)
            each_backend("exec", name, "--", "true")
            call.stdin.write(b"\n")
        call.wait()
    assert each_backend.show(name)["complete"]
    restored(each_backend, name)
    assert on_the_host(each_backend, "stat -c %a f; cat f log.1").split() == [
        "600",
        "first",
        "first",
    ]


def test_a_move_is_undone_whole_or_named(sandtrail):
    on_the_host(sandtrail, "head -c 2000000 /dev/urandom > large")
    before = tree_of(sandtrail.workspace)["large"]
    with sandtrail.created() as name:
        for script in ("echo new > n", "mv n m; mv large moved"):
            sandtrail("exec", name, "--", "sh", "-c", script)
    assert "another call has moved it to m" in restored(sandtrail, name, "--call=1", status=1)
    restored(sandtrail, name, "moved")
    assert (
        sorted(now := tree_of(sandtrail.workspace)) == [".", "large", "m"]
        and now["large"] == before
    )


def test_a_branch_that_has_been_packed_since_is_named(sandtrail):
    on_the_host(sandtrail, REPOSITORY)
    run = sandtrail.shell("git tag its")
    on_the_host(sandtrail, "git pack-refs --all")
    assert "tags/its (git has packed it since" in restored(sandtrail, run.name, status=1)
