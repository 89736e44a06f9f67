"""A real job's record, beside what strace sees of the same job on the host."""

import os
import re
import shutil
import subprocess
import zipfile
from collections import Counter

import pytest

from tests.support import W, require

JOB = """
set -e
git init -q .; git add -A; git -c user.name=a -c user.email=a@example.test commit -qm start
# On one file system, or the sandbox would have to copy what the host renames.
mkdir tmp; export TMPDIR=$PWD/tmp
gcc -O1 main.c -o main; ./main
python3 -m pip -q install --no-index --no-cache-dir --disable-pip-version-check --target site *.whl
mv site moved; rm -r moved/tiny main
"""
FIXED = {"GIT_AUTHOR_DATE": "@1 +0000", "GIT_COMMITTER_DATE": "@1 +0000", "PYTHONHASHSEED": "0"}
FIXED["LANG"] = "C.UTF-8"
FIXED["GIT_CONFIG_PARAMETERS"] = "'gc.worktreePruneExpire=never'"  # as every sandbox has it
KINDS = {
    "open": "file.open", "execve": "process.exec", "unlink": "file.delete", "rmdir": "file.delete",
    "rename": "file.rename", "mkdir": "file.mkdir", "link": "file.link", "symlink": "file.symlink",
    "chmod": "file.chmod", "fchmod": "file.chmod", "chown": "file.chown", "fchown": "file.chown",
    "truncate": "file.truncate", "ftruncate": "file.truncate",
}  # fmt: skip
# Each difference that is allowed, and why.
EXPLAINED = {
    "on the host, root's Python can add byte code to /usr": r"file\.(open write|rename|mkdir) /usr/.*/__pycache__",
    "the sandbox has only a part of the host's /etc": r"file.open read /etc/",
}
# Each is bounded on both sides, so that a random name cannot pass for another kind.
RANDOM_PARTS = {
    "gcc's temporary files": r"(?<=/tmp/cc)\w{6}(?=\.)",
    "git's new objects": r"(?<=/tmp_obj_)\w{6}\b",
    "git's trial of symlinks": r"(?<=/\.git/t)\w{6}$",
    "Python's trial of TMPDIR": r"(?<=/tmp/)\w{8}$",
    "pip's temporary folders": r"(?<=/tmp/pip-)[\w-]+",
    "pip's hash of a wheel's path": r"(?<=/)[0-9a-f]{56}$",
    "pip's temporary files": r"\w{8}(?=\.tmp\b)",
    "byte code being written": r"(?<=\.pyc\.)\d+",
}


def prepare(folder):
    (folder / "main.c").write_text(
        '#include <stdio.h>\nint main() { return !fopen("out", "w"); }\n'
    )
    files = {
        "tiny/__init__.py": "",
        "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
        "tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "tiny-1.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(folder / "tiny-1-py3-none-any.whl", "w") as wheel:
        for name, text in files.items():
            wheel.writestr(zipfile.ZipInfo(name), text)
    for path in folder.iterdir():
        os.utime(path, (1e9, 1e9))  # git reads a file again if it is as new as the index


def without_random_parts(line):
    return re.sub("|".join(RANDOM_PARTS.values()), "X", line)


def seen_by_strace(folder, scratch):
    environment = {"PATH": "/usr/sbin:/usr/bin", "HOME": str(scratch), **FIXED}
    strace = [shutil.which("strace"), "-ff", "-z", "-y", "-qq", "-s4096", "-o", scratch / "trace"]
    subprocess.run([*strace, "sh", "-c", JOB], cwd=folder, env=environment, check=True)
    for line in (line for log in scratch.glob("trace.*") for line in log.read_text().splitlines()):
        name, _, rest = line.partition("(")
        if kind := KINDS.get(re.sub(r"at2?$", "", name)):
            arguments, _, result = rest.rpartition(" = ")
            named = re.findall(r'(?:<([^>]*)>, )?"([^"]*)"', arguments)
            if kind == "file.open":
                writes = re.search("O_(WRONLY|RDWR|CREAT|TRUNC)", arguments)
                kind += " write" if writes else " read"
                paths = re.findall("<(.*)>", result)
            elif not named:
                paths = re.findall("<(.*?)>", arguments)
            else:
                paths = [os.path.normpath(os.path.join(base or folder, p)) for base, p in named]
            if kind == "process.exec":
                paths = [os.path.realpath(paths[0])]
            paths = {"file.symlink": paths[1:], "file.link": paths[::-1]}.get(kind, paths)
            yield " ".join([kind, *paths]).replace(str(folder), W)


@pytest.mark.parametrize(
    ("unlucky", "usual"),
    [("pip-a/cc" + "0" * 54, "pip-b/" + "1" * 56), ("ccabcdef", "zzabcdef")],
    ids=["a hash", "a temporary file"],
)
def test_a_random_name_that_begins_like_gccs_is_masked_whole(unlucky, usual):
    masked = [without_random_parts(f"file.delete {W}/tmp/{name}") for name in (unlucky, usual)]
    assert masked[0] == masked[1]


def test_every_difference_from_strace_is_explained(each_backend, tmp_path):
    require(shutil.which("strace") and shutil.which("gcc"), "needs strace and gcc")
    outside, scratch = tmp_path / "outside", tmp_path / "scratch"
    for folder in (outside, scratch):
        folder.mkdir()
    for folder in (outside, each_backend.workspace):
        prepare(folder)
    options = [f"--env={name}={value}" for name, value in FIXED.items()]
    run = each_backend.shell(JOB, *options, "--env=PATH=/usr/sbin:/usr/bin")
    assert run.account()["complete"]

    def describe(event):
        target = event.get("target") if event["kind"] != "file.symlink" else None
        return " ".join(filter(None, [event["kind"], event.get("access"), event["path"], target]))

    kept = (e for e in run.events() if e["kind"] in KINDS.values() and "error" not in e)
    ours = Counter(without_random_parts(describe(event)) for event in kept)
    theirs = Counter(map(without_random_parts, seen_by_strace(outside, scratch)))
    differences = {line: ours[line] - theirs[line] for line in (ours - theirs) + (theirs - ours)}
    print(f"{ours.total()} recorded, {theirs.total()} by strace; differences: {differences}")
    assert (ours & theirs).total() > 500
    explained = re.compile("|".join(EXPLAINED.values()))
    assert {line: n for line, n in differences.items() if not explained.match(line)} == {}
