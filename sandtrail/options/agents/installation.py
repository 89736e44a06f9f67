"""Finds a program on the host, and all that it needs to run. Nothing is started."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.options.agents.preset import Preset

# Below the user's home. They are needed under sudo, and where the PATH has only a manager's shim.
_USUAL_FOLDERS: Final = (
    ".local/bin", ".npm-global/bin", ".nvm/versions/node/*/bin", ".bun/bin", ".local/share/pnpm",
    ".local/share/pnpm/bin", ".local/share/fnm/node-versions/*/installation/bin",
    ".volta/tools/image/node/*/bin", ".volta/tools/image/packages/*/*/bin",
    ".volta/tools/image/packages/*/bin", ".asdf/installs/*/*/bin",
    ".local/share/mise/installs/*/*/bin", ".local/share/mise/installs/*/*",
)  # fmt: skip
# What is installed in these finds its libraries anywhere within them.
_STORES: Final = ("/nix/store", "/gnu/store", "/home/linuxbrew/.linuxbrew")
_SHELLS: Final = ("sh", "bash", "dash")
_COMPANIONS: Final = {"node": ("npm", "npx")}  # MCP servers are started with them
_MAX_LAUNCHERS: Final = 4


@dataclass
class Found:
    links: dict[str, str]  # names for the PATH, to real paths
    runtime: str | None = None
    mounts: dict[str, str] = field(default_factory=dict)  # in the sandbox -> on the host


def find_installation(preset: Preset, user_folder: Path) -> Found:
    folders = list(_folders(preset, user_folder))
    if not (spelled := _first(preset.program, folders)):
        advice = preset.installation.advice or "install it"
        raise SandtrailError(
            f"{preset.title or preset.program} is not installed: no `{preset.program}` is on the "
            f"PATH or in the usual folders under {user_folder}; {advice}"
        )
    program = spelled.resolve()
    for _ in range(_MAX_LAUNCHERS):
        program = _launched_by(program) or program
    found = Found({preset.program: str(program)})
    _share(found, _root_of(program, preset.installation.root_marker))
    if (interpreter := _interpreter_of(program)) and os.path.basename(interpreter) not in _SHELLS:
        _add_runtime(found, interpreter, [spelled.parent, *folders], program)
    return found


def _folders(preset: Preset, user_folder: Path) -> Iterator[Path]:
    yield from (Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry))
    for pattern in (*preset.installation.look_in, *_USUAL_FOLDERS):
        matches = glob.glob(pattern.removeprefix("~/"), root_dir=user_folder, include_hidden=True)
        yield from (user_folder / name for name in sorted(matches, key=_version, reverse=True))


def _version(name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", name)]


def _first(name: str, folders: list[Path]) -> Path | None:
    for path in (folder / name for folder in folders):
        is_shim = path.parent.name == "shims" or os.path.realpath(path).endswith("/volta-shim")
        if os.path.isfile(path) and os.access(path, os.X_OK) and not is_shim:
            return path
    return None


def _head(path: Path) -> str:
    with path.open("rb") as file:
        return os.fsdecode(file.read(16384))


def _interpreter_of(path: Path) -> str | None:
    """The interpreter in a script's first line: a path, or a name that `env` looks up."""
    line = re.match(r"#![ \t]*(?:/\S*/env[ \t]+(?:-\S+[ \t]+)*)?(\S+)", _head(path))
    return line[1] if line else None


def _launched_by(script: Path) -> Path | None:
    """The program that a wrapper script runs with `exec`, as pnpm's do."""
    if os.path.basename(_interpreter_of(script) or "") not in _SHELLS:
        return None
    for line in reversed(re.findall(r'(?m)^\s*exec (.*)"\$@"', _head(script))):
        try:
            word = shlex.split(line)[-1].replace("$basedir", str(script.parent))
        except (ValueError, IndexError):
            continue
        if os.path.isabs(word) and os.path.isfile(word):
            return Path(word).resolve()
    return None


def _root_of(program: Path, marker: str | None) -> Path:
    """A package's dependencies may lie anywhere in its outermost node_modules."""
    packages = [folder for folder in program.parents if folder.name == "node_modules"]
    marked = [folder for folder in program.parents[:2] if marker and (folder / marker).exists()]
    return next(iter([*packages[-1:], *marked]), program)


def _add_runtime(found: Found, interpreter: str, folders: list[Path], program: Path) -> None:
    is_named = "/" not in interpreter
    spelled = _first(interpreter, folders) if is_named else Path(interpreter)
    if not spelled or not spelled.is_file():
        raise SandtrailError(f"{program} needs {interpreter}, which is not installed; install it")
    real = spelled.resolve()
    found.runtime = str(real)
    _share(found, real)
    if is_named:
        found.links[interpreter] = str(real)
    else:  # a Python finds its environment by the name that it was started under
        found.mounts[str(spelled)] = str(real)
    for prefix in {real.parent.parent, (real if is_named else spelled).parent.parent}:
        for part in (prefix / "lib", prefix / "pyvenv.cfg"):
            if part.exists() and not part.resolve().is_relative_to("/usr"):
                _share(found, part)
    for name in _COMPANIONS.get(interpreter, ()):
        if (companion := real.with_name(name)).exists():
            found.links[name] = str(companion.resolve())


def _share(found: Found, path: Path) -> None:
    whole = next((store for store in _STORES if path.is_relative_to(store)), str(path))
    found.mounts[whole] = os.path.realpath(whole)
