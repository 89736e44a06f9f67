"""A preview of undoing the call that raised a finding."""

from typing import Final

from sandtrail import Client, Finding
from sandtrail_dashboard import location, parts
from sandtrail_dashboard.components import panel
from sandtrail_dashboard.markup import Node, tag

_TONES: Final = {"restore": "good", "merge": "good", "remove": "medium", "skip": "high"}


def link(finding: Finding) -> Node | None:
    if not (finding.sandbox_id and (finding.span_id or finding.call)):
        return None
    is_in_the_queue = location.get("page") == "findings"
    address = (location.here if is_in_the_queue else location.url)(page="findings", undo=finding.id)
    return tag("a.aside", "Undo?", href=address, title="A preview, which writes nothing")


def draw(client: Client, finding_id: str) -> None:
    finding, preview = client.finding_context(finding_id).finding, client.undo_preview(finding_id)
    rows = (
        parts.row(
            parts.badge(_TONES.get(verb, "info"), verb),
            [tag("span.mono", path), tag("span.dim", f" ({why})")],
        )
        for verb, path, why in preview.steps
    )
    command = tag("code", f"sandtrail restore {preview.ref} --call {preview.call}")
    where = f" as {finding.user} on {finding.host}."
    card = tag(
        "section.card.stack.undo",
        tag(
            ".row",
            tag("h2", "Undoing ", parts.call_link(preview.ref, preview.call, "diff")),
            tag("a.end", "Close", href=location.here(undo=None)),
        ),
        tag("p.wrap", f"{finding.message} (sandbox {finding.sandbox})"),
        (parts.notice("medium", caveat) for caveat in preview.caveats),
        tag(
            ".context",
            parts.table({"Would": "6em", "Path": "auto"}, rows, "There is nothing to restore."),
        ),
        parts.left_out(preview.left_out, "line"),
        tag("p.wrap", "Nothing was written. To undo it, run ", command, where)
        if preview.steps
        else None,
    )
    panel("undo", card)
