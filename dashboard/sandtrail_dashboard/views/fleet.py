"""The hosts that send their records to this daemon."""

from typing import Final

from sandtrail import Client
from sandtrail.model.api import HostRecord
from sandtrail.model.text import size
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Node, tag
from sandtrail_dashboard.parts import badge, clock, cut, figure, row
from sandtrail_dashboard.trouble import refreshing

_TONES: Final = {"silent": "high", "reporting": "good", "revoked": "info"}
_COLUMNS: Final = {
    "Host": "16%", "State": "7em", "Version": "6em", "Last heartbeat": "22em", "Lag": ">6em",
    "Waiting": ">7em", "Records": ">6em", "Refused": "auto",
}  # fmt: skip


def draw(_: Client) -> None:
    refreshing(_hosts, 2)


def _hosts(client: Client) -> None:
    hosts = sorted(client.hosts(), key=lambda host: list(_TONES).index(host.state))
    if_empty = "No host has reported. `sandtrail token create HOST --role ingest` lets one."
    panel("hosts", parts.table(_COLUMNS, map(_row, hosts), if_empty))


def _row(host: HostRecord) -> Node:
    return row(
        tag("a", cut(host.name), href=location.url(page="records", q=f"@{host.name}")),
        badge(_TONES[host.state], host.state),
        cut(host.version),
        [clock(host.last_seen_ns), tag("span.dim", f" ({parts.ago(host.last_seen_ns)})")],
        figure(f"{host.lag_seconds:.0f} s" if host.state == "reporting" else "unknown"),
        figure(size(host.waiting_bytes) if host.state == "reporting" else "unknown"),
        figure(f"{host.sandboxes:,}"),
        parts.prose(host.refusal or ""),
        key=host.name,
    )
