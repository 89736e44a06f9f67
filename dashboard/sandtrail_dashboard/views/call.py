"""The chosen call: what it was asked to do, beside what it did."""

import posixpath
from collections.abc import Iterator
from typing import Final

import streamlit as st

from sandtrail import Client, Effects
from sandtrail.model.text import command_line, count, shorten
from sandtrail.model.views import FileRow, RowSummary, Timeline, TimelineRow
from sandtrail.summary.arguments import plain_arguments
from sandtrail.summary.command_lines import command_lines
from sandtrail.summary.render import Room, effect_sections, not_shown
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, lines, tag
from sandtrail_dashboard.parts import badge, cut, figure, row
from sandtrail_dashboard.views import findings
from sandtrail_dashboard.views.patch import coloured

_TABS: Final = {
    "summary": "Asked and did", "processes": "Processes", "files": "Files", "diff": "Diff",
    "hosts": "Hosts", "events": "Raw events",
}  # fmt: skip
_KINDS: Final = {
    "all": "All",
    "process": "Processes",
    "file": "Files",
    "net": "Network",
    "gap": "Gaps",
}
_TONES: Final = {
    "deleted": "high", "refused": "high", "created": "good", "read": "info", "failed": "info",
}  # fmt: skip
_MAX_QUOTED_CHARS: Final = 20_000
_TREE_LINES: Final = 300


def draw(client: Client, view: Timeline, chosen: TimelineRow) -> None:
    tab, offset = location.one_of("tab", _TABS), location.number("offset") or 0
    panel("tabs", parts.tabs("tab", _TABS, tab, call=chosen.id, offset=None, q=None, kind=None))
    where, content = (view.ref, chosen.id), list[Content]()
    if tab == "summary":
        content = [_summary(client, view, chosen)]
    elif tab == "processes":
        content = [_processes(client.row_summary(*where), chosen, view)]
    elif tab == "diff":
        patch = coloured(client.row_diff(*where))
        content = [patch or tag("p.empty", _empty("It left no change in the workspace.", view))]
    elif tab == "hosts":
        hosts = client.row_hosts(*where, offset)
        table = parts.host_table(hosts.rows, _empty("It tried no host.", view))
        content = [table, parts.pager(hosts, offset)]
    elif tab == "files":
        text = location.text_filter("q", "Only paths with this text")
        files = client.row_files(*where, text, offset)
        content = [_files(files.rows), parts.pager(files, offset)]
    else:
        with st.container(horizontal=True):
            text = location.text_filter("q", "Only events with this text")
            kind = location.choice("kind", "Kind", _KINDS)
        events = client.row_events(*where, kind.replace("all", ""), text, offset)
        content = [parts.event_table(events.rows, "No event fits."), parts.pager(events, offset)]
    panel("details", content)


def _empty(claim: str, view: Timeline) -> str:
    return claim if view.complete else "Nothing is on record, but the record is incomplete."


def _summary(client: Client, view: Timeline, chosen: TimelineRow) -> Node:
    summary = client.row_summary(view.ref, chosen.id)
    effects, asked = summary.effects, parts.card("Asked", _asked(summary))
    did = parts.card("Did", _did(summary, chosen, view.complete))
    wrote = effects.created or effects.changed or effects.deleted or effects.renamed
    patch = coloured(client.row_diff(view.ref, chosen.id)) if wrote and not summary.tally else None
    finding, context = location.get("finding"), None
    if any(own.id == finding for own in summary.findings):
        context = findings.in_context(client.finding_context(finding), with_link=False)
    diff = parts.card("Diff", patch) if patch else None
    return tag(".stack", tag(".split.uneven", asked, did), context, diff)


