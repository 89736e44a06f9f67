"""Findings counted by rule, project and host."""

from typing import Final

import msgspec

from sandtrail import Client
from sandtrail.model.triage import GROUPINGS, NONE, FindingGroup, Selection
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Content, Node, tag
from sandtrail_dashboard.parts import badge, clock, cut, figure, row
from sandtrail_dashboard.views import exceptions, triage

_BY: Final = {
    ",".join(GROUPINGS): "Rule, project and host",
    "rule": "Rule", "repository": "Project", "host": "Host",
}  # fmt: skip
_COLUMNS: Final = {
    "Worst": "6em", "Group": "auto", "Findings": ">6em", "Sandboxes": ">7em", "Last": ">15em",
    "": "25em",
}  # fmt: skip


def draw(client: Client, wanted: Selection, above: Content, if_empty: str | Node) -> None:
    by, offset = location.one_of("by", _BY), location.number("offset") or 0
    page = client.group_page(wanted, by.split(","), offset)
    chips = (
        tag("a.chip" + ".chosen" * (key == by), title, href=location.here(by=key, offset=None))
        for key, title in _BY.items()
    )
    table = parts.table(_COLUMNS, (_row(group, wanted) for group in page.rows), if_empty)
    choices = tag(".row.stays", tag("span.dim", "By"), chips, above)
    panel("groups", tag(".stack", choices, table, parts.pager(page, offset, noun="Groups")))


def in_words(name: str, value: str) -> str:
    name = name.replace("repository", "project")
    return f"no {name}" if value == NONE else f"{name} {value}"


def _row(group: FindingGroup, wanted: Selection) -> Node:
    key = {name: value for name in GROUPINGS if (value := getattr(group, name))}
    title = " · ".join(in_words(name, value) for name, value in key.items())
    narrowed = msgspec.structs.replace(wanted, **key)
    scope = {name: getattr(narrowed, name) for name in GROUPINGS}
    link = tag("a", title, href=location.here(view=None, by=None, offset=None, **key))
    return row(
        badge(group.severity),
        [link, cut(group.latest, ".dim")],
        figure(f"{group.findings:,}"),
        figure(f"{group.sandboxes:,}"),
        figure(clock(group.last_ns)),
        tag(".buttons", triage.bulk_buttons(narrowed, "all"), exceptions.button(**scope)),
        key=location.url(**key),
    )
