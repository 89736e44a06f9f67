"""The page of one trace or sandbox: its heading, warnings, findings and timeline."""

import functools
import io
import re
import time
from typing import Final

import streamlit as st

from sandtrail import Client
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import count
from sandtrail.model.views import Timeline
from sandtrail.summary.family import family_tree, why_unrecorded
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import badge, clock, cut, figure, notice, row
from sandtrail_dashboard.trouble import refreshing, reported
from sandtrail_dashboard.views import blame, call
from sandtrail_dashboard.views.actions import sandbox_buttons
from sandtrail_dashboard.views.waterfall import FILTERS, waterfall

_REFRESH_SECONDS: Final = 2
_SETTLING_SECONDS: Final = 120
_NAMED_SANDBOXES: Final = 5
_NOTES: Final = 5
_DOWNLOADS: Final = {
    "Report": ("html", "html", "One HTML page, for people"),
    "Bundle": ("bundle", "tar", "The signed record, for `sandtrail verify` and `import`"),
}
_DONE: Final = {
    "pause": "paused",
    "resume": "resumed",
    "stop": "stopped",
    "scan": "scanned",
    "create": "created",
    "ask": "held for a person",
    "approve": "approved",
    "deny": "denied",
}


def draw(client: Client) -> None:
    if path := location.get("blame"):
        blame.draw(client, location.get("ref").strip(), path)
        return
    try:
        first = [_timeline(client)]
        is_changing = _may_change(first[0])
    except SandtrailError:  # each refresh says why, until it works
        first, is_changing = [], True

    def record(client: Client) -> None:
        _draw(client, first.pop() if first else _timeline(client))

    refreshing(record, _REFRESH_SECONDS if is_changing else None)


def _may_change(view: Timeline) -> bool:
    """An agent's spans, and its next sandbox, may come after a sandbox has ended."""
    now = time.time_ns()
    return any(now - (s.ended_ns or now) < _SETTLING_SECONDS * 10**9 for s in view.sandboxes)


def _timeline(client: Client) -> Timeline:
    """A refresh keeps the call that was chosen first, even if a worse finding comes."""
    visit, first_choice = st.session_state.get("first-choice", (None, None))
    asked = location.get("call") or location.get("finding")
    call = asked or (first_choice if visit == location.visit() else None)
    only = location.one_of("only", FILTERS) or None
    view = client.timeline(location.get("ref").strip(), call, location.number("from"), only)
    st.session_state["first-choice"] = (location.visit(), view.chosen and view.chosen.id)
    return view


def _draw(client: Client, view: Timeline) -> None:
    with st.container(horizontal=True):
        panel("heading", _heading(view))
        for label, (form, suffix, about) in _DOWNLOADS.items():
            st.download_button(
                label,
                reported(functools.partial(_download, client, view.ref, form)),
                f"sandtrail-{re.sub(r'[^0-9a-f]', '', view.ref)}.{suffix}",
                "application/octet-stream",
                help=about,
                on_click="ignore",
            )
    panel("record", tag(".stack", _warnings(view), _family(view), _findings(view), waterfall(view)))
    if view.chosen:
        call.draw(client, view, view.chosen)


def _download(client: Client, ref: str, form: str) -> bytes:
    client.export(ref, form, file := io.BytesIO())
    return file.getvalue()


def _heading(view: Timeline) -> Content:
    state = badge("good", "complete record") if view.complete else badge("high", "incomplete")
    if view.complete and any(sandbox.ended_ns is None for sandbox in view.sandboxes):
        state = badge("good", "complete so far")
    if any(sandbox.is_self_reported for sandbox in view.sandboxes):
        state = parts.self_reported_badge(is_complete=view.complete)
    facts: list[Content] = [count(view.events, "event")]
    if view.sandboxes:
        first = view.sandboxes[0]
        facts += [clock(first.started_ns), f"{first.user}@{first.host}"]
    if view.trace_id:
        title, buttons = f"Trace {view.trace_id}", []
        named = view.sandboxes[:_NAMED_SANDBOXES]
        facts += [tag("a", f"sandbox {s.name}", href=location.url(ref=s.id)) for s in named]
        if more := len(view.sandboxes) - len(named):
            facts.append(f"{more:,} more")
    else:
        title, buttons = first.name, [badge("info", first.state), *sandbox_buttons(first)]
        facts += [first.backend, first.attached_to or first.workspace]
        if first.parent:
            facts.append(tag("a", "its parent", href=location.url(ref=first.parent)))
        if first.origin:
            origin = f"from the snapshot {first.snapshot}"
            facts.append(tag("a", origin, href=location.url(ref=first.origin)))
        facts += [f"{key}={value}" for key, value in first.labels.items()]
        facts += [tag("a", f"trace {id[:8]}", href=location.url(ref=id)) for id in view.traces]
        if more := view.trace_count - len(view.traces):
            facts.append(count(more, "more trace"))
    facts += [
        f"{_DONE.get(a.action, a.action)} by {a.user} at {clock(a.time_ns)}" for a in view.actions
    ]
    if more := view.action_count - len(view.actions):
        facts.append(count(more, "earlier action"))
    return [
        tag(".row", tag("h1", title), state, tag("span", buttons)),
        tag(".dim.wrap", ([" · " * bool(n), fact] for n, fact in enumerate(facts))),
    ]


def _family(view: Timeline) -> Node | None:
    rows = [
        row(
            tag(
                "span",
                "└ " * bool(depth),
                tag("a", sandbox.name, href=location.url(ref=sandbox.id)),
                style=f"padding-left: {1.2 * max(0, depth - 1)}em",
            ),
            sandbox.state,
            figure(f"{sandbox.events:,}"),
            parts.record_badge(sandbox),
            cut(" ".join(sandbox.network) or "none", ".dim"),
        )
        for depth, sandbox in family_tree(view.sandboxes)
    ]
    columns = {
        "Sandbox": "30%",
        "State": "7em",
        "Events": ">6em",
        "Record": "8em",
        "Network": "auto",
    }
    return parts.card("Family", parts.table(columns, rows, "")) if rows else None


def _warnings(view: Timeline) -> Content:
    causes = [gap.reason + f" (×{gap.count:,})" * (gap.count > 1) for gap in view.gaps]
    causes += [f"and {count(view.gaps_left_out, 'more cause')}"] * bool(view.gaps_left_out)
    causes += why_unrecorded(view.sandboxes)
    notes = [notice("medium", note) for sandbox in view.sandboxes for note in sandbox.notes[-3:]]
    more = sum(len(sandbox.notes) for sandbox in view.sandboxes) - len(notes := notes[:_NOTES])
    if view.missing:
        advice = f"No call here is known as {view.missing}. Pick one below."
        notes.insert(0, notice("medium", advice))
    warning = tag("b", "More may have happened than is shown: "), "; ".join(causes)
    return [*[notice("high", *warning)] * bool(causes), *notes, parts.left_out(more, "note")]


def _findings(view: Timeline) -> Node | None:
    rows = [
        tag(
            ".pair",
            tag(
                "a.cut" + ".chosen" * (finding.id == location.get("finding")),
                badge(finding.severity),
                f" {finding.message}",
                href=location.url(ref=view.ref, finding=finding.id),
                title=finding.message,
            ),
            parts.why_link(finding, view.ref),
        )
        for finding in view.findings
    ]
    if left_out := view.finding_count - len(rows):
        rows.append(cut(f"and {left_out:,} more, each marked on its call", ".dim"))
    return tag(".split.stays", rows, style="row-gap: 2px") if rows else None
