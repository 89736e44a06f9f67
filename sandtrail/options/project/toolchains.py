"""Finds the toolchains that the user's PATH and the project name."""

import os
import re
from typing import Final, NamedTuple

from sandtrail.options.project.installations import (
    SETTINGS,
    lend_installation,
    lend_interpreter,
    lend_program,
    read_text,
)
from sandtrail.options.project.lender import Lender


class _Manager(NamedTuple):
    """A version manager, whose shims choose among the versions that it has installed."""

    variable: str  # that names its folder
    folder: str  # by default, below the user's
    parts: tuple[str, ...]
    named_by: tuple[str, ...] = ()  # files of a project
    choice: str = ""  # the variable that overrides those


_RBENV_PARTS: Final = ("bin", "libexec", "plugins", "versions", "version")
_MANAGERS: Final = {
    "pyenv": _Manager(
        "PYENV_ROOT", ".pyenv", (*_RBENV_PARTS, "pyenv.d"), (".python-version",), "PYENV_VERSION"
    ),
    "nodenv": _Manager("NODENV_ROOT", ".nodenv", (*_RBENV_PARTS, "nodenv.d"), (), "NODENV_VERSION"),
    "rbenv": _Manager("RBENV_ROOT", ".rbenv", (*_RBENV_PARTS, "rbenv.d"), (), "RBENV_VERSION"),
    "goenv": _Manager("GOENV_ROOT", ".goenv", (*_RBENV_PARTS, "goenv.d"), (), "GOENV_VERSION"),
    "asdf": _Manager("ASDF_DATA_DIR", ".asdf", ("bin", "lib", "plugins", "installs", "defaults")),
    "mise": _Manager("MISE_DATA_DIR", ".local/share/mise", ("installs",)),
    "volta": _Manager(
        "VOLTA_HOME", ".volta", ("bin", "tools/image", "tools/user", "tools/shared", "layout.v4")
    ),
}
# Within a manager's folder of versions.
_SETTINGS: Final = tuple(
    f"{version}/{name}" for version in ("*", "*/*", "*/envs/*", "*/*/envs/*") for name in SETTINGS
)
# Folders of single programs, below the user's.
_PROGRAM_FOLDERS: Final = {
    ".local/bin": "~/.local/bin", ".bun/bin": "bun", ".deno/bin": "deno", ".yarn/bin": "yarn",
    "go/bin": "go",
}  # fmt: skip
_MAX_PROGRAMS: Final = 2000


def lend_toolchains(lender: Lender, search_path: list[str], venvs: list[str]) -> list[str]:
    """Returns the folders that the project adds to the PATH."""
    added = [*_lend_managers(lender, search_path), *_lend_rust(lender, search_path)]
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT"):
        if (prefix := os.environ.get(name)) and _lend_folder(lender, f"{prefix}/bin"):
            lender.loan("").env[name] = prefix
    for folder in search_path:
        _lend_folder(lender, folder)
    for venv in venvs:
        lend_interpreter(lender, venv)
    return [*added, *_lend_the_node_named(lender, search_path)]


def tool_folder(lender: Lender, variable: str, default: str) -> str:
    return os.path.normpath(os.environ.get(variable) or f"{lender.user_folder}/{default}")


def is_named(lender: Lender, *files: str) -> bool:
    return any(os.path.exists(f"{lender.options.workspace}/{name}") for name in files)


def _lend_folder(lender: Lender, folder: str) -> bool:
    """Lend one folder of the PATH. Returns whether the sandbox has it."""
    if not (real := lender.real(folder)):
        return False
    prefix, name = os.path.split(real)
    if not lender.is_shown(real):
        known = {f"{lender.user_folder}/{path}": tool for path, tool in _PROGRAM_FOLDERS.items()}
        known[os.environ.get("GOBIN") or f"{tool_folder(lender, 'GOPATH', 'go')}/bin"] = "go"
        if tool := next((t for path, t in known.items() if lender.real(path) == real), None):
            _lend_programs(lender, tool, folder)
        if name in ("bin", "condabin") and not lend_installation(lender, prefix):
            _lend_sdkmans_candidate(lender, prefix)
    return lender.is_shown(real) and lender.lend("", folder)


