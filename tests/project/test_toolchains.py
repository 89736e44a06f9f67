"""What is lent of the user's home, and what is not. The toolchains are made up, in their makers'
layouts; the Python in them is real."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import W, matching, new_name

TOKEN = "made-up-4821"
TOOL = '#!/bin/sh\necho "$0"\n'
# The folder on the PATH, the files that mark the toolchain, and where it keeps secrets.
LAYOUTS = {
    "cargo": (".cargo/bin", [".cargo/registry/a"], [".cargo/credentials.toml", ".cargo/config.toml"]),
    "nvm": (".nvm/versions/node/v22.1.0/bin", ["../bin/node"], [".npmrc", "../etc/npmrc"]),
    "fnm": (".local/share/fnm/v22/bin", ["../bin/node"], [".local/share/keyrings/login"]),
    "pyenv": (".pyenv/shims", [".pyenv/versions/3.12.1/bin/a"], [".pyenv/versions/3.12.1/pip.conf"]),
    "conda": ("miniforge3/bin", ["../conda-meta/a.json"], ["../.condarc", "../conda-meta/state"]),
    "go": ("sdk/go1.26/bin", ["../pkg/tool/a"], [".netrc", ".config/go/env"]),
    "sdkman": (".sdkman/candidates/kotlin/2.0/bin", [], [".m2/settings.xml", ".sdkman/etc/config"]),
    "~/.local/bin": (".local/bin", [], [".local/share/uv/credentials/a", ".ssh/id_ed25519"]),
}  # fmt: skip


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def with_on_the_path(sandtrail, *folders):
    return sandtrail.with_env(PATH=":".join([*map(str, folders), os.defpath]))


def make_python(prefix):
    """A copy of the system's, installed under another prefix."""
    real = Path("/usr/bin/python3").resolve()
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(real, prefix / "bin/python3")
    (library := prefix / "lib" / real.name).mkdir(parents=True)
    for entry in Path("/usr/lib", real.name).iterdir():
        (library / entry.name).symlink_to(entry)
    return prefix / "bin/python3"


def test_each_toolchain_runs_without_its_secrets(user_of_each, user_folder):
    folders = []
    for number, (folder, marks, secrets) in enumerate(LAYOUTS.values()):
        folders.append(put(user_folder / folder / f"tool{number}", TOOL).parent)
        for name in (*marks, *secrets):
            path = (folders[-1] if name.startswith("..") else user_folder) / name
            put(Path(os.path.normpath(path)), f'token = "{TOKEN}"\n' * (name in secrets))
    script = "".join(f"tool{number}; " for number in range(len(LAYOUTS)))
    script += f"grep -rl {TOKEN} {user_folder} /etc/npmrc; env | grep {TOKEN}; true"
    run = with_on_the_path(user_of_each, *folders).shell(script)
    assert run.stdout.split() == [f"{folder}/tool{n}" for n, folder in enumerate(folders)]
    (line,) = [line for line in run.stderr.splitlines() if "lent" in line]
    assert [name for name in LAYOUTS if name not in line] == []
    assert str(folders[0]) in str(run.account())


def test_a_toolchain_is_read_only_and_its_cache_is_a_layer(user_of_each, user_folder):
    cargo = put(user_folder / ".cargo/bin/cargo", TOOL)
    crate = put(user_folder / ".cargo/registry/crate", "old\n")
    script = f"echo x >> {cargo}; cat {crate}; echo new > {crate}; cat {crate}; : > {crate}2"
    run = with_on_the_path(user_of_each, cargo.parent).shell(script)
    assert run.stdout == "old\nnew\n"
    assert (cargo.read_text(), crate.read_text()) == (TOOL, "old\n")
    assert os.listdir(crate.parent) == ["crate"]
    assert matching(run.events(), path=str(crate), access="write", flags=[], error=None)


def test_a_mirror_is_passed_on_without_its_login(user, user_folder):
    cargo = put(user_folder / ".cargo/bin/cargo", TOOL)
    put(user_folder / ".cargo/registry/crate")
    text = f'\ufeff[source.m]\r\nregistry = "sparse+https://me:{TOKEN}@example.com/index/"\r\n'
    settings = put(user_folder / ".cargo/config.toml", text)
    run = with_on_the_path(user, cargo.parent).run("cat", str(settings))
    assert run.stdout == 'source."m".registry = "sparse+https://example.com/index/"\n'


