"""The chosen call: what it was asked to do, beside what it did."""

import posixpath
from collections.abc import Iterator
from typing import Final

import streamlit as st

from sandtrail import CallRecord, Client, Effects
from sandtrail.model.events import WORKSPACE
from sandtrail.model.records import WHOLE_OUTPUT_HINT
from sandtrail.model.text import command_line, count, shorten
from sandtrail.model.views import DIFF_FILES, FileRow, Page, RowSummary, Timeline, TimelineRow
from sandtrail.summary.arguments import plain_arguments
from sandtrail.summary.command_lines import command_lines
from sandtrail.summary.render import Room, effect_sections, fit, not_shown
from sandtrail.summary.touched import on_the_host
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, lines, tag
from sandtrail_dashboard.parts import badge, cut, figure, row
from sandtrail_dashboard.views import findings, output, screenshots, why
from sandtrail_dashboard.views.patch import coloured

_TABS: Final = {
    "summary": "Asked and did", "why": "Why", "output": "Output", "processes": "Processes",
    "files": "Files", "diff": "Diff", "hosts": "Hosts", "events": "Raw events",
}  # fmt: skip
_KINDS: Final = {
    "all": "All",
    "process": "Processes",
    "file": "Files",
    "content": "Contents",
    "net": "Network",
    "net.sql": "Statements",
    "gap": "Gaps",
}
_TONES: Final = {
    "deleted": "high", "refused": "high", "created": "good", "read": "info", "failed": "info",
    "device or pipe": "info",
}  # fmt: skip
_CHANGES: Final = {"created", "written", "renamed", "deleted"}
# Above the length from which the daemon sends only an output's ends, so that none is cut twice.
_MAX_QUOTED_CHARS: Final = 33_000
_REQUESTS: Final = 10
_GAPS: Final = 6
_TREE_LINES: Final = 300


def draw(client: Client, view: Timeline, chosen: TimelineRow) -> None:
    tab, offset = location.one_of("tab", _TABS), location.number("offset") or 0
    tabs = parts.tabs("tab", _TABS, tab, call=chosen.id, offset=None, q=None, kind=None)
    if chosen.number:
        tabs.children.insert(0, tag("b.which", f"Call {chosen.number} of {view.call_count}"))
    panel("tabs", tabs)
    where, content = (view.ref, chosen.id), list[Content]()
    if tab == "summary":
        content = [_summary(client, view, chosen)]
    elif tab in ("why", "output") and not chosen.number:
        content = [tag("p.empty", "Only a numbered call has this. Pick one above.")]
    elif tab == "why":
        content = [why.explained(client, view, chosen)]
    elif tab == "output":
        content = [output.offer(client.call(view.ref, str(chosen.number)))]
    elif tab == "processes":
        content = [_processes(client.row_summary(*where), chosen, view)]
    elif tab == "diff":
        content = [_diff(client, view, chosen, offset)]
    elif tab == "hosts":
        hosts = client.row_hosts(*where, offset)
        table = parts.host_table(hosts.rows, _empty("It tried no host.", view))
        content = [table, parts.pager(hosts, offset)]
    elif tab == "files":
        text = location.text_filter("q", "Filter by path, program, or what was done")
        files = client.row_files(*where, text, offset)
        content = [_files(files.rows, view, chosen), parts.pager(files, offset)]
    else:
        with st.container(horizontal=True):
            text = location.text_filter("q", "Filter, as by “delete”, “write .env” or “failed”")
            kind = location.choice("kind", "Kind", _KINDS)
        events = client.row_events(*where, kind.replace("all", ""), text, offset)
        is_filtered = text or kind != "all"
        if_empty = parts.no_match("event", "kind") if is_filtered else _empty("It has none.", view)
        content = [parts.event_table(events.rows, if_empty), parts.pager(events, offset)]
    panel("details", content)


def _empty(claim: str, view: Timeline) -> str:
    return claim if view.complete else "Nothing is on record, but the record is incomplete."


def _diff(client: Client, view: Timeline, chosen: TimelineRow, offset: int) -> Content:
    with st.container(horizontal=True):
        text = location.text_filter("q", "Filter by path")
        diff = client.row_diff(view.ref, chosen.id, text, offset)
        if diff.patch and chosen.number:
            output.offer_patch(client, view.ref, chosen.number)
    page = Page(diff.paths, diff.has_more, diff.changed_paths)
    pager = parts.pager(page, offset, size=DIFF_FILES, noun="Files")
    nothing = tag("p.empty", _empty("It left no change in the workspace.", view))
    patch = coloured(diff, view.ref) or (parts.no_match("changed file") if text else nothing)
    return [pager, patch, pager]


def _summary(client: Client, view: Timeline, chosen: TimelineRow) -> Node:
    summary = client.row_summary(view.ref, chosen.id)
    effects, asked = summary.effects, parts.card("Asked", _asked(summary, chosen))
    did = parts.card("Did", _did(summary, chosen, view))
    wrote = effects.created or effects.changed or effects.deleted or effects.renamed
    patch = None
    if (wrote or effects.contents) and not summary.tally:
        first = client.row_diff(view.ref, chosen.id)
        patch = coloured(first, view.ref)
        if first.has_more:
            address = location.here(call=chosen.id, tab="diff")
            patch = [patch, tag("a", f"All {first.changed_paths:,} files", href=address)]
    finding, context = location.get("finding"), None
    if any(own.id == finding for own in summary.findings):
        context = findings.in_context(client.finding_context(finding), with_link=False)
    diff = parts.card("Diff", patch) if patch else None
    page = screenshots.card(client, view.ref, summary.calls)
    beside = tag(".stack", did, page) if page else did
    return tag(".stack", tag(".split.uneven", asked, beside), context, diff)