def _lend_programs(lender: Lender, name: str, folder: str) -> None:
    if not lender.lend(name, folder):
        return
    for program in sorted(os.listdir(folder))[:_MAX_PROGRAMS]:
        if os.path.islink(path := f"{folder}/{program}"):
            lend_program(lender, name, path)
    library = f"{lender.user_folder}/.local/lib"
    if name == "~/.local/bin" and os.path.isdir(library):  # what `pip install --user` put there
        for version in (entry for entry in os.listdir(library) if entry.startswith("python3")):
            lender.lend(name, f"{library}/{version}/site-packages")


def _lend_sdkmans_candidate(lender: Lender, prefix: str) -> None:
    candidates = lender.real(f"{tool_folder(lender, 'SDKMAN_DIR', '.sdkman')}/candidates")
    if os.path.dirname(os.path.dirname(prefix)) == candidates:
        lender.lend("sdkman", prefix, hiding=SETTINGS)


def _lend_managers(lender: Lender, search_path: list[str]) -> list[str]:
    added = []
    for name, manager in _MANAGERS.items():
        root = tool_folder(lender, manager.variable, manager.folder)
        is_on_the_path = f"{root}/shims" in search_path or f"{root}/bin" in search_path
        if not os.path.isdir(root) or not (is_on_the_path or is_named(lender, *manager.named_by)):
            continue
        for part in manager.parts:
            has_versions = part in ("versions", "installs", "tools/image")
            lender.lend(name, f"{root}/{part}", hiding=_SETTINGS * has_versions)
        lender.lend(name, f"{root}/shims", "layered")  # an installer makes them anew
        if name == "asdf":
            lender.lend(name, f"{lender.user_folder}/.tool-versions")
        loan = lender.loan(name)
        loan.folders += filter(None, [lender.real(root)])
        loan.env[manager.variable] = root
        if choice := os.environ.get(manager.choice):
            loan.env[manager.choice] = choice
        added += [f"{root}/shims", f"{root}/bin"] * (not is_on_the_path)
    return added


def _lend_rust(lender: Lender, search_path: list[str]) -> list[str]:
    programs = f"{tool_folder(lender, 'CARGO_HOME', '.cargo')}/bin"
    is_wanted = programs in search_path or is_named(lender, "Cargo.toml")
    if not is_wanted or not os.path.isdir(programs):
        return []
    _lend_programs(lender, "cargo", programs)
    rustup = tool_folder(lender, "RUSTUP_HOME", ".rustup")
    if lender.lend("rustup", f"{rustup}/toolchains"):
        lender.lend("rustup", f"{rustup}/settings.toml")  # which is the default; it has no token
        loan = lender.loan("rustup")
        loan.folders += filter(None, [lender.real(rustup)])
        loan.env["RUSTUP_HOME"] = rustup
        if choice := os.environ.get("RUSTUP_TOOLCHAIN"):
            loan.env["RUSTUP_TOOLCHAIN"] = choice
    return [programs]


def _lend_the_node_named(lender: Lender, search_path: list[str]) -> list[str]:
    """Where the PATH has none, as under sudo, the newest of nvm's that fits .nvmrc."""
    if not os.path.isfile(wish := f"{lender.options.workspace}/.nvmrc"):
        return []
    versions = f"{(folder := tool_folder(lender, 'NVM_DIR', '.nvm'))}/versions/node"
    if any(entry.startswith(versions) for entry in search_path) or not os.path.isdir(versions):
        return []
    with open(wish, encoding="utf-8-sig", errors="replace") as file:
        words = re.sub("#.*", "", file.read(4096)).lower().split()
    name = words[0] if words else ""
    for _ in range(3):  # `lts/*` names `lts/jod`, which names a version
        if re.fullmatch(r"(lts/)?[a-z*]+", name):
            name = read_text(f"{folder}/alias/{name}").strip() or name
    wanted = [] if name in ("node", "stable") else name.removeprefix("v").split(".")
    installed = [name.removeprefix("v").split(".") for name in os.listdir(versions)]
    fitting = [v for v in installed if v[: len(wanted)] == wanted and "".join(v).isdecimal()]
    if not fitting:
        lender.notes.append("nvm has no Node that fits .nvmrc; run `nvm install` outside")
        return []
    folder = f"{versions}/v{'.'.join(max(fitting, key=lambda v: list(map(int, v))))}/bin"
    return [folder] * _lend_folder(lender, folder)
