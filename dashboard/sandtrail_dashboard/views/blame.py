"""A file's lines, each with the call that wrote it, and the file's history."""

from collections.abc import Iterator
from typing import Final

from sandtrail import Client
from sandtrail.model.answers import Blame, BlamedLine
from sandtrail.model.text import count
from sandtrail.model.views import Page
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import cut, figure, row

_PAGE_LINES: Final = 500
_PAGE_REVISIONS: Final = 10
_LINE_CHARS: Final = 2000
_NOTES: Final = 5
_LINE_COLUMNS: Final = {"Written by": "30%", "Line": ">4.5em", "": "auto"}
_HISTORY_COLUMNS: Final = {
    "Call": "6em", "Time": "8em", "What": "18%", "Lines": "8em", "Asked": "auto",
}  # fmt: skip


def draw(client: Client, ref: str, path: str) -> None:
    back = tag("a", "← The timeline", href=location.url(ref=ref))
    panel("heading", tag(".row", tag("h1", f"Blame: {path}"), tag("span.end", back)))
    blame = client.blame(ref, path)
    notes = [parts.notice("medium", note) for note in blame.notes[:_NOTES]]
    more = parts.left_out(len(blame.notes) - _NOTES, "note")
    panel("blame", tag(".stack", notes, more, _history(blame, ref), _lines(blame, ref)))


def _history(blame: Blame, ref: str) -> Node:
    offset = location.number("history") or 0
    page = Page.of(blame.history[::-1], offset, _PAGE_REVISIONS)
    rows = (
        row(
            parts.call_link(ref, revision.number) if revision.number else None,
            parts.clock(revision.time_ns, "%H:%M:%S"),
            cut(revision.action),
            f"+{revision.added:,} -{revision.removed:,}",
            cut(revision.about, ".mono"),
        )
        for revision in page.rows
    )
    return parts.card(
        f"History: {count(page.total, 'change')}, the newest first",
        parts.table(_HISTORY_COLUMNS, rows, "No change is on record."),
        parts.pager(page, offset, "history", _PAGE_REVISIONS, "Changes"),
    )


def _lines(blame: Blame, ref: str) -> Node:
    offset = location.number("offset") or 0
    written = [line for line in blame.lines if line.number]
    only = location.get("only") == "written"
    page = Page.of(written if only else blame.lines, offset, _PAGE_LINES)
    pager = parts.pager(page, offset, size=_PAGE_LINES, noun="Lines")
    asked = {revision.number: revision.about for revision in blame.history}
    table = parts.table(_LINE_COLUMNS, _rows(page.rows, asked, ref), "It has no lines to show.")
    title = f"{count(len(blame.lines), 'line')}, {len(written):,} written by these calls"
    address = location.here(only=None if only else "written", offset=None)
    switch = tag("a.aside", "All lines" if only else "Only those", href=address)
    return parts.card(
        [title, switch if 0 < len(written) < len(blame.lines) else None],
        pager,
        tag(".blame", table),
        pager,
    )


def _rows(lines: list[BlamedLine], asked: dict[int | None, str], ref: str) -> Iterator[Node]:
    """Only the first of one call's lines in a row says what the call was."""
    for at, line in enumerate(lines):
        starts = at == 0 or lines[at - 1].number != line.number
        writer: Content = tag("span.dim", "none of these calls") if starts else None
        if line.number:
            about = tag("span.dim.mono", f" {asked.get(line.number, '')}") if starts else None
            link = parts.call_link(ref, line.number)
            writer = tag(".cut", link, about, title=asked.get(line.number))
        text = line.text.removesuffix("\r").expandtabs(4)
        extra = len(text) - _LINE_CHARS
        rest = tag("span.dim", f" … and {count(extra, 'more character')}") if extra > 0 else None
        cells = writer, figure(f"{line.line:,}"), tag("pre", text[:_LINE_CHARS], rest)
        classes = ".starts" * starts + ".written" * bool(line.number)
        yield tag(f"tr{classes}", (tag("td", cell) for cell in cells))
