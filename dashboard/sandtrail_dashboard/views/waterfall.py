"""Model calls, tool calls and processes on one time axis."""

import contextlib
import shlex
import time
from dataclasses import dataclass
from typing import Final

from sandtrail.model.account import Command
from sandtrail.model.text import command_line, count, duration
from sandtrail.model.views import Timeline, TimelineRow
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.markup import Node, tag

_KINDS: Final = {"call": "command", "rest": "other"}
FILTERS: Final = {
    "": "All", "wrote": "Wrote", "failed": "Failed", "network": "Used the network",
}  # fmt: skip
_MARKS: Final = 20


@dataclass
class _Axis:
    start: int
    end: int

    def place(self, moment: int) -> float:
        return round(100 * min(max((moment - self.start) / (self.end - self.start), 0), 1), 2)

    def bar(self, classes: str, start: int, end: int | None) -> Node:
        left, right = min(self.place(start), 99.5), self.place(end or self.end)
        took = duration(end - start) if end else "no end is on record"
        return tag(
            f"i.{classes}" + ".open" * (end is None),
            style=f"left: {left}%; width: {max(0, right - left):.2f}%",
            title=f"{parts.clock(start, '%H:%M:%S.%f')}, {took}",
        )


def waterfall(view: Timeline) -> Node:
    pager = parts.pager(view.page, view.offset, "from")
    only = location.one_of("only", FILTERS)
    filters = _filters(view, only) if only or view.call_count > 1 else None
    if not (rows := view.page.rows):
        advice = "Nothing has run here."
        if not (view.trace_id or view.sandboxes[0].ended_ns):
            advice += f" Try `sandtrail exec {view.ref} -- ls`."
        if only:
            advice = f"No call {FILTERS[only].lower()}"
            advice += "." if view.complete else ", as far as this incomplete record goes."
        return tag("section.card", filters, tag("p.empty", parts.prose(advice)))
    timed: list[TimelineRow | Command] = [*rows, *(c for row in rows for c in row.commands)]
    # A span without a start time must not stretch the axis back to 1970.
    start = min((item.started_ns for item in timed if item.started_ns > 0), default=0)
    end = max(item.ended_ns or item.started_ns for item in timed)
    if view.sandboxes and any(item.ended_ns is None for item in timed):
        end = max(end, *(sandbox.ended_ns or time.time_ns() for sandbox in view.sandboxes))
    axis = _Axis(start, max(end, start + 10**6))
    ticks = (tag("span", duration((axis.end - start) * n // 4) if n else "0") for n in range(5))
    about = f"0 is {parts.clock(start)}"
    heading = tag(
        ".timeline-row.axis",
        tag(".dim.cut", f"{about}. Pick a row; ◆ marks a finding."),
        tag(".dim.number", "Linked as"),
        tag(".ticks", ticks),
    )
    drawn = (_row(view, row, axis) for row in rows)
    body = tag(".timeline.stays", drawn, **{"data-from": f"{only}{view.offset}"})
    return tag("section.card", filters, heading, body, pager)


def _filters(view: Timeline, only: str) -> Node:
    links = (
        tag(
            "a.chip" + ".chosen" * (name == only),
            title,
            href=location.url(ref=view.ref, only=name, tab=location.get("tab")),
        )
        for name, title in FILTERS.items()
    )
    hidden = f"{count(view.row_count - view.page.total, 'row')} left out" if only else None
    calls = tag("b", count(view.call_count, "call"))
    return tag(".row.filters.stays", calls, links, tag("span.dim", hidden))


def _repeats(command: Command, row: TimelineRow) -> bool:
    """Whether the row's own line says as much, which it does for the shell around a command."""
    argv = command.argv
    spellings = [command_line(argv), " ".join(argv), *argv[2:] * (argv[1:-1] in (["-c"], ["-lc"]))]
    with contextlib.suppress(ValueError):
        return row.about in spellings or shlex.split(row.about) == argv
    return False


def _row(view: Timeline, row: TimelineRow, axis: _Axis) -> Node:
    marks = [
        tag(f"b.{severity}", style=f"left: {axis.place(moment)}%", title=f"a {severity} finding")
        for moment, severity in reversed(row.marks[:_MARKS])
    ]
    cells = [
        tag(
            ".pair.named",
            tag("span.ordinal", str(row.number or "")),
            parts.badge(f"kind.{row.kind}", _KINDS.get(row.kind, row.kind)),
            tag("b.cut", row.name) if row.name else None,
            parts.cut(row.about, ".dim" if row.name else ".mono"),
            title=row.about,
        ),
        tag(
            ".cut.number",
            parts.badge("high", count(row.gaps, "gap")) if row.gaps else None,
            parts.badge("medium", "failed") if row.failed else None,
            [parts.link_badge(how) for how in sorted(row.attribution)],
        ),
        tag(".track", axis.bar(row.kind, row.started_ns, row.ended_ns), marks),
    ]
    for command in row.commands:
        if _repeats(command, row):
            continue
        bar = axis.bar("process.thin", command.started_ns, command.ended_ns)
        ending = command.signal or (f"exit {command.exit_code}" if command.exit_code else "")
        line = parts.cut(command_line(command.argv), ".mono.below")
        cells += [line, tag(".dim.number", ending), tag(".track", bar)]
    if left_out := row.command_count - len(row.commands):
        more = tag(".dim.below", f"and {count(left_out, 'more command')}")
        cells += [more, tag(""), tag(".track")]
    is_chosen = view.chosen is not None and view.chosen.id == row.id
    # By its id, since a span that comes late changes the numbers after it.
    kept = {name: location.get(name) for name in ("tab", "only")}
    address = location.url(ref=view.ref, call=row.id, **kept)
    return tag("a.timeline-row" + ".chosen" * is_chosen, cells, href=address)
