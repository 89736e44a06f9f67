"""The sandboxes that a question is about."""

from dataclasses import dataclass
from typing import Any, Final

from sandtrail.model.records import SandboxRecord
from sandtrail.summary.family import lacks_a_child

CUT_OFF: Final = "its host has not reported on it since"  # how such a note starts


@dataclass
class Scope:
    """What a REF means: a sandbox and its children, or a trace and the sandboxes that it used."""

    ref: str
    sandboxes: list[SandboxRecord]
    trace_id: str | None = None

    @property
    def doubts(self) -> list[str]:
        """Why more may have happened than any gap event says."""
        notes = [note for s in self.sandboxes for note in s.notes if note.startswith(CUT_OFF)]
        is_lacking = not self.trace_id and lacks_a_child(self.sandboxes)
        return ["a child's record is missing", *notes] if is_lacking else notes

    @property
    def lasting_ref(self) -> str:
        """The id of the trace or sandbox. Unlike a name, it never passes to another sandbox."""
        return self.trace_id or self.sandboxes[0].id

    @property
    def has_span(self) -> str:
        """SQL for its spans. One from inside a sandbox counts only if that sandbox is in scope."""
        if self.trace_id:
            return """trace_id = {trace:String}
                      AND (sandbox_id = '' OR sandbox_id IN {ids:Array(String)})"""
        return """(sandbox_id IN {ids:Array(String)} OR sandbox_id = '' AND trace_id IN (
                      SELECT trace_id FROM calls WHERE sandbox_id IN {ids:Array(String)}))"""

    @property
    def parameters(self) -> dict[str, Any]:
        return {"ids": [sandbox.id for sandbox in self.sandboxes], "trace": self.trace_id or ""}
