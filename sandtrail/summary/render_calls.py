"""Numbered calls as lines for a terminal: a list of them, and one in full."""

import re
import shlex
from collections.abc import Callable, Sequence
from typing import Final

from sandtrail.model.account import Account, CallSummary
from sandtrail.model.answers import CallDetails
from sandtrail.model.events import plain_time
from sandtrail.model.findings import SEVERITIES
from sandtrail.model.text import count, duration, printable, shorten
from sandtrail.summary.command_lines import command_lines
from sandtrail.summary.folding import short_path
from sandtrail.summary.render import Room, effect_lines, finding_line, fit, labelled

_REPEATS: Final = 12
_LITERALS: Final = re.compile(r"(?m)^GIT binary patch\n(?:literal \d+\n(?:\S+\n)++\n)+")
FILTERS: Final[dict[str, Callable[[CallSummary], object]]] = {
    "wrote": lambda call: call.written_count,
    "failed": lambda call: call.failure,
    "network": lambda call: call.hosts,
}


def narrowed(calls: Sequence[CallSummary], names: Sequence[str]) -> list[CallSummary]:
    """The calls that pass any of these filters."""
    return [call for call in calls if any(FILTERS[name](call) for name in names)]


def notable_calls(account: Account, lines: int, room: Room) -> list[str]:
    """As many calls as fit: first those with findings, then failures, deletions, hosts, writes."""
    calls, ref = account.numbered, shlex.quote(account.ref)
    wrote, failed, network = (len(narrowed(calls, [name])) for name in FILTERS)
    heading = f"{count(len(calls), 'call')}: {wrote:,} wrote, {failed:,} failed, "
    heading += f"{network:,} used the network"
    if len(calls) < lines:
        return [heading, *call_lines(calls, room)]
    severities = {
        f.id: SEVERITIES.index(f.severity) for f in account.findings if f.status != "suppressed"
    }
    seen, ranks = set[str](), {}
    for call in calls:
        is_first = not seen.issuperset(touched := [*call.written, *call.hosts])
        seen.update(touched)
        severity = max((severities.get(id, 0) for id in call.findings), default=0)
        ranks[call.number] = (
            severity * (severity > 1), call.deletes, is_first, bool(call.failure), bool(touched),
        )  # fmt: skip
    # Another write to a known file says little, so only the last few of those are listed.
    repeats = [
        call for call in calls if not any(ranks[call.number][:-1]) and ranks[call.number][-1]
    ]
    last = {call.number for call in (*repeats[-_REPEATS:], calls[-1])}
    notable = (call for call in calls if any(ranks[call.number][:-1]) or call.number in last)
    chosen = sorted(notable, key=lambda call: (ranks[call.number], call.number))[3 - lines :]
    return [
        heading,
        *call_lines(sorted(chosen, key=lambda call: call.number), room),
        f"and {len(calls) - len(chosen):,} more; narrow them with --wrote, --failed or --network",
        shorten(f"for one call: sandtrail show {ref} --call N", room.width),
    ]


def call_lines(calls: Sequence[CallSummary], room: Room) -> list[str]:
    lines = []
    for call in calls:
        start = f"{call.number:>5}  {plain_time(call.started_ns)[11:]}  "
        did = shorten(printable(_what_it_did(call)), room.width // 2 - 10)
        end = f"  → {did}" * bool(did)
        lines.append(start + shorten(printable(call.about), room.width - len(start + end)) + end)
    return lines


def _what_it_did(call: CallSummary) -> str:
    def listed(names: Sequence[str], total: int) -> str:
        return ", ".join(names[:2]) + f" and {total - 2:,} more" * (total > 2)

    parts = [f"failed: {call.failure}"] * bool(call.failure)
    if call.written:
        paths = listed([short_path(path) for path in call.written], call.written_count)
        parts.append(
            f"{'deleted' if call.deletes and call.written_count == 1 else 'wrote'} {paths}"
        )
    return "; ".join(parts + [listed(call.hosts, len(call.hosts))] * bool(call.hosts))


def render_call(details: CallDetails, room: Room) -> list[str]:
    call, effects = details.call, details.effects
    took = (
        f"took {duration(details.ended_ns - call.started_ns)}" if details.ended_ns else "has no end"
    )
    facts = [f"{plain_time(call.started_ns)} UTC", took, f"id {call.id}"]
    facts += [f"failed: {call.failure}"] * bool(call.failure)
    texts = [("arguments", details.arguments), ("page", "\n".join(details.pages))]
    texts += [(output.stream, output.text) for output in details.outputs]
    findings = [f"{f.severity.upper()} {f.id} {finding_line(f)}" for f in details.findings]
    gaps = [gap.reason for gap in effects.gaps] or ["not all of it was recorded"]
    sections = [
        [shorten(printable(f"call {call.number} of {details.of}: {', '.join(facts)}"), room.width)],
        *(labelled(label, _both_ends(text, room.lines // 3, room)) for label, text in texts),
        command_lines(effects.commands, lines=room.command_lines, width=room.width),
        effect_lines(effects, room),
        labelled("finding", fit(findings, 2 * room.section_lines, room.width)),
        labelled("gap", fit(gaps * (not effects.complete), room.section_lines, room.width)),
        labelled("note", [printable(note) for note in details.notes]),
        _both_ends(_LITERALS.sub("(binary; `diff` has it)\n", details.patch), room.lines, room),
    ]
    return [line for section in sections if section for line in ["", *section]][1:]


def _both_ends(text: str, most: int, room: Room) -> list[str]:
    lines = text.removesuffix("\n").split("\n") if text else []
    if (extra := len(lines) - most + 1) > 1:
        lines[most // 2 : most // 2 + extra] = [
            f"… {count(extra, 'line')} left out; --all shows them"
        ]
    return [
        shorten(printable(line.removesuffix("\r").expandtabs()), 4 * room.width) for line in lines
    ]