def _asked(summary: RowSummary, chosen: TimelineRow) -> Iterator[Content]:
    def quoted(title: str, text: str | None, *, is_output: bool = False) -> Content:
        address = location.here(call=chosen.id, tab="output")
        whole = tag("a.aside", "All of it", href=address) if is_output and chosen.number else None
        if text and is_output:
            text = text.replace(WHOLE_OUTPUT_HINT, "the Output tab has them")
        return text and [tag("h3.stays", title, whole), parts.quote(text, _MAX_QUOTED_CHARS)]

    def outputs(call: CallRecord) -> Iterator[Content]:
        yield quoted("Output", call.stdout.rstrip(), is_output=True)
        yield quoted("Errors", call.stderr.rstrip(), is_output=True)
        yield None if call.output_kept else tag("p.dim", "Its output was not kept.")

    more_commands = parts.left_out(summary.call_count - len(summary.calls), "command")
    if step := summary.step:
        is_tool = step.kind == "tool"
        title = f"{'Tool' if is_tool else 'Prompt to'} {step.name}"
        title += " (declared read-only)" * step.read_only
        title += f", by a sub-agent ({step.subagent})" * bool(step.subagent)
        yield quoted(title, plain_arguments(step.input) or "(not recorded)")
        for request in step.requests[:_REQUESTS]:
            yield quoted(f"Calls {request.tool}", plain_arguments(request.arguments))
        yield parts.left_out(len(step.requests) - _REQUESTS, "tool call")
        if not is_tool:
            yield quoted("Answer", step.output)
        else:  # the result is the agent's word, and may leave out what was printed
            yield quoted("Result", result := step.output or "", is_output=True)
            untold = (c for c in summary.calls if not (result and _is_within(c, result)))
            yield [map(outputs, untold), more_commands]
        yield quoted("Error", step.error)
        yield quoted("After the prompt", summary.prompt and shorten(summary.prompt, 600))
        if step.input_tokens is not None:
            yield tag("p.dim", f"{step.input_tokens:,} tokens in, {step.output_tokens or 0:,} out")
        if step.reported_by:
            yield tag("p.dim", "Reported from inside the sandbox, so this is only its word.")
        return
    for call in summary.calls:
        yield quoted("Command", command_line(call.argv))
        yield outputs(call)
    yield more_commands
    if not summary.calls:
        yield tag("p.empty", "No call asked for this.")


def _is_within(call: CallRecord, result: str) -> bool:
    return call.stdout.strip() in result and call.stderr.strip() in result


def _did(summary: RowSummary, chosen: TimelineRow, view: Timeline) -> Content:
    if not chosen.events:
        nothing = "No event is linked to it" + "; the record is incomplete" * (not view.complete)
        if chosen.kind in ("model", "agent"):
            nothing = "Its effects are under the tool calls that it made"
        return [tag("p.empty", f"{nothing}."), findings.brief(summary, view.ref)]
    sections = effect_sections(summary.effects, Room(130, section_lines=6))
    whole = effect_sections(summary.effects, Room(400, section_lines=6))  # a page can wrap them
    sections |= {label: whole[label] for label in ("content", "refused") if label in whole}
    if summary.tally:
        sections["in all"] = [f"{n:,} × {name}" for name, n in summary.tally.items()]
    sections = {"ran": command_lines(summary.effects.commands, lines=8, width=120)} | sections
    sections["gap"] = fit([gap.reason for gap in summary.effects.gaps], _GAPS, 130)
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
    return [findings.brief(summary, view.ref), tag("dl", entries), note]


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


def _change_links(file: FileRow, view: Timeline, chosen: TimelineRow) -> Content:
    """Only the changes of the workspace and of mounts are kept."""
    path = (file.target if "renamed" in file.actions else None) or file.path
    kept = next(
        filter(None, (on_the_host(s, path) for s in view.sandboxes if s.keeps_changes)), None
    )
    if not kept or file.is_folder or _CHANGES.isdisjoint(file.actions):
        return None
    name = path if path.startswith(f"{WORKSPACE}/") else kept  # as the patch has it
    address = location.here(call=chosen.id, tab="diff", q=name, offset=None)
    return [tag("a.aside.stays", "Diff", href=address), parts.blame_link(view.ref, path)]


def _files(files: list[FileRow], view: Timeline, chosen: TimelineRow) -> Node:
    rows = (
        row(
            [badge(_TONES.get(action, "tool"), action) for action in file.actions],
            tag(
                "span.mono",
                shorten(file.path, parts.MAX_CELL_CHARS),
                file.target and f" → {shorten(file.target, parts.MAX_CELL_CHARS)}",
                file.error and tag("span.dim", f" ({file.error})"),
                _change_links(file, view, chosen),
            ),
            cut(posixpath.basename(file.program)),
            figure(f"{file.count:,}"),
            figure(parts.clock(file.time_ns, "%H:%M:%S.%f")),
        )
        for file in files
    )
    columns = {
        "What": "11em",
        "Path": "auto",
        "First by": "7em",
        "Events": ">5em",
        "First": ">12em",
    }
    nothing = _empty("It touched no file.", view)
    return parts.table(columns, rows, parts.no_match("file") if location.get("q") else nothing)