def _asked(summary: RowSummary) -> Iterator[Content]:
    def quoted(title: str, text: str | None) -> Content:
        return text and [tag("h3", title), lines("pre.quote", shorten(text, _MAX_QUOTED_CHARS))]

    if step := summary.step:
        is_tool = step.kind == "tool"
        title = f"{'Tool' if is_tool else 'Prompt to'} {step.name}"
        title += " (declared read-only)" * step.read_only
        title += f", by a sub-agent ({step.subagent})" * bool(step.subagent)
        yield quoted(title, plain_arguments(step.input) or "(not recorded)")
        for request in step.requests[:10]:
            yield quoted(f"Calls {request.tool}", plain_arguments(request.arguments))
        yield quoted("Result" if is_tool else "Answer", step.output)
        yield quoted("Error", step.error)
        yield quoted("After the prompt", summary.prompt and shorten(summary.prompt, 600))
        if step.input_tokens is not None:
            yield tag("p.dim", f"{step.input_tokens:,} tokens in, {step.output_tokens or 0:,} out")
        if step.reported_by:
            yield tag("p.dim", "Reported from inside the sandbox, so this is only its word.")
        return
    for call in summary.calls:
        yield quoted("Command", command_line(call.argv))
        yield quoted("Output", call.stdout.rstrip())
        yield quoted("Errors", call.stderr.rstrip())
    if not summary.calls:
        yield tag("p.empty", "No call asked for this.")


def _did(summary: RowSummary, chosen: TimelineRow, is_complete: bool) -> Content:
    if not chosen.events:
        nothing = "No event is linked to it" + "; the record is incomplete" * (not is_complete)
        if chosen.kind in ("model", "agent"):
            nothing = "Its effects are under the tool calls that it made"
        return [tag("p.empty", f"{nothing}."), findings.brief(summary.findings)]
    sections = effect_sections(summary.effects, Room(130, section_lines=6))
    if summary.tally:
        sections = {"in all": [f"{n:,} × {name}" for name, n in summary.tally.items()]}
    sections = {"ran": command_lines(summary.effects.commands, lines=8, width=120)} | sections
    sections["gap"] = [gap.reason for gap in summary.effects.gaps[:6]]
    entries = [
        [tag("dt", label), tag("dd", lines("pre", "\n".join(listed)))]
        for label, listed in sections.items()
        if listed
    ]
    links = [
        tag("", parts.link_badge(how), f" {count(number, 'event')}: {parts.LINKS[how][1]}")
        for how, number in chosen.attribution.items()
    ]
    entries += [[tag("dt", "linked"), tag("dd", links)], _not_shown(summary.effects)]
    too_many = "Too many events to fold here: Files and Raw events page through them all."
    note = tag("p.dim", too_many) if summary.tally else None
    return [findings.brief(summary.findings), tag("dl", entries), note]


def _not_shown(effects: Effects) -> list[Node]:
    unresolved = [count(effects.unresolved, "unresolved name")] * bool(effects.unresolved)
    words = ", ".join([*not_shown(effects), *unresolved])
    return [tag("dt", "not shown"), tag("dd.dim", words)] if words else []


def _processes(summary: RowSummary, chosen: TimelineRow, view: Timeline) -> Content:
    if not (commands := summary.effects.commands):
        return tag("p.empty", _empty("It started no program.", view))
    tree = lines("pre", "\n".join(command_lines(commands, lines=_TREE_LINES, width=400)))
    if summary.tally and len(commands) < chosen.command_count:
        rest = tag("a", "Raw events has them all", href=location.here(tab="events", kind="process"))
        shown = f"The first {len(commands):,} of {chosen.command_count:,}. "
        return [tree, tag("p.dim", shown, rest)]
    return tree


def _files(files: list[FileRow]) -> Node:
    rows = (
        row(
            [badge(_TONES.get(action, "tool"), action) for action in file.actions],
            tag(
                "span.mono",
                shorten(file.path, parts.MAX_CELL_CHARS),
                file.target and f" → {shorten(file.target, parts.MAX_CELL_CHARS)}",
                file.error and tag("span.dim", f" ({file.error})"),
            ),
            cut(posixpath.basename(file.program)),
            figure(f"{file.count:,}"),
            figure(parts.clock(file.time_ns, "%H:%M:%S.%f")),
        )
        for file in files
    )
    columns = {
        "What": "15em",
        "Path": "auto",
        "First by": "10em",
        "Events": ">5em",
        "First": ">12em",
    }
    return parts.table(columns, rows, "No file fits.")
