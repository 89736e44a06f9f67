"""Whole trees, compared byte for byte and mode for mode."""

import os
import stat
import subprocess
from pathlib import Path

GIT = "git -c user.name=a -c user.email=a@example.com"
REPOSITORY = (
    f"git init -q -b main; for n in 1 2 3; do echo $n > f; git add -A; {GIT} commit -qm c$n; done"
)


def tree_of(folder):
    """With each file's first name, which shows the hard links."""
    tree, first_names = {}, {}
    for path in [folder, *sorted(folder.rglob("*"))]:
        status, name = path.lstat(), str(path.relative_to(folder))
        content = None
        if stat.S_ISLNK(status.st_mode):
            content = os.readlink(path)
        elif stat.S_ISREG(status.st_mode):
            content = path.read_bytes()
        tree[name] = oct(status.st_mode), content, first_names.setdefault(status.st_ino, name)
    return tree


def on_the_host(sandtrail, script):
    as_user = {"user": sandtrail.user, "group": sandtrail.user} if sandtrail.user else {}
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=sandtrail.workspace,
        env=sandtrail.environment,
        capture_output=True,
        text=True,
        **as_user,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def restored(sandtrail, ref, *options, status=0):
    done = sandtrail("restore", ref, "--yes", *options)
    assert done.returncode == status, done.stdout[-1500:] + done.stderr
    return done.stdout


def lines_of(path: Path, *numbers):
    lines = path.read_text().splitlines()
    return [lines[number - 1] for number in numbers]
