import os
import subprocess

import pytest


@pytest.fixture
def user_folder(tmp_path):
    (folder := tmp_path / "user").mkdir()
    (folder / ".gitconfig").write_text("[user]\nname = Someone\nemail = someone@example.com\n")
    return folder


@pytest.fixture
def at_home(user_folder, monkeypatch):
    """An environment that names none of this machine's toolchains."""
    for name in [*os.environ]:
        if name not in ("CI", "TMPDIR") and not name.startswith(("SANDTRAIL_", "PYTEST_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(user_folder))
    monkeypatch.setenv("PATH", os.defpath)


@pytest.fixture
def user(sandtrail, at_home):
    return sandtrail


@pytest.fixture
def user_of_each(each_backend, at_home):
    return each_backend


@pytest.fixture
def outside(workspace, at_home):
    """Runs a script on the host, in the workspace."""

    def run(script):
        done = subprocess.run(["sh", "-ec", script], cwd=workspace, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
