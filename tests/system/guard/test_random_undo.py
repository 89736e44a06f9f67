"""Random operations in random calls, among the host's edits. SANDTRAIL_TEST_SEEDS runs more."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from tests.system.guard.trees import on_the_host, restored, tree_of

OPERATIONS = Path(__file__).with_name("operations.py").read_text()
SEEDS = range(int(os.environ.get("SANDTRAIL_TEST_SEEDS", "3")))
ORIGINAL = """
    mkdir -p a/b/c d mine empty; chmod 750 a/b; echo 1 > a/d; echo 2 > a/b/e; ln a/d a/b/twin
    head -c 1500000 /dev/urandom > a/b/large; ln -s a/d link; echo 3 > c; chmod 755 c; echo 4 > mine/a
    for name in one a/two a/b/c/three; do (echo shared $name; seq 40) > $name; done
"""


def edit_as_the_user(dice, workspace, expected):
    """A shared text is edited wherever it is now."""
    texts = {
        path: path.read_bytes().partition(b"\n")[0].split()[1].decode()
        for path in sorted(workspace.rglob("*"))
        if path.is_file() and not path.is_symlink() and path.read_bytes().startswith(b"shared")
    }
    if texts and dice.random() < 0.7:
        path, number, text = dice.choice(list(texts)), dice.randrange(2, 19), dice.random()
        in_place = dice.random() < 0.5
        for file in (path, expected / texts[path]):
            lines = file.read_text().splitlines(keepends=True)
            lines[number] = f"host {text}\n"
            draft = file if in_place else file.with_name("mine-draft")
            draft.write_text("".join(lines))
            draft.replace(file)
        return
    name, content = dice.choice(["mine/a", "mine/b", "mine-too"]), dice.randbytes(9)
    mode = dice.choice([0o600, 0o755, None])
    for file in (workspace / name, expected / name):
        file.write_bytes(content)
        file.chmod(mode) if mode else file.unlink()


@pytest.mark.parametrize("seed", SEEDS)
def test_restore_leaves_the_original_and_the_hosts_edits(each_backend, tmp_path, seed):
    dice, workspace, expected = random.Random(seed), each_backend.workspace, tmp_path / "expected"
    on_the_host(each_backend, ORIGINAL)
    subprocess.run(["cp", "-a", workspace, expected], check=True)
    with each_backend.created("--no-lend") as name:
        for _ in range(dice.randint(2, 6)):
            numbers = (str(dice.randrange(10**9)), str(dice.choice([3, 15, 60])))
            command = ["/usr/bin/python3", "-S", "-c", OPERATIONS, *numbers]
            with each_backend.start("exec", "-q", name, "--", *command, bufsize=0) as call:
                while call.stdout.readline():
                    edit_as_the_user(dice, workspace, expected)
                    call.stdin.write(b"\n")
                assert call.wait() == 0, call.stderr.read()
            edit_as_the_user(dice, workspace, expected)
    assert each_backend.show(name)["complete"]
    as_left = tree_of(workspace)
    assert as_left != tree_of(expected)

    restored(each_backend, name)
    assert tree_of(workspace) == tree_of(expected)
    restored(each_backend, name, "--undo")
    assert tree_of(workspace) == as_left
