"""Turns a call's effects into a bounded number of spans under those that caused them. No I/O."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final

from sandtrail import CallRecord, Event, SandboxRecord
from sandtrail.home.links import record_link
from sandtrail.model.account import Command, Effects
from sandtrail.model.text import command_line, count, printable, shorten
from sandtrail.summary import noise
from sandtrail.summary.effects import EffectsBuilder
from sandtrail.summary.folding import fold_paths, short_path
from sandtrail.summary.network import endpoint
from sandtrail.summary.render import Room, effect_lines

MAX_COMMANDS: Final = 20
MAX_OF_A_KIND: Final = 8  # files deleted, hosts, refusals and so on; more fold into one span
MAX_CAUSES: Final = 2000  # spans that the processes of one call may claim
_MAX_LISTED: Final = 100
_MAX_TEXT_CHARS: Final = 1000


@dataclass
class OutgoingSpan:
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    started_ns: int
    ended_ns: int
    attributes: dict[str, Any]
    error: str | None = None
    service: str = "sandtrail"


@dataclass
class _Cause:
    """The events under one span."""

    attribution: str
    builder: EffectsBuilder = field(default_factory=EffectsBuilder)
    times: dict[str, tuple[int, int]] = field(default_factory=dict)  # by subject; "" is all

    def add(self, event: Event) -> None:
        self.builder.add(event)
        subjects = ["", event.reason, event.operation, event.target]
        if event.kind == "net.sql":  # its connection has its own time
            subjects = ["", " ".join(filter(None, [event.operation, event.target]))]
        elif event.kind == "content.change":
            subjects = ["", event.detail]
        elif event.address:
            subjects += [event.address, endpoint(event.address, event.port)]
        elif event.access != "read" or event.error or noise.is_sensitive(event.path or ""):
            subjects.append(event.path)
        for subject in subjects:
            if subject is not None:
                first, last = self.times.get(subject, (event.time_ns, event.time_ns))
                self.times[subject] = (min(first, event.time_ns), max(last, event.time_ns))

    def period(self, subjects: Iterable[str]) -> tuple[int, int]:
        known = [self.times[s] for s in (s.rstrip("/") for s in subjects) if s and s in self.times]
        known = known or [self.times[""]]
        return min(first for first, _ in known), max(last for _, last in known)


def effect_spans(
    sandbox: SandboxRecord, call: CallRecord, events: Iterable[Event], dashboard: str, *, late: bool
) -> list[OutgoingSpan]:
    """`late` is for what its background processes did after the call had ended."""
    own = (call.trace_id, call.span_id)
    causes: dict[tuple[str, str], _Cause] = {}
    for event in events:
        key = (event.trace_id or call.trace_id, event.span_id or call.span_id)
        if key not in causes:
            key = key if len(causes) < MAX_CAUSES else own
            causes.setdefault(key, _Cause("launched" if key == own else event.attribution))
        causes[key].add(event)
    common = {
        "sandtrail.sandbox.name": sandbox.name,
        "sandtrail.sandbox.id": sandbox.id,
        "sandtrail.call": call.id,
        "sandtrail.url": record_link(dashboard, call.trace_id, call.id),
    }
    if sandbox.is_self_reported:
        common["sandtrail.source"] = sandbox.backend
    spans = []
    for (trace_id, span_id), cause in causes.items():
        shared = common | {
            "sandtrail.attribution": cause.attribution,
            "sandtrail.url": record_link(dashboard, trace_id, f"{call.id}.{span_id}"),
        }
        spans += _Spans(trace_id, span_id, f"{call.id} {late}", cause, shared).all()
    if not late and not (call.trace_given and sandbox.recorded):
        # Nobody else will send a span that Sandtrail made up, and an unrecorded call must show.
        span_id, parent_id = (call.id, call.span_id) if call.trace_given else (call.span_id, None)
        attributes = common | {"sandtrail.recorded": sandbox.recorded}
        period = (call.started_ns, call.ended_ns or sandbox.ended_ns or call.started_ns)
        name = f"sandbox {sandbox.name}" + ("" if sandbox.recorded else " (unrecorded)")
        spans.append(OutgoingSpan(call.trace_id, span_id, parent_id, name, *period, attributes))
    return spans


class _Spans:
    """Builds the child spans for the effects under one span."""

    def __init__(
        self, trace_id: str, parent_id: str, seed: str, cause: _Cause, common: dict[str, str]
    ) -> None:
        self._trace_id, self._parent_id, self._seed = trace_id, parent_id, seed
        self._cause, self._common = cause, common
        self._made: dict[str, int] = defaultdict(int)

    def all(self) -> list[OutgoingSpan]:
        effects = self._cause.builder.finish()
        spans = self._commands(effects)
        spans += self._files("created", effects.created)
        spans += self._files("changed", effects.changed)
        spans += self._files("deleted", effects.deleted)
        spans += self._files("renamed", [rename.old for rename in effects.renamed])
        spans += self._files("read", list(filter(noise.is_sensitive, effects.read)))
        spans += self._bounded("content change", list(self._contents(effects)))
        spans += self._bounded("connection", list(self._connections(effects)))
        spans += self._bounded("statement", list(self._statements(effects)))
        spans += self._bounded("refusal", list(self._refusals(effects)))
        for limit in effects.limits:
            spans.append(self._span(f"{limit} limit hit", [], {"sandtrail.limit": limit}, limit))
        if effects.gaps:
            reasons = [gap.reason for gap in effects.gaps[:MAX_OF_A_KIND]]
            attributes = {"sandtrail.gaps": reasons}
            spans.append(self._span("record incomplete", reasons, attributes, "gap"))
        for span in spans:
            span.attributes["sandtrail.complete"] = effects.complete
        return spans

    def _span(
        self, name: str, subjects: list[str], attributes: dict[str, Any], error: str | None = None
    ) -> OutgoingSpan:
        # The same id every time, so that a receiver can tell a retry from a new span.
        self._made[name] += 1
        seed = f"{self._seed} {self._trace_id} {self._parent_id} {name} {self._made[name]}"
        return OutgoingSpan(
            self._trace_id,
            hashlib.sha256(seed.encode()).hexdigest()[:16],
            self._parent_id,
            printable(shorten(name, 120)),
            *self._cause.period(subjects),
            {k: _short(v) for k, v in (self._common | attributes).items() if v is not None},
            error,
        )

    def _commands(self, effects: Effects) -> list[OutgoingSpan]:
        depths: list[int] = []
        for command in effects.commands:
            depths.append(0 if command.parent is None else depths[command.parent] + 1)
        # The shallowest first, so that every chosen command's parent is chosen too.
        chosen = sorted(range(len(depths)), key=depths.__getitem__)[:MAX_COMMANDS]
        spans: dict[int | None, OutgoingSpan] = {}
        for index in chosen:
            command = effects.commands[index]
            spans[index] = span = self._command(command)
            span.parent_id = spans[command.parent].span_id if depths[index] else self._parent_id
        if chosen:
            summary = "\n".join(effect_lines(effects, Room()))
            spans[chosen[0]].attributes |= {
                "output.value": summary or "no lasting effects",
                "sandtrail.commands": len(depths),
                "sandtrail.events": effects.events,
            }
        return list(spans.values())

    def _command(self, command: Command) -> OutgoingSpan:
        attributes = {
            "process.command_args": command.argv,
            "process.executable.path": command.exe,
            "process.executable.name": os.path.basename(command.exe or command.argv[0]),
            "process.vpid": command.pid,
            "process.exit.code": command.exit_code,
            "input.value": command_line(command.argv[:_MAX_LISTED]),  # what LLM tracing tools show
        }
        error = (
            command.error or command.signal or (command.exit_code and f"exit {command.exit_code}")
        )
        name = f"exec {os.path.basename(command.argv[0])}"
        span = self._span(name, [], attributes, error or None)
        span.started_ns, span.ended_ns = command.started_ns, command.ended_ns or span.ended_ns
        return span

    def _files(self, operation: str, paths: list[str]) -> list[OutgoingSpan]:
        attributes = {"sandtrail.file.operation": operation}
        if len(paths) <= MAX_OF_A_KIND:
            return [
                self._span(
                    f"{operation} {short_path(path)}",
                    [path],
                    attributes
                    | {"file.path": path, "file.name": os.path.basename(path.rstrip("/"))},
                )
                for path in paths
            ]
        folded = {
            "file.directory": os.path.commonpath(paths),
            "sandtrail.count": len(paths),
            "sandtrail.file.paths": paths,
        }
        name = f"{operation} {'; '.join(fold_paths(paths, lines=2, width=100))}"
        return [self._span(name, paths, attributes | folded)]

    def _connections(self, effects: Effects) -> Iterator[OutgoingSpan]:
        for connection in effects.connections:
            where = endpoint(connection.domain or connection.address, connection.port)
            side = "local" if connection.action == "bind" else "peer"
            attributes = {
                "network.transport": connection.protocol,
                f"network.{side}.address": connection.address,
                f"network.{side}.port": connection.port,
                "sandtrail.count": connection.count,
            }
            if connection.action in ("connect", "send"):
                attributes |= {
                    "server.address": connection.domain or connection.address,
                    "server.port": connection.port,
                    "sandtrail.bytes_sent": connection.bytes_sent,
                    "sandtrail.bytes_received": connection.bytes_received,
                }
            yield self._span(f"{connection.action} {where}", [where], attributes)

    def _contents(self, effects: Effects) -> Iterator[OutgoingSpan]:
        for change in sorted(effects.contents, key=lambda c: (c.stake != "data", bool(c.stake))):
            attributes = {
                "file.path": change.path,
                "file.name": os.path.basename(change.path),
                "sandtrail.content.operation": change.operation,
                "sandtrail.content.target": change.target,
                "sandtrail.stake": change.stake,
                "sandtrail.count": change.count,
            }
            name = f"{short_path(change.path)}: {change.detail}"
            yield self._span(name, [change.detail], attributes)

    def _statements(self, effects: Effects) -> Iterator[OutgoingSpan]:
        for alike in sorted(effects.statements, key=lambda s: (not s.is_notable, -s.count)):
            is_read, is_sent = alike.operation != "unread", alike.verdict != "blocked"
            attributes = {
                "db.system.name": alike.dialect,
                "db.namespace": alike.database,
                "db.operation.name": alike.operation if is_read else None,
                "db.collection.name": alike.table,
                "db.query.text": alike.example,
                "db.response.status_code": alike.error if is_sent else None,
                "error.type": alike.error,
                "server.address": alike.host,
                "server.port": alike.port,
                "sandtrail.stake": alike.stake,
                "sandtrail.verdict": alike.verdict,
                "sandtrail.reason": alike.reason,
                "sandtrail.count": alike.count,
            }
            name = alike.summary if is_read else f"unread {alike.dialect} connection"
            yield self._span(name, [alike.summary], attributes, alike.error)

    def _refusals(self, effects: Effects) -> Iterator[OutgoingSpan]:
        for refusal in sorted(effects.refused, key=lambda refusal: not refusal.by_rule):
            attributes = {
                "error.type": refusal.error,
                "file.path": refusal.subject if refusal.subject.startswith("/") else None,
                "sandtrail.reason": refusal.reason,
                "sandtrail.count": refusal.count,
            }
            how = "refused by a rule" if refusal.by_rule else "refused"
            name = f"{how}: {refusal.action} {refusal.subject}".strip()
            subject = refusal.subject if refusal.subject[:3] not in ("", "on ") else refusal.action
            yield self._span(name, [subject], attributes, refusal.error)

    def _bounded(self, noun: str, spans: list[OutgoingSpan]) -> list[OutgoingSpan]:
        shown, rest = spans[:MAX_OF_A_KIND], spans[MAX_OF_A_KIND:]
        if rest:
            names = {"sandtrail.count": len(rest), "sandtrail.names": [span.name for span in rest]}
            shown.append(self._span(count(len(rest), f"more {noun}"), [], names))
        return shown


def _short(value: Any) -> Any:
    if isinstance(value, list):
        return [shorten(member, _MAX_TEXT_CHARS // 4) for member in value[:_MAX_LISTED]]
    return shorten(value, _MAX_TEXT_CHARS) if isinstance(value, str) else value
