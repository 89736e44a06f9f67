"""Facts about a record's sandboxes: which are parents and children, and which are missing."""

from collections.abc import Iterator, Mapping, Sequence

from sandtrail.model.records import SandboxRecord


def ancestors(sandbox_id: str | None, known: Mapping[str, SandboxRecord]) -> list[str]:
    found: list[str] = []
    while (sandbox := known.get(sandbox_id or "")) and sandbox.parent not in (None, *found):
        found.append(sandbox_id := sandbox.parent or "")
    return found


def lacks_a_child(sandboxes: Sequence[SandboxRecord]) -> bool:
    return bool({id for s in sandboxes for id in s.children} - {s.id for s in sandboxes})


def why_unrecorded(sandboxes: Sequence[SandboxRecord]) -> list[str]:
    if not sandboxes:
        return ["no sandbox ran anything for this trace"]
    return [f"{s.name} ran with --record none" for s in sandboxes if not s.recorded]


def why_unobserved(sandboxes: Sequence[SandboxRecord]) -> list[str]:
    said = "is self-reported: its program's own word, which nothing observed"
    return [f"{s.name} {said}" for s in sandboxes if s.is_self_reported]


def family_tree(sandboxes: Sequence[SandboxRecord]) -> Iterator[tuple[int, SandboxRecord]]:
    """Yield each sandbox that has a parent or child here, with its depth, parents first."""
    known = {sandbox.id: sandbox for sandbox in sandboxes}
    lineages = {
        s.id: [*(id for id in ancestors(s.id, known)[::-1] if id in known), s.id] for s in sandboxes
    }
    parents = {sandbox.parent for sandbox in sandboxes}
    for ids in sorted(lineages.values(), key=lambda ids: [(known[i].started_ns, i) for i in ids]):
        if len(ids) > 1 or ids[0] in parents:
            yield len(ids) - 1, known[ids[-1]]
