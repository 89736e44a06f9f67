"""Tells a project's generated files by its .gitignore files."""

import contextlib
import re
from typing import Final

from pathspec import GitIgnoreSpec

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.model.text import decode

_MAX_BYTES: Final = 64 * 1024
_MAX_FOLDERS: Final = 10_000
_MAX_STARS: Final = 4  # in a pattern; with more, matching could take very long
_GENERATED: Final = re.compile(
    rb"\.(?:[cm]?js|d\.ts|s?css|html?|wasm|[ch]|cpp|jar|whl|dll|exe|woff2?|svg|mo|aux)$"
    rb"|(?:^|/)[._]*(?:gen|generated|output)_*/"
)


class Ignored:
    """Each .gitignore is read once, so that a sandbox gains little by editing it."""

    def __init__(self) -> None:
        self._specs: dict[Place, GitIgnoreSpec | None] = {}

    def is_generated(self, place: Place) -> bool:
        folder = place
        while folder.path and _GENERATED.search(place.path):
            folder = folder.parent
            inside = decode(place.path[len(folder.path) :].lstrip(b"/"))
            spec = self._spec_in(folder)
            if spec and (is_ignored := spec.check_file(inside).include) is not None:
                return is_ignored
        return False

    def _spec_in(self, folder: Place) -> GitIgnoreSpec | None:
        if folder not in self._specs and len(self._specs) < _MAX_FOLDERS:
            self._specs[folder] = None
            place = folder.child(b".gitignore")
            with contextlib.suppress(OSError, ValueError, re.error), HostTree().open(place) as file:
                lines = file.read(_MAX_BYTES).decode("utf-8-sig", "replace").splitlines()
                simple = (line for line in lines if len(re.findall(r"\*+", line)) <= _MAX_STARS)
                self._specs[folder] = GitIgnoreSpec.from_lines(simple)
        return self._specs.get(folder)
