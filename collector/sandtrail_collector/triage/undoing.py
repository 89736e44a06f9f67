"""A preview of undoing the call that raised a finding."""

import contextlib
from typing import Final

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.changes.restore.draft_tree import DraftTree
from sandtrail.changes.restore.planning import plan
from sandtrail.changes.restore.preview import Line, folded, lines_of, placed
from sandtrail.changes.selection import Saved
from sandtrail.home.layout import Home
from sandtrail.model.changes import Originals, net_changes
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.triage import UndoPreview
from sandtrail.record.redaction import Redactor
from sandtrail_collector.investigation.changes import Changes
from sandtrail_collector.services import Services

_MAX_STEPS: Final = 200
_UNCOMPARED: Final = (
    "This is by the record alone. The files are another user's or on another host, so only "
    "`restore` there can tell which of them were edited since."
)


def preview(services: Services, finding_id: str, redactor: Redactor) -> UndoPreview:
    queries, home = services.synced().queries, services.home
    scope = queries.scope_of(finding := queries.finding(finding_id))
    changes = Changes(services, scope)
    if not (scope.sandboxes and (call := changes.numbers.of_finding(finding))):
        raise SandtrailError("that finding belongs to no call in a sandbox, so nothing is undone")
    found = changes.originals(str(call.number), [], with_contents=False)
    # The daemon, which may be root, opens no files for another user.
    is_own = all(
        sandbox.user == home.owner.name
        and home.journal_of(sandbox.id).exists()
        and not home.key_of_imported(sandbox.id).exists()
        for sandbox in found.sandboxes
    )
    lines = _planned(home, found) if is_own else _recorded(found)
    steps = list(folded(lines, found.sandboxes[0].workspace))
    shown = [(verb, redactor.name(name), why) for verb, name, why in steps[:_MAX_STEPS]]
    caveats = found.missing + [_UNCOMPARED] * (not is_own)
    if any(command.ended_ns is None for command in call.commands):
        caveats.append("The call is still running, so this may not be all.")
    return UndoPreview(scope.lasting_ref, call.number, shown, len(steps) - len(shown), caveats)


def _planned(home: Home, found: Originals) -> list[Line]:
    with contextlib.closing(Saved(home)) as saved:
        saved.read_logs_of(found.sandboxes)
        tree = DraftTree(HostTree(), saved.open)
        chosen = list(placed([c for c in found.changes if c.is_chosen], saved.open))
        others = list(placed([c for c in found.changes if not c.is_chosen], saved.open))
        try:
            lines = lines_of(tree, plan(tree, chosen, others, None, force=False, keep_new=False))
        except OSError as error:
            raise SandtrailError(f"cannot look at the files: {describe(error)}") from error
    # A name that holds a secret is shown as it was recorded.
    recorded = {place: Place(place.root, change.raw_path) for place, change in chosen + others}
    return [(verb, recorded.get(place, place), why) for verb, place, why in lines]


def _recorded(found: Originals) -> list[Line]:
    lines: list[Line] = []
    for change in (net.change for net in net_changes(found.changes)):
        place = Place(change.mount or found.sandboxes[0].workspace, change.raw_path)
        if not change.before:
            lines.append(("remove", place, "created"))
        elif change.before.withheld:
            lines.append(("skip", place, change.before.withheld))
        else:
            lines.append(("restore", place, "changed" if change.after else "deleted"))
    return lines
