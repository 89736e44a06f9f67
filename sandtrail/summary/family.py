"""Sandboxes that asked for one another."""

from collections.abc import Iterator, Mapping, Sequence

from sandtrail.model.records import SandboxRecord


def ancestors(sandbox_id: str | None, known: Mapping[str, SandboxRecord]) -> list[str]:
    found: list[str] = []
    while (sandbox := known.get(sandbox_id or "")) and sandbox.parent not in (None, *found):
        found.append(sandbox_id := sandbox.parent or "")
    return found


def lacks_a_child(sandboxes: Sequence[SandboxRecord]) -> bool:
    return bool({id for s in sandboxes for id in s.children} - {s.id for s in sandboxes})


def family_tree(sandboxes: Sequence[SandboxRecord]) -> Iterator[tuple[int, SandboxRecord]]:
    """Those that have a parent or a child among the others, each with its depth, parents first."""
    known = {sandbox.id: sandbox for sandbox in sandboxes}
    lines = {
        s.id: [*(id for id in ancestors(s.id, known)[::-1] if id in known), s.id] for s in sandboxes
    }
    parents = {sandbox.parent for sandbox in sandboxes}
    for line in sorted(lines.values(), key=lambda ids: [(known[id].started_ns, id) for id in ids]):
        if len(line) > 1 or line[0] in parents:
            yield len(line) - 1, known[line[-1]]
