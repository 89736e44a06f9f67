"""The paths and patterns of --read-only and --hide."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Final, NamedTuple

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE
from sandtrail.model.text import has_undecodable_bytes

MAX_PROTECTED: Final = 500
MAX_PATTERN_CHARS: Final = 4096
_GITS_FILES: Final = re.compile(r"(\.\.?/|\*\*/)*\.git\*?(/|$)")


class Pattern(NamedTuple):
    folder: str  # on the host
    glob: str
    hides: bool


class Protected(NamedTuple):
    patterns: list[Pattern]
    paths: list[str]  # the real paths of what they match now


def names_git(patterns: Iterable[str]) -> bool:
    return any(_GITS_FILES.match(pattern.removeprefix(f"{WORKSPACE}/")) for pattern in patterns)


def protected_in(
    folder: str, given: list[str], *, hides: bool, is_for_a_guest: bool = False
) -> Protected:
    if len(given) > MAX_PROTECTED:
        raise SandtrailError(f"up to {MAX_PROTECTED} paths can be protected; name their folders")
    globs, found = dict[str, None](), dict[str, bool]()
    for text in given:
        if not text or len(text) > MAX_PATTERN_CHARS or "\0" in text or has_undecodable_bytes(text):
            raise SandtrailError(f"{text[:100]!r} is no path to protect; give one in UTF-8")
        text = "." if text == WORKSPACE else text.removeprefix(f"{WORKSPACE}/")
        if _names_a_repository_elsewhere(folder, text):
            continue
        path = os.path.normpath(os.path.join(folder, os.path.expanduser(text)))
        start, rest = _split(path, folder)
        real = _inside(folder, os.path.realpath(start))
        for name in [real, *[start] * start.startswith(f"{folder}/")]:  # a link, and where it leads
            globs[os.path.normpath(glob.escape(os.path.relpath(name, folder)) + "/" + rest)] = None
        names = (
            glob.glob(rest, root_dir=real, recursive=True, include_hidden=True) if rest else [""]
        )
        for match in (os.path.normpath(os.path.join(real, name)) for name in names):
            if os.path.exists(match) and not has_undecodable_bytes(match):
                target = _inside(folder, os.path.realpath(match))
                found[target] = found.get(target, True) and target == match and bool(rest)
    # The patterns stand for the others by themselves, but a guest needs a mount for each.
    if sum(is_for_a_guest or not is_covered for is_covered in found.values()) > MAX_PROTECTED:
        raise SandtrailError(f"up to {MAX_PROTECTED} paths can be protected; name their folders")
    paths = sorted(sorted(found, key=found.__getitem__)[:MAX_PROTECTED])
    return Protected([Pattern(folder, text, hides) for text in globs if text != "."], paths)


def _split(path: str, folder: str) -> tuple[str, str]:
    """Split into a plain start and a pattern. A name that exists is plain, whatever it holds."""
    start, rest = path, ""
    while not os.path.lexists(start) and glob.has_magic(start.removeprefix(folder)):
        start, name = os.path.split(start)
        rest = f"{name}/{rest}".rstrip("/")
    return start, rest


def _inside(folder: str, path: str) -> str:
    if not f"{path}/".startswith(folder.rstrip("/") + "/"):
        raise SandtrailError(
            f"{path} is outside the workspace, so it cannot be protected; a sandbox sees it "
            "only if it is mounted or lent, and --no-lend lends nothing"
        )
    return path


def _names_a_repository_elsewhere(workspace: str, pattern: str) -> bool:
    """Whether it names a `.git` outside the workspace, which is protected as it is lent."""
    is_here = not pattern.startswith("..") and os.path.lexists(f"{workspace}/{pattern}")
    if is_here or glob.has_magic(pattern) or not names_git([pattern]):
        return False
    folders = (workspace, *map(str, PurePath(workspace).parents))
    is_in_one = any(os.path.lexists(f"{folder}/.git") for folder in folders)
    return is_in_one and not os.path.isdir(f"{workspace}/.git")
