"""Recognises an installed language by its files, and lends the parts that make it run."""

import glob
import os
from typing import Final

from sandtrail.model.project import Access
from sandtrail.options.project.lender import Lender

# Parts and not the whole, because a prefix also holds settings: pip.conf, .condarc, etc/npmrc.
_PARTS: Final = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl")
_CONDA_PARTS: Final = (
    *_PARTS, "sbin", "condabin", "shell", "conda-meta", "compiler_compat", "go", "opt",
    f"{os.uname().machine}-conda-linux-gnu",
)  # fmt: skip
# Where a prefix can hold a token.
SETTINGS: Final = (
    "pip.conf", ".condarc", "condarc", "condarc.d", ".mambarc", "etc/npmrc", "etc/conda",
    "etc/gemrc", "conda-meta/state", "conda-meta/history", "pkgs/urls*", "pkgs/cache",
    "lib/node_modules/npm/npmrc", "lib/node_modules/npm/.npmrc", "conf/settings.xml",
    "mvn/conf/settings.xml", "*maven*/conf/settings.xml", "*maven*/mvn/conf/settings.xml",
    "opt/maven/conf/settings.xml", "init.d", "gradle.properties",
)  # fmt: skip
# Name, a file that only such a prefix has, and its parts.
_KINDS: Final = (
    ("conda", "conda-meta", _CONDA_PARTS),
    ("python", "lib/python[23].*/os.py", _PARTS),
    ("python", "lib/pypy3*/os.py", _PARTS),
    ("node", "bin/node", ("bin", "lib", "include")),
    ("node", "lib/node_modules", ("bin", "lib")),
    ("rust", "lib/rustlib", ("bin", "lib", "libexec")),
    ("go", "pkg/tool", ("",)),
    ("java", "lib/jvm.cfg", ("",)),
    ("java", "jre/lib/rt.jar", ("",)),
    ("maven", "bin/m2.conf", ("bin", "boot", "lib", "conf/logging")),
    ("gradle", "lib/gradle-launcher-*.jar", ("bin", "lib")),
    ("ruby", "lib/ruby", _PARTS),
)
# Where an installer keeps a folder for each version or tool.
_MANAGERS: Final = ("pyenv", "uv", "pipx", "nvm", "fnm", "volta", "asdf", "mise", "sdkman")
_MAX_SETTINGS_CHARS: Final = 2**20


def lend_installation(lender: Lender, prefix: str) -> bool:
    """`prefix` is the real path of the folder above a `bin`. Returns whether it is one."""
    if os.path.isfile(f"{prefix}/pyvenv.cfg"):
        return _lend_venv(lender, prefix)
    found = (kind for kind in _KINDS if glob.glob(kind[1], root_dir=prefix))
    if not (kind := next(found, None)) or prefix == lender.real(lender.user_folder):
        return False
    name, _, parts = kind
    if prefix == lender.real(f"{lender.user_folder}/.local"):  # its `share` holds all sorts
        parts = ("bin", "lib", "include")
    name = _manager_of(prefix) or name
    lent = [lender.lend(name, f"{prefix}/{p}", hiding=_settings_in(p)) for p in parts]
    if kind[0] == "conda" and lender.lend(name, f"{prefix}/pkgs", "layered", _settings_in("pkgs")):
        lender.loan(name).folders.append(prefix)
    return lent[0]


def _settings_in(part: str) -> tuple[str, ...]:
    return tuple(name.removeprefix(f"{part}/") for name in SETTINGS if name.startswith(f"{part}/"))


def _manager_of(path: str) -> str | None:
    names = {name.lstrip(".") for name in path.split("/")}
    return next((manager for manager in _MANAGERS if manager in names), None)


def _lend_venv(lender: Lender, prefix: str) -> bool:
    """Lend a virtual environment that lies outside the workspace, so that it takes packages."""
    name = _manager_of(prefix) or "venv"
    access: Access = "read-only" if name in ("uv", "pipx") else "layered"
    if not (lend_interpreter(lender, prefix) and lender.lend(name, f"{prefix}/bin", access)):
        return False
    for part in ("lib", "lib64", "pyvenv.cfg"):
        lender.lend(name, f"{prefix}/{part}", access)
    lender.loan(name).folders.append(prefix)
    return True


def read_text(path: str) -> str:
    """A small file's text, which is empty if there is no such file."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return file.read(_MAX_SETTINGS_CHARS)
    except OSError:
        return ""


def interpreter_of(venv: str) -> str | None:
    """The path by which a virtual environment names the Python that it was made from."""
    if os.path.islink(python := f"{venv}/bin/python3"):
        return python
    lines = read_text(f"{venv}/pyvenv.cfg").splitlines()  # it was made with --copies
    pairs = (line.partition("=") for line in lines)
    return next((f"{v.strip()}/python3" for k, _, v in pairs if k.strip().lower() == "home"), None)


def lend_interpreter(lender: Lender, venv: str) -> bool:
    """A sandbox may have written the environment, so only a Python installation is lent for it."""
    if not (python := interpreter_of(venv)):
        return False
    if not (real := lender.real(python, through_the_workspace=True)):
        return False
    prefix = os.path.dirname(os.path.dirname(real))
    is_a_python = glob.glob("lib/py*[23]*/os.py", root_dir=prefix)
    is_a_venv = os.path.exists(f"{prefix}/pyvenv.cfg")
    if not lender.is_shown(real) and (
        is_a_venv or not (is_a_python and lend_installation(lender, prefix))
    ):
        return False
    lender.lend_the_way(_manager_of(prefix) or "python", python)
    return True


def lend_program(lender: Lender, name: str, path: str) -> None:
    """What a link in a folder of programs leads to: its installation, or else that one file."""
    if not (real := lender.real(path)) or not (os.path.isfile(real) and os.access(real, os.X_OK)):
        return
    if not lender.is_shown(real):
        package, in_a_package, _ = real.partition("/node_modules/")
        if in_a_package:
            lender.lend(name, f"{package}/node_modules", hiding=("npm/npmrc", "npm/.npmrc"))
        elif os.path.basename(folder := os.path.dirname(real)) == "bin":
            lend_installation(lender, os.path.dirname(folder))
    lender.lend(name, path)
