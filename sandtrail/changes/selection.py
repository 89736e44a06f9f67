"""Which of a journal's changes a REF and a call stand for."""

import msgspec

from sandtrail.changes.model import Change, NetChange, net_changes
from sandtrail.errors import SandtrailError
from sandtrail.home import Home
from sandtrail.journal import Kind, read_entries
from sandtrail.records import CallRecord, SandboxRecord


def chosen_calls(
    calls: list[CallRecord], trace_id: str | None, call: str | None
) -> set[str] | None:
    """None is all. `call` is the start of a call's id, or of its span's."""
    if call is None:
        return {record.id for record in calls} if trace_id else None
    found = {c.id for c in calls if call and (c.id.startswith(call) or c.span_id.startswith(call))}
    if not found:
        raise SandtrailError(f"no call or span here is {call!r}; `sandtrail diff` names them")
    return found


def has_own_changes(sandbox: SandboxRecord) -> bool:
    """A child's changes to the workspace are among its parent's."""
    return sandbox.keeps_changes or not sandbox.parent


def changes_of(home: Home, sandbox: SandboxRecord, calls: set[str] | None) -> list[NetChange]:
    if not has_own_changes(sandbox):
        raise SandtrailError(f"{sandbox.name}'s changes are with its parent's, {sandbox.parent}")
    if not sandbox.keeps_changes:
        raise SandtrailError(
            f"{sandbox.name} kept no changes: see its notes, --no-diff or --record"
        )
    decoder = msgspec.json.Decoder(Change)
    entries = read_entries(home.journal_of(sandbox.id), only=[Kind.CHANGES])
    return net_changes((c for entry in entries for c in decoder.decode_lines(entry.lines)), calls)
