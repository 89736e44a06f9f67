"""diff and restore, on real runs."""

import os
import re
import shutil
import stat
import subprocess

from sandtrail import Client, Sandbox
from tests.support import matching, wait_for

BEFORE = r"""
    mkdir -p d/e; seq 100 > long; printf 'no end' > short; printf '\0\1' > binary; printf 'a\r\nb\r\n' > dos
    touch empty mode; echo 1 > d/e/f; echo 2 > 'a b'; echo 3 > becomes-link; ln -s long link; echo 4 > linked
"""
CHANGES = r"""
    sed -i s/50/fifty/ long; printf ' at all' >> short; printf '\0\2' > binary; printf 'a\r\nc\r\n' > dos; rm empty
    chmod +x mode; mv d moved; echo 5 > 'a b'; ln -sf short becomes-link; ln -sfn short link; touch new-empty
    ln linked twin; echo 6 >> twin; echo 7 > "$(printf 'odd\n"é')"; printf '\0' > new-binary
"""


def content_of(folder):
    return {
        path.relative_to(folder): os.readlink(path) if path.is_symlink() else (path.read_bytes(), path.stat().st_mode & stat.S_IXUSR)
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }  # fmt: skip


def test_git_applies_the_patch_and_restore_undoes_the_run(each_backend, tmp_path):
    workspace = each_backend.workspace
    subprocess.run(["sh", "-ec", BEFORE], cwd=workspace, check=True)
    before = content_of(shutil.copytree(workspace, tmp_path / "copy", symlinks=True))
    run = each_backend.shell(f"set -e; {CHANGES}")
    assert run.account()["complete"]
    patch = each_backend("diff", run.name).stdout
    assert "# long: by sed in call" in patch
    subprocess.run(["git", "apply"], input=os.fsencode(patch), cwd=tmp_path / "copy", check=True)
    assert content_of(tmp_path / "copy") == (after := content_of(workspace))

    assert "restore  d/e/f (deleted)" in each_backend("restore", run.name).stdout
    assert content_of(workspace) == after
    assert each_backend("restore", run.name, "--yes").returncode == 0
    assert content_of(workspace) == after | before


def test_restore_overwrites_no_later_edit_and_follows_no_symlink(sandtrail, tmp_path):
    workspace = sandtrail.workspace
    (workspace / "d").mkdir()
    (tmp_path / "outside").mkdir()
    for name in ("edited", "d/f"):
        (workspace / name).write_text("first")
    run = sandtrail.shell(f"echo its > edited; rm -r d; ln -s {tmp_path}/outside d")
    (workspace / "edited").write_text("later")
    done = sandtrail("restore", run.name, "--yes")
    assert done.returncode == 1 and "edited (it has been edited since" in done.stdout
    assert (workspace / "edited").read_text() == "later"
    assert sandtrail("restore", run.name, "--yes", "--force").returncode == 1
    assert (workspace / "edited").read_text() == "first"
    assert os.listdir(tmp_path / "outside") == []


def test_the_users_edits_are_not_taken_for_the_sandboxs(sandtrail):
    file = sandtrail.workspace / "f"
    file.write_text("first\n")
    with sandtrail.created() as name:
        file.write_text("the user's\n")
        sandtrail("exec", name, "--", "sh", "-c", "echo its >> f")
        assert sandtrail.show(name)["complete"]
        with sandtrail.start("exec", name, "--", "sh", "-c", "echo; read _") as waiting:
            waiting.stdout.readline()
            file.write_text("the user's again\n")
            waiting.communicate(b"\n")
    assert "first" not in sandtrail("diff", name).stdout
    assert sandtrail("restore", name, "--yes").returncode == 1
    assert file.read_text() == "the user's again\n"


def test_secrets_are_named_and_left_out(alone):
    (alone.workspace / ".env").write_text("old-made-up-value")
    token = "ghp_" + "madeUp0123" * 4
    script = f"cp .env copy; echo ACME-1 > d; echo 'password: made-up-phrase-1' > e; echo new > .env; echo {token} > a; echo $MY_KEY > b; echo 'f(token=token)' > c"
    patch = alone(
        "diff", alone.shell(script, "--env=MY_KEY=made-up-key", "--redact=ACME-.").name
    ).stdout
    assert patch.count("but left out") == 6 and patch.count("diff --git") == 1
    assert not any(secret in patch for secret in ("old-made-up", token, "made-up-key"))
    assert b"old-made-up-value" not in (alone.home / "contents.sqlite").read_bytes()


def test_each_call_has_its_own_patch_and_overlaps_are_named(sdk_options, workspace):
    client = Client(home=sdk_options["home"])
    with Sandbox(**sdk_options) as box:
        first = box.run(
            "echo 1 > one; mkfifo /tmp/go; (read _ < /tmp/go; echo late >> both) > /dev/null 2>&1 & echo $! > /tmp/pid"
        )
        second = box.run(
            "echo 2 >> one; echo 2 > both; echo > /tmp/go; read pid < /tmp/pid; while kill -0 $pid; do :; done"
        )
        (workspace / "the-users").touch()
        box.run("true")
    assert client.account(box.id).complete
    assert b"the-users" not in client.diff(box.id)
    own = client.diff(first.trace_id).decode()
    assert "+1\n" in own.partition("# one")[2] and "+2" not in own.partition("# one")[2]
    assert f"overlaps with call {second.call[:8]}" in own.partition("# one")[0]
    assert " 1\n+2\n" in client.diff(box.id, call=second.span_id).decode()


def test_a_change_that_no_event_explains_is_a_gap(each_backend):
    workspace = each_backend.workspace
    command = ["sh", "-c", "touch started; read _; echo said"]
    options = [f"--backend={each_backend.backend}", "--name=witnessed"]
    with (
        (workspace / "log").open("w") as log,
        each_backend.start("run", *options, "--", *command, stdout=log) as run,
    ):
        wait_for((workspace / "started").exists)
        (workspace / "unseen").touch()
        run.communicate(b"\n")
    (gap,) = matching(each_backend.json_lines("events", "witnessed"), kind="gap")
    assert "change to unseen (" in gap["reason"]
    assert [finding["rule"] for finding in each_backend.json_lines("findings", "witnessed")] == [
        "gap"
    ]
    assert "# unseen: no event explains" in each_backend("diff", "witnessed").stdout


PASSING_FILES = """
import os
for n in range(6000):
    open(f"kept-{n}", "w").close()
for name in ("old", "moved", "again", "draft", "gone"):
    open(name, "a").close()
os.unlink("old"), os.unlink("gone"), os.unlink("again"), os.rename("moved", "there")
os.rename("draft", "final"), open("again", "w").close()
"""


def test_among_many_names_only_files_that_came_and_went_are_forgotten(bubblewrap):
    for name in ("old", "moved"):
        (bubblewrap.workspace / name).write_text(name)
    run = bubblewrap.python(PASSING_FILES)
    assert run.events("--kind=gap") == []
    headings = re.findall(r"(?m)^# (?!kept)(\w+): by python", bubblewrap("diff", run.name).stdout)
    assert sorted(headings) == ["again", "final", "moved", "old", "there"]
