#!/usr/bin/env python3
"""Rewrites Sandtrail's copy of Betterleaks' secret patterns from a clone of that project."""

import argparse
import json
import re
import subprocess
import tomllib
from pathlib import Path
from typing import Any

SOURCE = "https://github.com/betterleaks/betterleaks"
FOLDER = Path(__file__).parents[1] / "sandtrail/record/secrets"

_LEFT_OUT = re.compile(
    # These match a whole command, URL or document, of which Sandtrail takes only the secret.
    r"^curl-|^gcp-(?:service|application)|-connection-string$|^sidekiq-sensitive|^private-key$"
    # This takes hashes and ids for secrets, unless a long program filters its matches.
    r"|^generic-api-key$"
    # These are meant to be public.
    r"|-id$|-pub(?:lic)?-|^posthog-project|^devcycle-(?:client|mobile)|^new-relic-browser"
)
_IS_SECRET = re.compile(r"secret|security-token|passphrase")  # of those that only support a rule
_NEEDS_A_NAME = re.compile(r"\(\?:=\|>\|:|\(\?:\.\|\[\\n\\r\]\)\{|\(\?s:\.\{|\[\\s\\S\]\{")
_ENTROPY = re.compile(r'entropy\(finding\["secret"\]\) <=? ([\d.]+)')
# In source code a token stands between quotes. In a URL or a log, other characters surround it.
_END_IN_SOURCE = r"""(?:\\?['"\x60]|[\s;]|\\[nr]|$)"""
_END = r"(?:[^\w+=-]|$)"
_START_IN_SOURCE = re.compile(r"^(\(\?i\))?\\b(?=\((?!\?))")
_START = r"(?:\b|\\[nrt]|%[0-9A-F]{2})"
# A pattern's fixed beginning, and the characters that it repeats next.
_HEAD = re.compile(
    r"(\(\?i\))?(?:\\b)?\(?((?:[\w~:-]|\\[.$]){3,})(\(\?i\))?(\[[^\]]+\])\{(\d+)[^|]*"
)


def head_of(regex: str) -> str | None:
    """A short pattern that must occur. Hundreds of those can be sought in one quick pass."""
    if not (match := _HEAD.fullmatch(regex.replace(_END_IN_SOURCE, ""))):
        return None
    any_case, start, then_any_case, repeated, count = match.groups("")
    return f"{any_case}{start}{then_any_case}{repeated}{{{min(int(count), 12)}}}"


def converted(rule: dict[str, Any]) -> dict[str, Any] | None:
    if "path" in rule or _LEFT_OUT.search(rule["id"]):
        return None
    if rule.get("skipReport") and not _IS_SECRET.search(rule["id"]):
        return None
    regex = rule["regex"].replace(_END_IN_SOURCE, _END)
    entropy = _ENTROPY.search(rule.get("filter", ""))
    return {
        "kind": re.sub(r"\.\d+$", "", rule["id"]),
        "regex": _START_IN_SOURCE.sub(lambda match: (match[1] or "") + _START, regex),
        "keywords": rule["keywords"],
        "head": head_of(rule["regex"]),
        "entropy": float(entropy[1]) if entropy else 0,
        "needs_a_name": bool(_NEEDS_A_NAME.search(regex)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", help=f"a clone of {SOURCE}")
    parser.add_argument("tag", help="the release to take, such as v1.7.0")
    arguments = parser.parse_args()

    def read(path: str) -> str:
        command = ["git", "-C", arguments.clone, "show", f"{arguments.tag}:{path}"]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    rules = filter(None, map(converted, tomllib.loads(read("config/betterleaks.toml"))["rules"]))
    credit = json.dumps({"source": SOURCE, "version": arguments.tag, "license": "MIT"})
    lines = ",\n".join(map(json.dumps, rules))
    (FOLDER / "betterleaks.LICENSE").write_text(read("LICENSE"))
    (FOLDER / "betterleaks.json").write_text(f'{{"credit": {credit}, "rules": [\n{lines}\n]}}\n')


if __name__ == "__main__":
    main()
