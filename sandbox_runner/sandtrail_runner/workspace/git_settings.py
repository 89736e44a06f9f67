"""Which of git's settings make it run a program, or read settings from elsewhere."""

import os
import re
import subprocess
from typing import Final

Setting = tuple[str, str]
MAX_BYTES: Final = 2**20
_TIMEOUT_SECONDS: Final = 10
# The last word of a key, in any section. Git reads them in any letter case, and cannot split them.
_NAMES: Final = (
    r"\w*(command|cmd|program|helper|pager|editor|askpass|proxy|driver|hook|tool|viewer|browser)"
    r"|fsmonitor|hookspath|path|templatedir|textconv|external|difffilter|clean|smudge|process"
    r"|uploadpack|receivepack|vcs|tunnel|httpd|modulepath|smtpserver|worktree|update|allow|args"
    r"|twohead|octopus|executable"
)
_KEY: Final = re.compile(rf"(?is)(alias|pager)\..*|.*[.-]({_NAMES})")
_MENTION: Final = re.compile(rf"(?i)alias|({_NAMES})\b".replace(r"\w*", "").encode())
_RUNS_MORE: Final = r" -x| --exec|-pack| run| foreach| -O|--open|--ext|filter-branch|tool"
_SWITCH: Final = r"true|false|yes|no|on|off|0|1|"
# By key, the values that start nothing. The first key that fits decides.
_HARMLESS: Final = {
    r"alias\..*": rf"(?!.*({_RUNS_MORE}))[a-z].*",
    r"core\.hookspath": r"/dev/null",
    r"submodule\..*\.update": r"[a-z]+",
    r"submodule\..*\.path|(http|remote)\.(.*\.)?proxy|credential\..*usehttppath": r".*",
    r"protocol\.(file|git|ssh|https?)\.allow": r".*",
    r"protocol\..*": r"never",
    r"(diff|merge)\.(gui)?tool|pull\.\w+": r"\w+",
    r"credential\.(.*\.)?helper": r"|store|cache",
    r"filter\.lfs\..*": r"git-lfs (clean|smudge|filter-process)( --skip)?( -- %f)?",
    r".*pager.*": rf"cat|less|{_SWITCH}",
    r".*": rf":|{_SWITCH}",
}


class UnreadableError(Exception):
    """Git cannot parse the settings, so nobody can say what they would run."""


def settings_in(text: bytes) -> list[Setting]:
    """The settings that might run something. Git itself parses them, so we cannot disagree."""
    if len(text) > MAX_BYTES:
        raise UnreadableError("is over 1 MiB")
    if not _MENTION.search(text):
        return []
    try:
        listed = subprocess.run(
            ["git", "config", "--file=-", "--no-includes", "--null", "--list"],
            input=text,
            env={"PATH": os.defpath + ":/usr/local/bin", "GIT_CONFIG_NOSYSTEM": "1"},
            cwd="/",
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError) as error:
        raise UnreadableError("cannot be read by this machine's git") from error
    pairs = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0")[:-1])
    return [(key, value) for key, _, value in pairs if can_run_a_program(key, value)]


def can_run_a_program(key: str, value: str) -> bool:
    if not _KEY.fullmatch(key):
        return False
    flags = re.IGNORECASE | re.DOTALL
    harmless = next(values for keys, values in _HARMLESS.items() if re.fullmatch(keys, key, flags))
    return not re.fullmatch(harmless, value)
