"""Every home in homes/ must open whole, for good. Add one for each release, and change none."""

import json
import subprocess

import pytest

from sandtrail import Client
from tests.compatibility.make_home import HOMES


def within(then, now):
    """`now`, without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: within(then[key], now[key]) for key in then.keys() & now.keys()}
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return list(map(within, then, now))
    return now


@pytest.mark.parametrize("archive", sorted(HOMES.iterdir()), ids=lambda path: path.name)
def test_it_gives_the_answers_that_it_gave(archive, alone, tmp_path):
    subprocess.run(["tar", "-xf", archive, "--no-same-owner", "-C", tmp_path], check=True)
    kept = json.loads((tmp_path / "answers.json").read_text())

    def check_the_answers():
        for words, then in kept["answers"]:
            assert then and within(then, alone.json_lines(*words)) == then, words

    check_the_answers()
    assert alone("reindex").returncode == 0
    check_the_answers()
    assert Client(home=alone.home, token=kept["token"]).sandboxes()[0].name == "kept"
    assert alone("verify", tmp_path / "kept.bundle").returncode == 0
    project = alone.but(workspace=tmp_path / "project")
    assert project.shell("cat private", f"--policy={tmp_path}/policy.toml").stdout == ""
