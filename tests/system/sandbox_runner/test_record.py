import getpass
import re
import socket
import subprocess

from sandtrail.record import journal

TOKEN = "ghp_" + "m4deUp" * 6


def test_no_secret_is_written(alone):
    alone.home.mkdir()
    (alone.home / "config.toml").write_text("redact = ['acme-\\d{6}']")
    secrets = [TOKEN, "env-made-up", "url-made-up", "flag-made-up", "acme-123456", "mine-99"]
    script = f"""
        touch {TOKEN} "$DB_PASSWORD" acme-123456 mine-99; mv {TOKEN} "x-$DB_PASSWORD"
        /bin/true https://me:url-made-up@example.test/ --password flag-made-up
    """
    options = ["--env=DB_PASSWORD=env-made-up", "--env=PLAIN=not-recorded", "--redact=mine-\\d+"]
    run = alone.shell(script, *options, f"--label=note={TOKEN}")
    (path,) = (alone.home / "journals").iterdir()
    journaled = b"".join(entry.lines for entry in journal.read_entries(path)).decode()
    shown = str(run.events()) + str(run.account()) + run.stderr
    assert [s for s in [*secrets, "not-recorded"] if s in journaled + shown] == []
    assert len(set(re.findall(r"\[REDACTED:github-token:\w+\]", journaled))) == 1
    assert run.touched(TOKEN) == "unknown"


def test_the_record_says_whose_run_it_was(sandtrail):
    script = """git init -q; git remote add origin https://me:made-up@example.test/r.git
        git -c user.name=a -c user.email=a@example.test commit -q --allow-empty -m x; git rev-parse HEAD"""
    commit = subprocess.check_output(script, shell=True, cwd=sandtrail.workspace, text=True).strip()
    run = sandtrail.shell("true", "--label", "team=a=b")
    (record,) = run.account()["sandboxes"]
    assert (record["host"], record["user"]) == (socket.gethostname(), getpass.getuser())
    assert (record["commit"], record["labels"]) == (commit, {"team": "a=b"})
    assert re.fullmatch(r"https://me:\[REDACTED.*\]@example.test/r.git", record["repository"])


def test_an_unrecorded_run_says_so(each_backend):
    run = each_backend.shell("touch f", "--record", "none")
    assert (run.events(), run.account()["complete"], run.touched("f")) == ([], False, "unknown")
    assert re.search(rf"{run.name} .* unrecorded", each_backend("ls").stdout)
