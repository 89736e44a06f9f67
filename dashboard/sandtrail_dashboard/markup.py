"""Page content as a tree, which the browser draws without parsing any of it.

Streamlit's own widgets read Markdown in their labels, so captured text never goes into one.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from sandtrail.model.text import printable


class Node(NamedTuple):
    tag: str
    attributes: dict[str, str]
    children: list["Node | str"]


Content: TypeAlias = "Node | str | Iterable[Content] | None"


def tag(name: str, *content: Content, **attributes: str | None) -> Node:
    """`name` may have classes, as in `div.card.wide`; without a tag it is a div."""
    element, *classes = name.split(".")
    given = {key: printable(value) for key, value in attributes.items() if value is not None}
    if any(classes):
        given["class"] = " ".join(filter(None, classes))
    return Node(element or "div", given, list(flat(content)))


def flat(content: Content) -> Iterator[Node | str]:
    if isinstance(content, Node):
        yield content
    elif isinstance(content, str):
        yield printable(content)
    else:
        for part in content or ():
            yield from flat(part)


def lines(name: str, text: str) -> Node:
    """Text that keeps its line breaks."""
    node = tag(name)
    node.children.append("\n".join(printable(line.expandtabs(4)) for line in text.split("\n")))
    return node
