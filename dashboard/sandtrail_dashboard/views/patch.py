"""A patch in colour."""

import re
from collections.abc import Iterator
from typing import Final

from sandtrail.model.views import Diff
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import blame_link, prose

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
    caveat = diff.caveat and tag("p.dim", prose(diff.caveat))
    return [caveat, tag("pre.patch", _lines(diff.patch, ref))]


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