def test_no_lend_lends_nothing_and_says_where_the_command_is(user, user_folder):
    tool = put(user_folder / ".local/bin/builder", TOOL)
    run = with_on_the_path(user, tool.parent).shell(
        f"ls {user_folder}; builder", "--no-lend", status=127
    )
    assert run.stdout == ""
    assert f"builder is in {tool.parent}, which is not lent" in run.stderr


def test_a_folder_on_the_path_that_is_no_toolchain_stays_out(user, user_folder):
    put(user_folder / "notes/diary", TOKEN)
    run = with_on_the_path(user, user_folder, user_folder / "notes").shell(
        f"grep -r {TOKEN} {user_folder}", status=2
    )
    assert run.stdout == ""


@pytest.mark.parametrize("copies", ["", "--copies"])
def test_a_virtual_environment_made_outside(user_of_each, user_folder, workspace, outside, copies):
    python = make_python(user_folder / ".local/share/uv/python/cpython-3")
    outside(f"{python} -m venv --without-pip {copies} .venv")
    put(workspace / "src/shop.py", "NAME = 'shop'")
    put(next(workspace.glob(".venv/lib/*/site-packages")) / "editable.pth", f"{workspace}/src")
    script = f"#!{workspace}/.venv/bin/python3\nimport shop, sys; print(shop.NAME, sys.base_prefix)"
    put(workspace / ".venv/bin/tool", script)
    run = user_of_each.run(".venv/bin/tool")
    assert run.stdout == f"shop {python.parent.parent}\n"
    assert matching(run.events(), path=f"{W}/src/shop.py", flags=[])


def test_a_missing_interpreter_is_named_and_uv_is_sent_elsewhere(user, user_folder, outside):
    python = make_python(user_folder / "python")
    outside(f"{python} -m venv --without-pip .venv")
    outside('printf "#!$PWD/.venv/bin/python3\\n" > tool; chmod +x tool')
    run = user.run("./tool", options=["--no-lend"], status=127)
    assert f"needs the interpreter {python}" in run.stderr
    assert f"--mount {user_folder}/python:ro" in run.stderr
    assert user.shell("echo $UV_PROJECT_ENVIRONMENT", "--no-lend").stdout == "/tmp/venv\n"


@pytest.mark.parametrize(
    ("first_line", "words"), [("#!/bin/sh\r", "Windows line endings"), ("#!/nope", "correct that")]
)
def test_a_script_that_cannot_start_says_why(user, workspace, first_line, words):
    put(workspace / "tool", f"{first_line}\n")
    assert words in user.shell("./tool", status=127).stderr


def test_a_sandbox_cannot_borrow_more_for_the_next_one(user, user_folder, workspace):
    key = put(user_folder / ".ssh/bin/python3", TOKEN)
    user.shell(f"mkdir -p .venv/bin; : > .venv/pyvenv.cfg; ln -s {key} .venv/bin/python3")
    user.shell(f"ln -s {key.parent} bin")
    run = with_on_the_path(user, workspace / "bin").shell(f"cat {key}", status=1)
    assert run.stdout == ""


def test_a_snapshot_goes_on_with_its_path_and_its_layer(user, user_folder, workspace):
    cargo = put(user_folder / ".cargo/bin/cargo", TOOL)
    crate = put(user_folder / ".cargo/registry/crate", "old\n")
    user, snapshot = with_on_the_path(user, cargo.parent), new_name()
    with user.created() as name:
        assert user("exec", name, "--", "sh", "-c", f"echo new > {crate}; : > a").returncode == 0
        assert user("snapshot", name, snapshot).returncode == 0
    copy = user("create", "--from", snapshot).stdout.strip()
    done = user("exec", copy, "--", "sh", "-c", f"cargo; cat {crate}; pwd; rm {workspace}/a")
    user("stop", copy)
    assert done.stdout == f"{cargo}\nnew\n{workspace}\n"
    assert (workspace / "a").exists()
    assert matching(user.json_lines("events", copy), kind="file.delete", path=f"{W}/a", flags=[])
