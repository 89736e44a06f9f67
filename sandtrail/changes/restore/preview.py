"""A restore's plan in words, for the command and for the dashboard."""

import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from typing import Final

from sandtrail.changes.host_tree import Place
from sandtrail.changes.restore.draft_tree import DraftTree, OpenSaved
from sandtrail.changes.restore.planning import Step
from sandtrail.model.changes import Change, Located
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import decode

_MANY: Final = 20  # lines alike in one folder, from which on they are folded
Line = tuple[str, Place, str]  # a verb, its place, and why


def placed(changes: list[Located], open_saved: OpenSaved) -> Iterator[tuple[Place, Change]]:
    if gone := [root for root in {c.root for c in changes} if not os.path.isdir(root)]:
        raise SandtrailError(f"{gone[0]} is gone; make that folder, or put it back")
    for located in changes:
        place, change = Place(located.root, located.change.raw_path), located.change
        if change.secret_path and (file := open_saved(change.secret_path)):
            with file:
                place = Place(located.root, file.read())
        yield place, change


def lines_of(tree: DraftTree, steps: list[Step]) -> list[Line]:
    lines = [("keep", place, why) for place, why in tree.kept.items() if why]
    lines += (("skip", place, why) for place, why in tree.left.items())
    for step in steps:
        node = step.wanted
        if not (node and step.found):
            lines.append(
                ("restore", step.place, "deleted") if node else ("remove", step.place, "created")
            )
        elif node.text is not None:
            lines.append(("merge", step.place, "changed; the edits that are not its own stay"))
        elif step.is_in_place and not node.is_rewritten:
            lines.append(("restore", step.place, f"mode {stat.S_IMODE(node.version.mode):o}"))
        else:
            lines.append(("restore", step.place, "changed"))
    return lines


def folded(lines: list[Line], workspace: str) -> Iterator[tuple[str, str, str]]:
    def top_of(place: Place) -> Place:
        objects = re.match(rb"(.*/)?\.git/objects(?=/)", place.path)
        return Place(place.root, objects[0] if objects else place.path.partition(b"/")[0])

    def name_of(place: Place) -> str:
        return (decode(place.path) or ".") if place.root == workspace else str(place)

    alike = Counter((verb, top_of(place), why) for verb, place, why in lines)
    for verb, place, why in sorted(lines, key=lambda line: (line[0] == "skip", line[1])):
        key = (verb, top_of(place), why)
        if 0 < alike[key] < (2 if key[1].name == b"objects" else _MANY):
            yield verb, name_of(place), why
        elif number := alike.pop(key, 0):
            yield verb, f"{number:,} paths in {name_of(top_of(place))}/", why
