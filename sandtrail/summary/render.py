"""Effects as lines for a terminal. All captured text passes through `printable`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from sandtrail.model.account import Account, Connection, Effects, HttpRequest, Refusal
from sandtrail.model.findings import Finding, is_at_least
from sandtrail.model.records import CallRecord, SandboxRecord
from sandtrail.model.text import count, duration, printable, shorten, size
from sandtrail.summary import noise
from sandtrail.summary.family import why_unobserved, why_unrecorded
from sandtrail.summary.folding import fold_paths, short_path
from sandtrail.summary.network import endpoint
from sandtrail.summary.render_data import content_lines, statement_lines, times

LABEL_WIDTH: Final = 11
_UNLIMITED: Final = 10**9
_NOTABLE_FACTOR: Final = 4  # how many times its usual lines a section gets for what matters
BEFOREHAND: Final = {"block": "blocked", "ask": "approved by a person"}
_VERBS: Final = {"connect": "to", "bind": "bound", "accept": "accepted from", "send": "sent to"}


@dataclass(frozen=True)
class Room:
    """How much of a screen a summary may take."""

    width: int = 100
    command_lines: int = 16
    section_lines: int = 3
    lines: int = 58  # in all

    @classmethod
    def unlimited(cls) -> "Room":
        return cls(_UNLIMITED, _UNLIMITED, _UNLIMITED, _UNLIMITED)


def render_summary(account: Account, width: int) -> list[str]:
    """What `run` says when its command has ended."""
    call, sandbox, effects = account.calls[-1], account.sandboxes[0], account.effects
    facts = [outcome(call, sandbox)]
    if sandbox.recorded:
        facts += [count(len(effects.commands), "command"), count(effects.events, "event")]
    room = Room(width - 2, section_lines=2)
    details = effect_lines(effects, room, brief=True)
    details += finding_lines(account.findings, room)
    if not account.complete or effects.unresolved:
        details += record_lines(account, room)
    return [
        f"sandtrail: {', '.join(facts)}",
        *(f"  {line}" for line in details),
        *(["  " + labelled("more", [f"sandtrail show {account.ref}"])[0]] * sandbox.recorded),
    ]


def finding_line(finding: Finding) -> str:
    remarks: list[Any] = [
        finding.rule + times(finding.count),
        finding.author and f"by {finding.author}",
        finding.response and BEFOREHAND.get(finding.response, f"response: {finding.response}"),
        finding.status != "open" and f"{finding.status}: {finding.status_reason or 'no reason'}",
    ]
    return f"{finding.message} ({', '.join(filter(None, remarks))})"


def finding_lines(
    findings: Sequence[Finding], room: Room, numbers: Mapping[str, int] | None = None
) -> list[str]:
    """Unless the room is unlimited, leave out minor and suppressed findings, and gaps."""
    shown = [
        f"{f.severity.upper()} {f.message}"
        + (f" ({BEFOREHAND[f.response]})" if f.response in BEFOREHAND else "")
        + (f" (by {f.author})" if f.author else "")
        + (f" (call {numbers[f.id]})" if numbers and f.id in numbers else "")
        for f in findings
        if room.section_lines == _UNLIMITED
        or (f.response in BEFOREHAND and f.status != "suppressed")
        or (is_at_least(f.severity, "medium") and f.status != "suppressed" and f.rule != "gap")
    ]
    return labelled("finding", fit(shown, 2 * room.section_lines, room.width - LABEL_WIDTH))


def outcome(call: CallRecord, sandbox: SandboxRecord) -> str:
    if call.ended_ns is None:
        return "end unknown" if sandbox.state == "crashed" else "running"
    took = duration(call.ended_ns - call.started_ns)
    if call.ended_by == "rule":
        return f"killed on a finding after {took}"
    if call.ended_by == "pids":
        return f"exit {call.exit_code} after {took}, having hit the process limit"
    if call.ended_by:
        return f"ended by the {call.ended_by} limit after {took}"
    if call.exit_code is None and sandbox.is_self_reported:
        return "end unknown"
    if call.exit_code is None:
        return f"ran until the sandbox ended, for {took}"
    return f"exit {call.exit_code} after {took}"


def ending(sandbox: SandboxRecord, last: CallRecord | None, calls: int) -> str:
    """How a sandbox ended, for a list of them."""
    if sandbox.state != "finished":
        return "recorder died" if sandbox.state == "crashed" else ""
    reason = sandbox.end_reason or "stopped"
    if not last or last.exit_code is None:
        return reason
    how = f"exit {last.exit_code}"
    if last.ended_by:
        how = "killed on a finding" if last.ended_by == "rule" else f"{last.ended_by} limit"
    if calls > 1:
        return f"{reason}; last {how}"
    return how if reason == "stopped" or last.ended_by else f"{how}; {reason}"


def effect_lines(effects: Effects, room: Room, *, brief: bool = False) -> list[str]:
    sections = effect_sections(effects, room, brief=brief)
    return [line for label, lines in sections.items() for line in labelled(label, lines)]


def effect_sections(effects: Effects, room: Room, *, brief: bool = False) -> dict[str, list[str]]:
    width, most = room.width - LABEL_WIDTH, room.section_lines

    def paths(listed: Sequence[str], lines: int = most) -> list[str]:
        if most == _UNLIMITED:
            return [short_path(path) for path in listed]
        return fold_paths(listed, lines=lines, width=width)

    connections = sorted(effects.connections, key=lambda c: -(c.bytes_sent or 0))
    requests = sorted(effects.requests, key=lambda r: (not r.secrets, r.method in ("GET", "HEAD")))
    allows = dict.fromkeys(f"--allow {shlex.quote(r.allow)}" for r in effects.refused if r.allow)
    cures = (re.search(r"add --inspect (\S+)", r.reason or "") for r in effects.refused)
    allows |= dict.fromkeys(f"--inspect {shlex.quote(cure[1])}" for cure in cures if cure)
    refused = sorted(effects.refused, key=lambda refusal: not noise.is_sensitive(refusal.subject))
    contents, statements = content_lines(effects.contents), statement_lines(effects.statements)
    blocked = [_refusal(refusal, width) for refusal in refused if refusal.by_rule]
    notable = {"content": contents[0], "database": statements[0], "refused": blocked}
    sections = {
        "created": paths(effects.created),
        "changed": paths(effects.changed),
        "deleted": paths(effects.deleted),
        "renamed": [f"{short_path(r.old)} → {short_path(r.new)}" for r in effects.renamed],
        "content": contents[1],
        "temporary": [] if brief else paths(effects.temporary, 2),
        "caches": paths(effects.caches) if most == _UNLIMITED else [],
        "read": paths([path for path in effects.read if not brief or noise.is_sensitive(path)]),
        "network": [_connection(connection) for connection in connections],
        "http": [_request(request, width) for request in requests if request.secrets or not brief],
        "database": statements[1],
        "looked up": [", ".join(effects.looked_up)] * bool(effects.looked_up),
        "refused": [_refusal(refusal, width) for refusal in refused if not refusal.by_rule],
        "to permit": _in_lines(list(allows), width),
        "privilege": [", ".join(effects.privileged)] * bool(effects.privileged),
        "probes": [name + times(number) for name, number in effects.probes.items()],
        "limit hit": [", ".join(effects.limits)] * bool(effects.limits and not brief),
    }
    fitted = {
        label: fit(notable.get(label, []), _NOTABLE_FACTOR * most, width) + fit(items, most, width)
        for label, items in sections.items()
    }
    return {label: lines for label, lines in fitted.items() if lines}


def record_lines(account: Account, room: Room) -> list[str]:
    effects, width = account.effects, room.width - LABEL_WIDTH
    if not account.sandboxes:
        return labelled("record", ["none: no sandbox ran anything for this trace"])
    if not any(sandbox.recorded for sandbox in account.sandboxes):
        return labelled("record", ["none: the sandbox ran with --record none"])
    verdict = "complete" if account.complete else "INCOMPLETE"
    if account.complete and any(s.state in ("running", "paused") for s in account.sandboxes):
        verdict += " so far"
    if account.self_reported:
        verdict += " as reported"
    verdict += f", {count(effects.events, 'event')}"
    if effects.unresolved:
        verdict += f", of which {effects.unresolved:,} with a name that could not be established"
    gaps = [gap.reason + times(gap.count) for gap in effects.gaps]
    gaps += why_unrecorded(account.sandboxes)
    if not account.complete and not gaps:
        gaps = ["the sandbox's record has a gap outside these events"]
    folded = not_shown(effects)
    return [
        *labelled("record", [verdict]),
        *labelled("source", fit(why_unobserved(account.sandboxes), room.section_lines, width)),
        *labelled("gap", fit(gaps, room.section_lines, width)),
        *labelled("not shown", [", ".join(folded)] * bool(folded)),
    ]


def not_shown(effects: Effects) -> list[str]:
    numbers = {
        "housekeeping event": effects.housekeeping,
        "system or library read": effects.system_reads,
        "failed lookup": effects.failed_lookups,
        "ephemeral bind": effects.ephemeral_binds,
        "cache write": len(effects.caches),
    }
    return [count(number, noun) for noun, number in numbers.items() if number]


def _connection(connection: Connection) -> str:
    where = endpoint(connection.domain or connection.address, connection.port)
    protocol = connection.protocol or "socket"
    if connection.action == "accept" and protocol == "unix":
        return f"unix accepted at {where}{times(connection.count)}"
    doubt = "" if connection.confirmed else " (attempted; the outcome is not seen)"
    line = f"{protocol} {_VERBS[connection.action]} {where}{times(connection.count)}{doubt}"
    amounts = traffic(connection.bytes_sent, connection.bytes_received)
    return f"{line}, {amounts}" if amounts else line


def traffic(sent: int | None, received: int | None) -> str:
    return "" if sent is None else f"{size(sent)} sent, {size(received or 0)} received"


def _request(request: HttpRequest, width: int) -> str:
    kinds = dict.fromkeys(mark.partition(":")[0] for mark in request.secrets)
    end = f" → {request.status or 'no answer'}{times(request.count)}"
    end += f", with {', '.join(kinds)}" if kinds else ""
    return shorten(f"{request.method} {request.url}", max(40, width - len(end))) + end


def _in_lines(words: list[str], width: int) -> list[str]:
    lines: list[str] = []
    for word in words:
        if lines and len(lines[-1]) + len(word) < width - 16:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def _refusal(refusal: Refusal, width: int) -> str:
    is_path = refusal.subject.startswith("/")
    names = refusal.subject.split(" → ", 1) if refusal.by_rule else [refusal.subject]
    subject = shorten(
        " → ".join(map(short_path, names)) if is_path else refusal.subject, width - 40
    )
    why = refusal.reason or refusal.error
    why = f"by a rule: {why}" if refusal.by_rule and "rule" not in why else why
    return f"{refusal.action} {subject}".strip() + f" ({why}){times(refusal.count)}"


def fit(items: Sequence[str], most: int, width: int) -> list[str]:
    lines = [shorten(printable(item), width) for item in items[:most]]
    if len(items) > most:
        more = f", and {len(items) - most:,} more"
        lines[-1] = shorten(lines[-1], width - len(more)) + more
    return lines


def labelled(label: str, lines: Sequence[str]) -> list[str]:
    return [f"{'' if n else label:<{LABEL_WIDTH - 1}} {line}" for n, line in enumerate(lines)]
