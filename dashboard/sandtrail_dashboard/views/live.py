"""The Live page: approvals, what runs now, recent activity, new findings and hosts."""

import time
from collections import Counter, defaultdict
from typing import Final

import streamlit as st

from sandtrail import Client
from sandtrail.model.findings import SEVERITIES
from sandtrail.model.text import count, duration, shorten, size
from sandtrail.model.views import Overview, SandboxRow
from sandtrail_dashboard import location, login, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import badge, card, clock, cut, figure, row, table
from sandtrail_dashboard.trouble import refreshing
from sandtrail_dashboard.views import approvals, records
from sandtrail_dashboard.views.actions import sandbox_buttons

_PERIODS: Final = {"15m": 900, "1h": 3600, "24h": 86400, "7d": 7 * 86400}
_PERIOD_NAMES: Final = {"15m": "15 minutes", "1h": "1 hour", "24h": "24 hours", "7d": "7 days"}
_FAMILIES: Final = ("file", "process", "net", "gap", "other")
_HOSTS: Final = 8
_SLOW_SECONDS: Final = 10


def draw(_: Client) -> None:
    with st.container(key="approvals"):
        refreshing(approvals.draw, 1)
    with st.container(horizontal=True):
        location.text_filter("q", records.FILTER)
        location.choice("period", "Period", _PERIOD_NAMES)
    refreshing(_overview, 1)


def _overview(client: Client) -> None:
    period = location.one_of("period", _PERIOD_NAMES)
    view = client.overview(_PERIODS[period], location.get("q"))
    none_lately = f"None in the last {_PERIOD_NAMES[period]}{_filtered()}."
    hosts = parts.host_table(view.hosts.rows[:_HOSTS], none_lately)
    hosts_title = "Hosts" + f" ({_HOSTS} of {view.hosts.total:,})" * (view.hosts.total > _HOSTS)
    findings_title = ["Open findings ", tag("a.dim", "(all)", href=location.url(page="findings"))]
    findings = card(findings_title, _findings(view, f"None{_filtered()}."))
    running = card("Running sandboxes", tag(".rows", _running(view)))
    lately = tag(".split", findings, card(hosts_title, hosts))
    panel("live", tag(".stack", _tiles(view), _chart(view), running, lately))


def _filtered() -> str:
    return ", with this filter" * bool(location.get("q").strip())


def _tiles(view: Overview) -> Node:
    def tile(title: str, value: str, tone: str, detail: Content) -> Node:
        return tag(f".card.tile.{tone}", tag(".dim", title), tag("b", value), detail)

    health, counts = view.health, view.open_findings
    severities = [severity for severity in reversed(SEVERITIES) if severity in counts]
    by_severity = [badge(severity, f"{counts[severity]:,} {severity}") for severity in severities]
    paused = sum(entry.sandbox.state == "paused" for entry in view.running)
    faults = {
        "with gaps": health.incomplete,
        "unreadable": health.unreadable,
        "unrecorded": health.unrecorded,
    }
    listed = ", ".join(f"{number:,} {fault}" for fault, number in faults.items() if number)
    records = "Incomplete" if health.incomplete or health.unreadable else "No gaps"
    in_period = f"in this period{_filtered()}"
    ingest, export = health.ingest_lag_seconds, health.export_lag_seconds
    ingest_tone = "medium" if ingest > _SLOW_SECONDS else "good"
    problem = health.export_problem or ""
    export_is_stuck = problem or (export or 0) > _SLOW_SECONDS
    return tag(
        ".tiles",
        tile("Running", f"{view.running_count:,}", "tool", f"{paused:,} paused"),
        tile(
            "Open findings",
            f"{sum(counts.values()):,}",
            severities[0] if severities else "good",
            by_severity or f"of any age{_filtered()}",
        ),
        tile(
            "Records",
            records,
            "high" if records == "Incomplete" else "medium" if listed else "good",
            tag("a", listed, href=location.url(page="records")) if listed else in_period,
        ),
        tile("Ingest lag", f"{ingest:.1f} s", ingest_tone, "from event to database"),
        tile(
            "Export lag",
            "Off" if export is None else f"{export:.1f} s",
            "high" if export_is_stuck else "good" * (export is not None),
            tag(".wrap", parts.prose(shorten(problem, 200) or "OTLP, feed, hub, webhook")),
        ),
    )


