"""The manual's pages, and the blocks in them."""

import re
import textwrap
from dataclasses import dataclass

from tests.support import CHECKOUT

README = CHECKOUT / "README.md"
INDEX = CHECKOUT / "docs/README.md"
# By their paths below docs/, such as `how-to/agents.md`. The index has no blocks, and is left out.
PAGES = {"README.md": README} | {
    str(path.relative_to(INDEX.parent)): path
    for path in sorted(INDEX.parent.rglob("*.md"))
    if path != INDEX
}
_FENCED = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^\1```$")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks_of(page):
    text = PAGES[page].read_text()
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in _FENCED.finditer(text)
    ]


def prose_of(path):
    return _FENCED.sub("", path.read_text())


def sections_of(page):
    """From each second-level heading to the rows of the tables below it, without their heads."""
    _, *parts = re.split(r"(?m)^## (.*)\n", prose_of(PAGES[page]))
    return {heading: _rows(text) for heading, text in zip(parts[::2], parts[1::2], strict=True)}


def _rows(text):
    bodies = re.findall(r"(?m)^\|-.*\n((?:\|.*\n)+)", text)
    return [row.split("|")[1:-1] for body in bodies for row in body.splitlines()]


def names_in(cell):
    return re.findall(r"`\[?(\w+)\]?`", cell)


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
