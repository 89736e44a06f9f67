"""Finds the settings by which a project's file makes the user's tools run a program."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any, Final

import yaml

from sandtrail.changes.content.outcome import NotComparedError, Outcome

_Hooks = Iterator[tuple[str, Any]]  # each one's name, and what it runs
_NPM: Final = re.compile(
    r"(?:pre|post)?(?:install|uninstall|prepare)|(?:pre|post)(?:pack|publish|version)"
    r"|prepublishOnly|publish|version|dependencies|pnpm:devPreinstall"
)
_COMPOSER: Final = re.compile(
    r"(?:pre|post)-(?:[\w-]+-cmd|autoload-dump|(?:root-)?package-\w+|operations-exec|file-download"
    r"|command-run|pool-create)|init|command"
)
_DEVCONTAINER: Final = re.compile(
    r"(?:initialize|onCreate|updateContent|postCreate|postStart|postAttach)Command"
)
_NPMRC: Final = re.compile(r"(?mi)^[ \t]*(script-shell|shell|git|node-options|pnpmfile)[ \t]*=(.*)")
_YARN_1: Final = re.compile(r'(?m)^"?(yarn-path|script-shell)"?[ \t]+(.*)')
_CARGO: Final = re.compile(
    r"target\..+\.(?:runner|linker)|build\.(?:rustc|rustdoc|rustc(?:-workspace)?-wrapper)"
    r"|registr(?:y|ies\..+)\.(?:global-)?credential-providers?"
)
_VSCODE_PROGRAM: Final = re.compile(
    r"(?i)(?:executable|interpreter|binary|runtime|\.bin|\.server|python|node|pytest|poetry|conda"
    r"|pipenv|pylint|flake8|mypy|black|prettier)\.?path$|\.(?:executable|runtime|interpreter|tsdk)$"
    r"|^(?:git|clangd|deno|ruff|pylint|flake8|mypy-type-checker|black-formatter|isort)\.path$"
    r"|\.(?:override|custom)command$|^go\.alternatetools\.|runonsave\.commands$"
    r"|^terminal\.integrated\.(?:shell(?:args)?\.|(?:automation)?profiles?\..*\.(?:path|args)$"
    r"|env\.\w+\.(?:path|bash_env|prompt_command|ld_preload|node_options|zdotdir)$)"
)
_VSCODE_APPROVAL: Final = re.compile(
    r"(?i)auto_?approve|allowautomatictasks|skippermissions|yolo|terminal\.allowlist"
)
# Nearly every Python or TypeScript project points the editor at its own environment.
_OWN_ENVIRONMENT: Final = re.compile(
    r"(?:\$\{workspaceFolder\}/|\./)?(?:\.?venv/bin/python[\d.]*|node_modules/typescript/lib)"
    r"|(?:/usr/(?:local/)?bin/)?python[\d.]*"
)
_STRING: Final = r'"(?:[^"\\]|\\.)*+"?'
_MAX_DEPTH: Final = 8
_MAX_SLOW_CHARS: Final = 64 * 1024  # of YAML or TOML
_MAX_DOTS: Final = 200  # in a line of TOML, whose keys take memory by the square of their parts


def hooks_added(kind: str, old: bytes, new: bytes) -> list[Outcome]:
    """`kind` is from `names.kind_of_hooks`. Raises ValueError if `new` cannot be parsed."""
    try:
        known = _hooks_in(kind, old)
    except (ValueError, NotComparedError):
        known = []
    names, pairs = {name for name, _ in known}, set(known)
    return [
        Outcome(
            "hook added", f"{name} {'changed' if name in names else 'added'}: {runs}", None, name
        )
        for name, runs in _hooks_in(kind, new)
        if (name, runs) not in pairs
    ]


def _hooks_in(kind: str, content: bytes) -> list[tuple[str, str]]:
    text = content.decode("utf-8-sig", "replace")
    try:
        found = _READERS[kind](text) if text.strip() else ()
        return [(name, _in_words(runs)) for name, runs in found if runs]
    except (RecursionError, yaml.YAMLError) as error:
        raise ValueError("it cannot be parsed") from error


def _in_words(runs: Any) -> str:
    return runs.strip() if isinstance(runs, str) else json.dumps(runs, sort_keys=True, default=str)


def _json(text: str) -> dict[str, Any]:
    """With the comments and trailing commas that editors allow."""
    for extra in (r"//[^\n]*|/\*.*?(?:\*/|\Z)", r",(?=\s*+[]}])"):
        text = re.sub(f"({_STRING})|{extra}", lambda found: found[1] or "", text, flags=re.DOTALL)
    return _table(json.loads(text, strict=False)) if text.strip() else {}


def _table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _flat(table: dict[str, Any], prefix: str = "", depth: int = 0) -> _Hooks:
    for key, value in table.items():
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            yield from _flat(value, f"{prefix}{key[:200]}.", depth + 1)
        else:
            yield prefix + key[:200], value


def _named(pattern: re.Pattern[str], table: Any) -> _Hooks:
    return ((name, runs) for name, runs in _table(table).items() if pattern.fullmatch(name))


def _vscode(text: str) -> _Hooks:
    settings = _json(text)
    for name, value in _flat(_table(settings.get("settings")) or settings):
        if _VSCODE_APPROVAL.search(name):
            yield name, value != "off" and value
        elif _VSCODE_PROGRAM.search(name) and not _OWN_ENVIRONMENT.fullmatch(str(value)):
            yield name, value


def _short(text: str) -> str:
    if len(text) > _MAX_SLOW_CHARS:
        raise NotComparedError("it is larger than 64 KiB")
    return text


def _cargo(text: str) -> _Hooks:
    if any(line.count(".") > _MAX_DOTS for line in _short(text).split("\n")):
        raise NotComparedError("it is nested too deeply")
    return _named(_CARGO, dict(_flat(tomllib.loads(text))))


def _yarn(text: str) -> _Hooks:
    if found := _YARN_1.findall(text):
        yield from found
    elif re.search(r"yarnPath|plugins|\\", text):  # the parser is slow
        settings = _table(yaml.load(_short(text), yaml.BaseLoader))
        plugins = settings.get("plugins")
        named = [("yarnPath", settings.get("yarnPath"))]
        named += [("plugin", _table(p).get("path", p)) for p in plugins or ()]
        yield from ((name, runs) for name, runs in named if isinstance(runs, str))


def _pth(text: str) -> _Hooks:
    lines = () if text.startswith("PK\3\4") else text.splitlines()  # PyTorch's files are zips
    return (("start-up import", n) for n in lines if n.startswith(("import ", "import\t")))


_READERS: Final[dict[str, Callable[[str], _Hooks]]] = {
    "npm": lambda text: _named(_NPM, _json(text).get("scripts")),
    "composer": lambda text: _named(_COMPOSER, _json(text).get("scripts")),
    "devcontainer": lambda text: _named(_DEVCONTAINER, _json(text)),
    "cargo": _cargo,
    "npmrc": lambda text: (
        (name, runs)
        for name, runs in _NPMRC.findall(text)
        if name != "node-options" or re.search(r"-r\b|require|import|loader", runs)
    ),
    "vscode": _vscode,
    "yarn": _yarn,
    "pth": _pth,
}
