"""Every home in homes/ must open whole, for good. Add one for each release, and change none."""

import json
import re
import subprocess

import pytest

from sandtrail import Client
from tests.support import IN_OWN_MOUNTS, require_root
from tests.system.compatibility.make_home import HOMES


def without_calls(patch):
    return re.sub(r" in call .*", "", patch)


def within(then, now):
    """`now`, without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: within(then[key], now[key]) for key in then.keys() & now.keys()}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(within, then, now))
    if isinstance(then, str) and then.startswith(
        "# "
    ):  # a patch, whose remarks now number the calls
        return then if without_calls(then) == without_calls(now) else now
    return now


@pytest.mark.parametrize("archive", sorted(HOMES.iterdir()), ids=lambda path: path.name)
def test_it_gives_the_answers_that_it_gave(archive, alone, tmp_path):
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", tmp_path], check=True)
    kept = json.loads((tmp_path / "answers.json").read_text())

    def check_the_answers():
        for words, then in kept["answers"]:
            # Asking for the diff is an action itself.
            now = [row for row in alone.json_lines(*words) if row.get("action") != "read diff"]
            assert then and within(then, now) == then, words

    check_the_answers()
    assert alone.json_lines("exception", "ls") == []  # a table that a migration adds
    assert alone("reindex").returncode == 0
    check_the_answers()
    assert Client(home=alone.home, token=kept["token"]).sandboxes()[0].name == "kept"
    assert alone("verify", tmp_path / "kept.bundle").returncode == 0
    project = alone.but(workspace=tmp_path / "project")
    assert project.shell("cat private", f"--policy={tmp_path}/policy.toml").stdout == ""


@pytest.mark.parametrize("archive", sorted(HOMES.iterdir()), ids=lambda path: path.name)
def test_its_run_can_be_undone(archive, alone, tmp_path):
    require_root()
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", tmp_path], check=True)
    alone("ls")
    where_it_was = ("sh", "-c", f'mount --bind {tmp_path} /srv && exec "$@"', "sh")
    moved = alone.but(program=(*IN_OWN_MOUNTS, *where_it_was, *alone.program))
    assert moved("restore", "kept", "--yes").returncode == 0
    for name in ("notes", "old"):
        assert (tmp_path / "project" / name).read_text() == f"the first {name}\n"
