"""A patch in colour."""

import re
from collections.abc import Iterator
from typing import Final

from sandtrail.model.text import count
from sandtrail.model.views import Diff
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import blame_link

_MAX_LINES: Final = 1500
_TONES: Final = {"+": ".added", "-": ".removed", "@": ".dim", "\\": ".dim", " ": ""}
# A patch that git must not apply, such as another mount's, is written as remarks.
_QUOTED: Final = re.compile(
    r"(?m)^# diff --git .*\n(?:# (?:[-+@ \\]|index |(?:new|old|deleted) (?:file )?mode ).*\n)*"
)
_OF_A_FILE: Final = re.compile(
    r"# (?!.*; a (?:folder|special file)\b)(.+?): (?:(?:by .+? )?in call \w|no event explains)"
)
_WORTH_SAYING: Final = re.compile(r"(?:new|deleted) file|(?:old|new) mode")


def coloured(diff: Diff, ref: str) -> Content:
    if not (diff.patch or diff.caveat):
        return None
    shown = list(_lines(diff.patch, ref))
    rest = f"And {count(len(shown) - _MAX_LINES, 'more line')}."
    if diff.has_more:
        rest = f"This is only the start: {count(diff.changed_paths or 0, 'path')} changed in all."
    rest += " The Diff tab has the whole patch as a download."
    return [
        diff.caveat and tag("p.dim", diff.caveat),
        tag("pre.patch", shown[:_MAX_LINES]),
        tag("p.dim", rest) if diff.has_more or len(shown) > _MAX_LINES else None,
    ]


def _lines(patch: str, ref: str) -> Iterator[Node]:
    in_a_hunk = False
    for line in _QUOTED.sub(lambda found: re.sub(r"(?m)^# ", "", found[0]), patch).split("\n"):
        in_a_hunk = line.startswith("@@") or (in_a_hunk and line[:1] in _TONES)
        if in_a_hunk:
            yield tag(_TONES[line[0]], line.expandtabs(4))
        elif line.startswith("# "):
            file = _OF_A_FILE.match(line)
            yield tag(".heading", line[2:], file and blame_link(ref, file[1]))
        elif _WORTH_SAYING.match(line):
            yield tag(".dim", line)
