"""Model calls, tool calls and processes on one time axis."""

import time
from dataclasses import dataclass
from typing import Final

from sandtrail.model.account import Command
from sandtrail.model.text import command_line, count, duration
from sandtrail.model.views import Lane, Timeline
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.markup import Node, tag

_KINDS: Final = {"call": "command", "rest": "other"}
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
    pager = parts.pager(view.lanes, view.offset, "from")
    if not (lanes := view.lanes.rows):
        return tag(
            "p.card.empty", parts.prose("Nothing has run here. `sandtrail exec` runs a command.")
        )
    timed: list[Lane | Command] = [*lanes, *(c for lane in lanes for c in lane.commands)]
    # A span without a start time must not stretch the axis back to 1970.
    start = min((item.started_ns for item in timed if item.started_ns > 0), default=0)
    end = max(item.ended_ns or item.started_ns for item in timed)
    if view.sandboxes and any(item.ended_ns is None for item in timed):
        end = max(end, *(sandbox.ended_ns or time.time_ns() for sandbox in view.sandboxes))
    axis = _Axis(start, max(end, start + 10**6))
    ticks = (tag("span", duration((axis.end - start) * n // 4) if n else "0") for n in range(5))
    about = f"{count(view.lane_count, 'row')}; 0 is {parts.clock(start)}"
    heading = tag(
        ".lane.axis",
        tag(
            ".dim.cut",
            f"{about}. Pick a row; ◆ marks a finding.",
        ),
        tag(".dim.number", "Linked as"),
        tag(".ticks", ticks),
    )
    return tag(
        "section.card",
        heading,
        tag(
            ".lanes.stays",
            (_lane(view, lane, axis) for lane in lanes),
            **{"data-from": str(view.offset)},
        ),
        pager,
    )


def _lane(view: Timeline, lane: Lane, axis: _Axis) -> Node:
    marks = [
        tag(f"b.{severity}", style=f"left: {axis.place(moment)}%", title=f"a {severity} finding")
        for moment, severity in reversed(lane.marks[:_MARKS])
    ]
    cells = [
        tag(
            ".cut",
            parts.badge(f"kind.{lane.kind}", _KINDS.get(lane.kind, lane.kind)),
            tag("b", lane.name),
            tag("span.dim" if lane.name else "span.mono", " " * bool(lane.name) + lane.about),
            title=lane.about,
        ),
        tag(
            ".cut.number",
            parts.badge("high", count(lane.gaps, "gap")) if lane.gaps else None,
            parts.badge("medium", "failed") if lane.failed else None,
            [parts.link_badge(how) for how in sorted(lane.attribution)],
        ),
        tag(".track", axis.bar(lane.kind, lane.started_ns, lane.ended_ns), marks),
    ]
    for command in lane.commands:
        if lane.kind == "call" and command_line(command.argv) == lane.about:
            continue
        bar = axis.bar("process.thin", command.started_ns, command.ended_ns)
        ending = command.signal or (f"exit {command.exit_code}" if command.exit_code else "")
        line = parts.cut(command_line(command.argv), ".mono.below")
        cells += [line, tag(".dim.number", ending), tag(".track", bar)]
    if left_out := lane.command_count - len(lane.commands):
        cells += [
            tag(".dim.below", f"and {count(left_out, 'more command')}"),
            tag(""),
            tag(".track"),
        ]
    is_chosen = view.chosen is not None and view.chosen.id == lane.id
    address = location.url(ref=view.ref, call=lane.id, tab=location.get("tab"))
    return tag("a.lane" + ".chosen" * is_chosen, cells, href=address)