def _chart(view: Overview) -> Node:
    columns, totals = defaultdict[int, Counter[str]](Counter), Counter[str]()
    for bucket in view.buckets:
        family = bucket.family if bucket.family in _FAMILIES else "other"
        columns[bucket.started_ns][family] += bucket.count
        totals[family] += bucket.count
    peak = max((column.total() for column in columns.values()), default=0)

    def drawn(start: int) -> Node:
        present = [(name, columns[start][name]) for name in _FAMILIES if columns[start][name]]
        bars = (tag(f"i.{name}", style=f"height: {100 * n / peak:.1f}%") for name, n in present)
        figures = ", ".join(f"{n:,} {name}" for name, n in present)
        return tag("", bars, title=f"{clock(start)}: {figures}" if present else None)

    starts = range(view.since_ns, view.until_ns, view.bucket_ns)
    pattern = "%H:%M" if view.until_ns - view.since_ns < 86400 * 10**9 else "%a %H:%M"
    scale = f"peak {count(peak, 'event')} in {duration(view.bucket_ns).replace('.0s', 's')}"
    return tag(
        "section.card",
        tag(
            ".row",
            tag("h2", "Events"),
            [badge(name, f"{totals[name]:,} {name}") for name in _FAMILIES if totals[name]],
            tag("span.dim.end", scale if peak else "None in this period"),
        ),
        tag(".chart", map(drawn, starts)),
        tag(
            ".ticks",
            (tag("span", clock(starts[len(starts) * third // 3], pattern)) for third in range(3)),
            tag("span", "updated ", clock(time.time_ns(), "%H:%M:%S")),
        ),
    )


def _findings(view: Overview, if_empty: str) -> Content:
    rows = (
        row(
            badge(finding.severity),
            [
                tag("a", shorten(finding.message, 140), href=parts.finding_url(finding)),
                parts.why_link(finding),
            ],
            cut(finding.sandbox, ".dim"),
            figure(parts.ago(finding.time_ns)),
            key=finding.id,
        )
        for finding in view.new_findings
    )
    columns = {"Severity": "5.8em", "Finding": "auto", "Sandbox": "7em", "": ">7.5em"}
    more = sum(view.open_findings.values()) - len(view.new_findings)
    return [table(columns, rows, if_empty), parts.left_out(more, "open finding")]


def _running(view: Overview) -> Content:
    def drawn(entry: SandboxRow) -> Node:
        sandbox = entry.sandbox
        return row(
            tag("a", cut(sandbox.name), href=location.url(ref=sandbox.id)),
            [
                badge("medium" if sandbox.state == "paused" else "good", sandbox.state),
                entry.severity and badge(entry.severity, title="its worst finding"),
                None if sandbox.complete else parts.record_badge(sandbox),
            ],
            cut(entry.command or sandbox.attached_to or "", ".mono"),
            cut(f"{sandbox.user}@{sandbox.host}, {sandbox.backend}", ".dim"),
            figure("…" if entry.cores is None else f"{entry.cores:.0%}"),
            figure("…" if entry.memory is None else size(entry.memory)),
            figure(f"{sandbox.events:,}"),
            tag(".number", sandbox_buttons(sandbox)),
            key=sandbox.id,
        )

    columns = {
        "Name": "15%", "State": "12em", "Latest command": "auto", "Who": "11em", "CPU": ">4.5em",
        "Memory": ">7em", "Events": ">7em", "": "12em" if login.may_operate() else "0",
    }  # fmt: skip
    advice = "None. `sandtrail create` starts one; Investigate has past ones."
    if_empty = parts.no_match("running sandbox") if _filtered() else advice
    left_out = view.running_count - len(view.running)
    return [
        table(columns, map(drawn, view.running), if_empty),
        tag("p.dim", f"And {left_out:,} more; the filter narrows them.") if left_out else None,
    ]
