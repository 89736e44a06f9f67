"""The C programs under sanitizers: the kept cases, and a few seeded mutations."""

import shutil
import subprocess

import pytest

from tests.fuzz.c import targets
from tests.support import require


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    require(targets.has_the_runtime(), "needs clang and libclang-rt-dev")
    trial = subprocess.run(["unshare", "-Urmn", "true"], user=targets.HARNESS_UID, cwd="/")
    require(trial.returncode == 0, "needs user namespaces without privileges")
    return targets.build_shared(tmp_path_factory.mktemp("fuzz"))


@pytest.mark.parametrize("name", targets.SOURCES)
def test_no_fault(name, shared, tmp_path):
    outcome = targets.fuzz(targets.build(tmp_path, name, shared), runs=40, seed=1)
    assert not outcome.failed, outcome.log
    # Or the harness no longer gets in. About two in three edges lead only to a sanitizer's report.
    assert outcome.edges_reached > outcome.edges / 5


@pytest.mark.parametrize(
    ("sound", "planted", "complaint"),
    [
        ("entry.size > PATH_MAX", "false", "stack-buffer-overflow"),
        ("entry.depth > MAX_DEPTH", "false", "out of bounds"),
    ],
)
def test_a_planted_fault_is_caught_in_a_child_process(sound, planted, complaint, shared, tmp_path):
    for folder in ("sandbox_runner/guest", "sandbox_runner/supervisor"):
        shutil.copytree(targets.CHECKOUT / folder, tmp_path / folder)
    source = tmp_path / "sandbox_runner/guest/transfer.c"
    source.write_text(source.read_text().replace(sound, planted))
    outcome = targets.fuzz(targets.build(tmp_path, "guest_transfer", shared, tmp_path), runs=0)
    assert outcome.failed and complaint in outcome.log
    assert f"unpack at {source}:" in outcome.log
