"""A preset's file."""

import re
from pathlib import Path
from typing import Final

import msgspec

from sandtrail.home.config import check_pattern
from sandtrail.home.layout import Home
from sandtrail.home.settings_file import SettingsFile, suggestion
from sandtrail.model.agent import Housekeeping
from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import NAME

VERSION: Final = 1


class Installation(msgspec.Struct):
    advice: str = ""
    look_in: list[str] = []
    root_marker: str | None = None
    also: list[str] = []


class Provider(msgspec.Struct):
    inspect: list[str] = []
    allow: list[str] = []
    keys: dict[str, list[str]] = {}  # a variable inside -> those of the host that may hold it
    base_url: str | None = None


class Cloud(Provider, kw_only=True):
    """Takes the provider's place if a variable says so. docs/how-to/agents.md describes each."""

    when: str
    region: list[str] = []
    more_regions: list[str] = []
    inspect_in: dict[str, list[str]] = {}
    passes: list[str] = []
    env: dict[str, str] = {}
    env_with_key: dict[str, str] = {}
    logins: list[str] = []
    advice: str = ""


class Preset(msgspec.Struct, kw_only=True):
    version: int = VERSION
    program: str
    title: str = ""
    subcommands: list[str] = []
    installation: Installation = msgspec.field(default_factory=Installation)
    provider: Provider = msgspec.field(default_factory=Provider)
    clouds: dict[str, Cloud] = {}
    env: dict[str, str] = {}
    files: dict[str, str] = {}
    habits: Housekeeping = msgspec.field(default_factory=Housekeeping)


def load_preset(name_or_file: str, home: Home) -> tuple[str, Preset]:
    """A preset's name and content. The user's own come before the built-in ones."""
    known = {
        path.stem.lower(): path
        for folder in (Path(__file__).parent, home.presets)
        for path in sorted(folder.glob("*.[tT][oO][mM][lL]"))
    }
    is_a_file = "/" in name_or_file or name_or_file.lower().endswith(".toml")
    if not (path := Path(name_or_file) if is_a_file else known.get(name_or_file.lower())):
        raise SandtrailError(
            f"no agent is called {name_or_file!r}; {suggestion(name_or_file, known)}"
        )
    file = SettingsFile(path)
    preset = file.convert(file.table, Preset, VERSION)
    _check(preset, file)
    return path.stem.lower(), preset


def _check(preset: Preset, file: SettingsFile) -> None:
    if not NAME.fullmatch(file.path.stem):
        raise SandtrailError(f"name {file.path} with letters, digits, '_', '.' and '-'")
    if not NAME.fullmatch(preset.program):
        raise file.error("program", "give the program's name; its folder goes in look_in")
    if preset.provider.keys and not preset.provider.inspect:
        raise file.error("keys", "keys go to the first host in `inspect`, and there is none")
    for path in preset.files:
        if not re.fullmatch(r"/etc(/\w[\w.-]*)+", path):
            raise file.error(path, "a preset can make files only below /etc")
    habits = preset.habits
    lists = (habits.files, habits.reads, habits.helpers, habits.wrapper_files)
    for pattern in (*sum(lists, habits.wrapper_commands), habits.wrapper or ""):
        check_pattern(pattern, str(file.path))
    if habits.wrapper and re.compile(habits.wrapper).groups != 1:
        raise file.error("wrapper", "it needs exactly one group, around the quoted command")
