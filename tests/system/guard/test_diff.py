"""diff, on real runs."""

import hashlib
import os
import re
import shutil
import stat
import subprocess

import pytest

from sandtrail import Client, Sandbox, SandtrailError
from sandtrail.record.journal import read_entries
from tests.system.guard.trees import on_the_host, restored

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


def test_git_applies_the_patch(each_backend, tmp_path):
    workspace = each_backend.workspace
    subprocess.run(["sh", "-ec", BEFORE], cwd=workspace, check=True)
    shutil.copytree(workspace, tmp_path / "copy", symlinks=True)
    run = each_backend.shell(f"set -e; {CHANGES}")
    assert run.account()["complete"]
    patch = each_backend("diff", run.name).stdout
    assert "# long: by sed in call" in patch
    subprocess.run(["git", "apply"], input=os.fsencode(patch), cwd=tmp_path / "copy", check=True)
    assert content_of(tmp_path / "copy") == content_of(workspace)


def test_the_users_edits_are_not_in_the_patch_and_no_gap(each_backend):
    file = each_backend.workspace / "f"
    file.write_text("".join(f"{n}\n" for n in range(30)))
    with each_backend.created() as name:
        script = "sed -i s/^3$/three/ f; echo; read _; echo end >> f"
        with each_backend.start("exec", name, "--", "sh", "-c", script) as waiting:
            waiting.stdout.readline()
            file.write_text(file.read_text().replace("15", "the user's"))
            (each_backend.workspace / "the-users").touch()
            waiting.communicate(b"\n")
    assert each_backend.show(name)["complete"]
    patch = each_backend("diff", name).stdout
    assert re.findall(r"(?m)^[-+](?![-+]).*", patch) == ["-3", "+three", "+end"]
    assert "the-users" not in patch


def test_secrets_are_named_and_left_out(alone):
    (alone.workspace / ".env").write_text("DEBUG=1\nold-made-up-value")
    (alone.workspace / "deep").mkdir()
    (alone.workspace / "deep/id_rsa").write_text("another-made-up-value")
    token = "ghp_" + "madeUp0123" * 4
    script = f"""sed s/=1/=0/ .env > copy; echo ACME-1 > d; echo 'password: made-up-phrase-1' > e; echo new > .env
        echo {token} > a; echo $MY_KEY > b; echo 'f(token=token)' > c; echo x | cat - deep/id_rsa > g"""
    run = alone.shell(script, "--env=MY_KEY=made-up-key", "--redact=ACME-.")
    patch = alone("diff", run.name).stdout
    assert patch.count("but left out") == 7 and patch.count("diff --git") == 1
    assert not any(secret in patch for secret in ("made-up-value", token, "made-up-key"))

    (journal,) = (alone.home / "journals").iterdir()
    text = b"".join(entry.lines for entry in read_entries(journal))
    assert hashlib.sha256(b"DEBUG=1\nold-made-up-value").hexdigest().encode() not in text
    assert b"old-made-up-value" not in text
    assert stat.S_IMODE((alone.home / "contents.sqlite").stat().st_mode) == 0o600


def test_a_credential_path_is_shown_only_if_its_content_is_harmless(alone):
    files = {".env": "DEBUG=1\nAPI_KEY=\n", ".env.local": "DEBUG=1\nFOO=Zq8madeUp01xq\n"}
    files["database.yml"] = "password: swordfish\nDEBUG=1\n"
    for name, content in files.items():
        (alone.workspace / name).write_text(content)
    patch = alone("diff", alone.shell(f"sed -i s/=1/=0/ {' '.join(files)}").name).stdout
    assert re.findall(r"diff --git a/(\S+)", patch) == [".env"] and "+DEBUG=0" in patch
    assert patch.count("but left out") == 2


def test_each_call_has_a_number_and_its_own_patch(sdk_options, workspace):
    client = Client(home=sdk_options["home"])
    with Sandbox(**sdk_options) as box:
        first = box.run(
            "echo 1 > one; mkfifo /tmp/go; (read _ < /tmp/go; echo late >> both) > /dev/null 2>&1 & echo $! > /tmp/pid"
        )
        second = box.run(
            "echo 2 >> one; echo 2 > both; echo > /tmp/go; read pid < /tmp/pid; while kill -0 $pid; do :; done"
        )
    own = client.diff(first.trace_id).decode()
    assert "+1\n" in own.partition("# one")[2] and "+2" not in own.partition("# one")[2]
    assert "wrote it at the same time" in own.partition("# one")[0]
    patch = client.diff(box.id, call="2").decode()
    assert "# one: by dash in call 2 (" in patch and " 1\n+2\n" in patch
    assert client.diff(box.id, call=second.span_id).decode() == patch
    assert client.diff(box.id, call=second.call[:6].upper()).decode() == patch
    for call, words in (
        ("57", "has 2 calls"),
        ("0", "no call 0"),
        ("ab", "at least 6"),
        ("z" * 6, "no call or span"),
    ):
        with pytest.raises(SandtrailError, match=words):
            client.diff(box.id, call=call)


def test_other_mounts_folders_and_gits_hooks_are_shown_but_not_applied(sandtrail, tmp_path):
    (tmp_path / "data").mkdir()
    on_the_host(sandtrail, "git init -q")
    script = "echo row > /data/table; mkdir empty; echo evil > .git/hooks/pre-push; git config core.pager evil; echo 1 > f"
    run = sandtrail.shell(script, f"--mount={tmp_path}/data:/data", "--allow-git-hooks")
    patch = sandtrail("diff", run.name).stdout
    for line in (
        f"# {tmp_path}/data/table: by",
        "# +row",
        "# .git/hooks/pre-push: by",
        "# +evil",
        "pager = evil",
        "a folder, created",
    ):
        assert line in patch
    assert (
        subprocess.check_output(["git", "apply", "--numstat"], input=patch, text=True, cwd="/")
        == "1\t0\tf\n"
    )


def test_a_change_that_no_event_explains_is_a_gap(sandtrail):
    """gVisor drops the event of an open whose path is not UTF-8."""
    run = sandtrail.python(r"open(b'unseen\xff', 'w')")
    reasons = [gap["reason"] for gap in run.events("--kind=gap")]
    assert r"no event explains the change to unseen\xff" in reasons
    assert "no event explains this change" in sandtrail("diff", run.name).stdout
    restored(sandtrail, run.name)
    assert os.listdir(sandtrail.workspace) == []


def test_setting_times_and_making_a_socket_are_no_gap(each_backend):
    (each_backend.workspace / "f").write_text("same")
    program = "import os, socket; os.utime('f', (1, 1)); os.utime('.'); socket.socket(1).bind('s')"
    run = each_backend.python(program)
    assert run.account()["complete"] and "diff --git" not in each_backend("diff", run.name).stdout
    restored(each_backend, run.name)
    assert os.listdir(each_backend.workspace) == ["f"]


@pytest.mark.parametrize("mount", ["../single:/single", "..:/above"])
def test_a_mount_beside_or_around_the_workspace_leaves_its_patch_alone(sandtrail, tmp_path, mount):
    (tmp_path / "single").touch()
    run = sandtrail.shell("echo 1 > f", f"--mount={mount}")
    assert "\ndiff --git a/f b/f\n" in sandtrail("diff", run.name).stdout
    restored(sandtrail, run.name)
    assert os.listdir(sandtrail.workspace) == []
