"""What is lent of the user's home, and what is not. The toolchains are made up, in their makers'
layouts; the Python in them is real."""

import base64
import hashlib
import os
import random
import shutil
import string
from pathlib import Path

import pytest

from sandtrail.options.project.caches import without_login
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


@pytest.mark.parametrize(
    ("on_the_path", "settings"),
    [
        (".local/share/mise/shims", "../installs/maven/3.9/apache-maven-3.9/conf/settings.xml"),
        (".local/share/mise/shims", "../installs/python/miniconda3/.condarc"),
        (".local/share/mise/shims", "../installs/python/miniconda3/envs/a/conda-meta/state"),
        (".local/share/mise/shims", "../installs/node/22/lib/node_modules/npm/npmrc"),
        (".pyenv/shims", "../versions/miniforge3/condarc.d/work.yml"),
        (".sdkman/candidates/mvnd/1.0/bin", "../mvn/conf/settings.xml"),
    ],
)
def test_settings_within_an_installation_stay_out(user, user_folder, on_the_path, settings):
    folder = put(user_folder / on_the_path / "tool", TOOL).parent
    file = put(Path(os.path.normpath(folder / settings)), TOKEN)
    beside = put(file.parent.parent / "beside", "shown")
    run = with_on_the_path(user, folder).shell(f"cat {beside}; grep -rl {TOKEN} {user_folder}; :")
    assert run.stdout == "shown"


def test_a_cache_whose_index_has_a_token_in_its_path_stays_out(user, user_folder):
    url = "https://example.com/Zk3madeUp9qX7wB2/team/"
    folder = put(user_folder / ".cargo/bin/cargo", TOOL).parent
    put(folder / "uv", TOOL)
    put(user_folder / ".npmrc", f"registry='{url}'")
    put(user_folder / ".config/uv/uv.toml", f'[[index]]\nurl = "{url}"')
    put(user_folder / ".cargo/config.toml", f'[registries.team]\nindex = "sparse+{url}"')
    for cache in (".npm/_cacache", ".cache/uv", ".cargo/registry"):
        put(user_folder / cache / "entry", url)
    run = with_on_the_path(user, folder).shell(f"grep -rl Zk3 {user_folder} /etc/npmrc /etc/uv; :")
    assert run.stdout == ""
    assert run.stderr.count("seems to hold a token") == 3


@pytest.mark.parametrize(
    ("path", "is_secret"),
    [
        ("/api/v4/projects/12345678/packages/pypi/simple", False),
        ("/ContosoPlatform/_packaging/internalpackages/npm/registry/", False),
        ("/artifactory/api/pypi/python3-releases/simple", False),
        ("/whl/cu121", False),
        ("/t/ab-3f2504e0-4f89-11d3-9a0c-0305e82c3301/channel", True),
        ("/xKQzTwRbVnMpLsYd/team/simple", True),
        ("/simple?key=abc", True),
    ],
)
def test_which_addresses_hold_a_token(path, is_secret):
    plain = None if is_secret else f"https://example.com{path}"
    assert without_login(f"https://me:{TOKEN}@example.com{path}") == plain


def test_no_random_token_is_passed_on():
    chance = random.Random(1)
    for _ in range(500):
        token = "".join(chance.choices(string.ascii_letters + string.digits, k=20))
        form = chance.choice(["{}@h/a", "me:{}@h/", "h/{}/a", "h/a/t-{}", "h/a?k={}", "h/#{}"])
        assert token not in (without_login(f"https://{form.format(token)}") or "")


def test_uv_keeps_to_an_explicit_index(user, user_folder):
    uv = put(user_folder / ".local/bin/uv", TOOL)
    put(user_folder / ".cache/uv/entry")
    text = '[[index]]\nname = "torch"\nexplicit = true\nurl = "https://example.com/cpu"\n'
    put(user_folder / ".config/uv/uv.toml", text)
    assert with_on_the_path(user, uv.parent).run("cat", "/etc/uv/uv.toml").stdout == text


def test_uv_spares_the_environment_of_a_package_within(user, user_folder, outside):
    outside(f"{make_python(user_folder / 'python')} -m venv --without-pip services/api/.venv")
    script = "echo $UV_PROJECT_ENVIRONMENT; services/api/.venv/bin/python -c 'print(1)'; :"
    assert user.shell(script).stdout == "\n1\n"
    assert user.shell(script, "--no-lend").stdout == "/tmp/venv\n"


def test_poetry_lends_only_this_projects_environment(user, user_folder, workspace, outside):
    mark = base64.urlsafe_b64encode(hashlib.sha256(bytes(workspace)).digest()).decode()[:8]
    venvs = user_folder / ".cache/pypoetry/virtualenvs"
    for name in (f"shop-{mark}-py3", "other-AAAAAAAA-py3"):
        outside(f": > poetry.lock; python3 -m venv --without-pip {venvs}/{name}")
        put(venvs / name / "pip.conf", TOKEN)
    assert user.shell(f"grep -r {TOKEN} {venvs}; ls {venvs}").stdout == f"shop-{mark}-py3\n"


@pytest.mark.parametrize(
    ("wish", "version"),
    [("\ufeff# Node\r\n\r\nV20 # for now\r\n", "20.9.0"), ("lts/*", "22.1.0"), ("node", "23.0.0")],
)
def test_the_node_that_nvmrc_names(user, user_folder, workspace, wish, version):
    for installed in ("20.9.0", "22.1.0", "23.0.0"):
        put(user_folder / f".nvm/versions/node/v{installed}/bin/node", TOOL)
    put(user_folder / ".nvm/alias/lts/*", "lts/jod\n")
    put(user_folder / ".nvm/alias/lts/jod", "v22.1.0\n")
    put(workspace / ".nvmrc", wish)
    assert f"/v{version}/" in user.run("node").stdout
