"""All about one numbered call, and where the agent had met what that call acted on."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Final

import msgspec

from sandtrail.model.account import Effects
from sandtrail.model.answers import CallDetails, Output, Source, Why
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import CUT_MARK, CallRecord, SpanRecord
from sandtrail.model.text import count
from sandtrail.record.redaction import Redactor
from sandtrail.spans.hooks import Hook
from sandtrail.spans.session import NOTICE, SERVICE
from sandtrail.summary import origins
from sandtrail.summary.accounts import summary_of
from sandtrail.summary.arguments import plain_arguments, values_of
from sandtrail.summary.effects import effects_of
from sandtrail.summary.family import why_unobserved, why_unrecorded
from sandtrail.summary.numbers import NumberedCall, command_of
from sandtrail_collector.investigation.changes import Changes
from sandtrail_collector.query.queries import CALLS_IN_SCOPE
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Services

_MAX_READ: Final = 40  # texts, besides the first that names each term
_MAX_SOURCES: Final = 5
_UNNUMBERED: Final = {
    "prompt": "the user's prompt",
    "task": "a sub-agent's task",
    "notice": "a text that the agent's program added",
    "result": "the result of a tool call elsewhere",
}


class _Shown(msgspec.Struct, frozen=True):
    """A text that the agent was shown: a command's output, a tool's result, or a prompt."""

    kind: str
    id: str
    trace_id: str
    sandbox_id: str
    time_ns: int
    hits: tuple[int, ...] = ()  # for each term, whether the text holds it
    is_lacking: bool = False  # it was cut, or not kept
    text: str = ""


class Calls:
    """Answers about the numbered calls of one scope."""

    def __init__(self, services: Services, scope: Scope) -> None:
        database = services.synced()
        self._store, self._queries, self._scope = database.store, database.queries, scope
        self._changes = Changes(services, scope)
        self._numbers = self._changes.numbers

    def find(self, text: str) -> NumberedCall:
        first, *others = self._numbers.find(text)
        if others:
            numbers = ", ".join(str(call.number) for call in (first, *others[:9]))
            raise SandtrailError(
                f"{count(len(others) + 1, 'call')} share that span; choose from {numbers}"
            )
        return first

    def details(
        self, call: NumberedCall, redactor: Redactor, *, with_binaries: bool
    ) -> CallDetails:
        effects, findings = self._effects_of(call), self._findings_of(call)
        sql = f"""SELECT * FROM calls WHERE {CALLS_IN_SCOPE} AND id IN {{own:Array(String)}}
                  ORDER BY started_ns"""
        commands = self._select(CallRecord, sql, own=[command.id for command in call.commands])
        outputs = [
            Output(name, getattr(c, name)) for c in commands for name in ("stdout", "stderr")
        ]
        sql = f"""SELECT * EXCEPT (attributes) FROM spans WHERE {self._scope.has_span}
                  AND role = 'tool' AND span_id IN {{own:Array(String)}}
                  ORDER BY source = 'gateway' DESC, length(output) DESC"""  # as the model saw it
        spans = self._select(SpanRecord, sql, own=self._span_ids(call))
        result = origins.as_shown(next((span.output for span in spans if span.output), ""))
        if result.strip() not in "".join(output.text for output in outputs):
            outputs.append(Output("result", result))
        notes = ["its output was not kept"] * any(not c.output_kept for c in commands)
        if any(command.screenshot for command in commands):
            notes.append("it has a screenshot, which the dashboard shows")
        try:
            chooser = self._changes.chooser(str(call.number))
            parts = self._changes.patch_parts(redactor, chooser, with_binaries=with_binaries)
            patch = b"".join(parts).decode(errors="replace")
        except SandtrailError as error:
            patch, notes = "", [*notes, f"there is no diff: {error}"]
        arguments = plain_arguments(call.step.input) if call.step else None
        return CallDetails(
            call=summary_of(call, effects, findings, self._scope.sandboxes),
            of=len(self._numbers.all),
            ended_ns=call.ended_ns,
            arguments=arguments or "\n".join(map(command_of, commands)),
            pages=list(dict.fromkeys(command.url for command in commands if command.url)),
            outputs=[output for output in outputs if output.text],
            effects=effects,
            findings=findings,
            patch=patch,
            notes=notes,
        )

    def why_of_finding(self, finding: Finding) -> Why:
        if not (call := self._numbers.of_finding(finding)):
            raise SandtrailError("that finding belongs to no call, so nothing led up to it")
        events = self._queries.events_by_seq(finding.sandbox_id, finding.events)
        names = [e.domain or e.address or e.path for e in events if e.kind != "process.exec"]
        names += [event.target for event in events if event.dialect]  # the table
        return self.why(call, [name for name in names if name])

    def why(self, call: NumberedCall, focus: list[str]) -> Why:
        effects = self._effects_of(call)
        asked = [values_of(call.step.input) if call.step else "", *map(command_of, call.commands)]
        terms = origins.terms_of("\n".join(asked), effects, focus[:10])
        earlier = self._shown_before(call, list(terms))
        hits = {
            s: [term for term, hit in zip(terms, s.hits, strict=True) if hit]
            for s in earlier
            if any(s.hits)
        }
        terms = origins.by_rarity(terms, Counter(term for found in hits.values() for term in found))
        firsts = {term: shown for shown in reversed(hits) for term in hits[shown]}
        best = sorted(hits, key=lambda shown: -sum(terms[term] for term in hits[shown]))
        chosen = {*best[:_MAX_READ], *firsts.values()}
        sources = sorted(self._sources(chosen, terms, effects), key=lambda found: -found[0])
        strong = [source for score, source in sources if 5 * score >= sources[0][0]][:_MAX_SOURCES]
        for source in strong:
            if source.number:
                source.origins = self._origins_of(self._numbers.all[source.number - 1])
        return Why(
            ref=self._scope.lasting_ref,
            call=summary_of(call, effects, self._findings_of(call), self._scope.sandboxes),
            acted_on=sorted(terms, key=lambda term: -terms[term]),
            sources=strong,
            left_out=len(sources) - len(strong) + len(hits) - len(chosen),
            doubts=self._doubts(earlier),
        )

    def _shown_before(self, call: NumberedCall, terms: list[str]) -> list[_Shown]:
        hits = """arrayMap(at -> at > 0,
            multiSearchAllPositionsCaseInsensitiveUTF8(text, {terms:Array(String)}))"""
        sql = f"""SELECT kind, id, trace_id, sandbox_id, time_ns, is_lacking,
                      {hits if terms else "[]"} AS hits
                  FROM ({self._texts()}) WHERE time_ns <= {call.started_ns} ORDER BY time_ns"""
        return [s for s in self._select(_Shown, sql, terms=terms) if self._call_of(s) is not call]

    def _texts(self) -> str:
        """SQL for all that the agent was shown, by the time at which it had it. A browser's action
        ends only when its page is quiet, and the agent may have gone on before that."""
        common = "trace_id, sandbox_id"
        return f"""
            SELECT 'output' AS kind, id, {common},
                if(url = '', assumeNotNull(ended_ns), started_ns) AS time_ns,
                concat(stdout, '\\n', stderr) AS text,
                toBool(NOT output_kept OR position(text, '{CUT_MARK}')) AS is_lacking
            FROM calls WHERE {CALLS_IN_SCOPE} AND ended_ns IS NOT NULL
            UNION ALL SELECT 'result', span_id, {common}, assumeNotNull(ended_ns),
                concat(ifNull(output, ''), ifNull(concat('\\n', error), '')) AS text,
                toBool(position(text, '{CUT_MARK}'))
            FROM spans WHERE {self._scope.has_span} AND role = 'tool' AND ended_ns IS NOT NULL
            UNION ALL SELECT * FROM (
                SELECT multiIf(role = 'other', 'notice', subagent IS NULL, 'prompt', 'task'),
                    span_id, {common}, started_ns, assumeNotNull(input) AS text,
                    toBool(position(text, '{CUT_MARK}'))
                FROM spans WHERE {self._scope.has_span} AND input IS NOT NULL
                    AND (role IN ('agent', 'model') OR (service, name) = ('{SERVICE}', '{NOTICE}'))
                ORDER BY started_ns LIMIT 1 BY cityHash64(text))"""

    def _sources(
        self, chosen: set[_Shown], terms: dict[str, float], effects: Effects
    ) -> Iterator[tuple[float, Source]]:
        """In order of time, and one for each call, whose output and result often say the same."""
        sql = f"SELECT * FROM ({self._texts()}) WHERE id IN {{own:Array(String)}} ORDER BY time_ns"
        wanted = {(shown.kind, shown.id) for shown in chosen}
        verbs, met, best = (
            origins.verbs_of(effects),
            set[str](),
            dict[object, tuple[float, Source]](),
        )
        for shown in self._select(_Shown, sql, own=[shown.id for shown in chosen]):
            if (shown.kind, shown.id) not in wanted:
                continue
            if not (passage := origins.best_passage(origins.as_shown(shown.text), terms, verbs)):
                continue
            call = self._call_of(shown)
            known = best.get(key := call or shown.id)
            new = [n for n in passage.names if n not in met or (known and n in known[1].first_met)]
            met.update(new)
            score = passage.score * (
                1 + sum(terms[n] for n in new) / sum(terms[n] for n in passage.names) / 2
            )
            about = call.about(self._scope.sandboxes) if call else _UNNUMBERED[shown.kind]
            source = Source(
                number=call.number if call else None, time_ns=shown.time_ns, names=passage.names,
                about=about,
                first_met=new, excerpt=passage.excerpt,
            )  # fmt: skip
            if not known or score > known[0]:
                best[key] = score, source
        yield from best.values()

    def _origins_of(self, call: NumberedCall) -> list[str]:
        """The URLs and files that a call read. If its arguments name some files, only those."""
        effects, asked = self._effects_of(call), call.about(self._scope.sandboxes)
        named = [path for path in effects.read if path.rpartition("/")[2] in asked]
        urls = [command.url for command in call.commands if command.url]
        urls = urls or [request.url for request in effects.requests]
        urls = urls or [c.domain for c in effects.connections if c.domain]
        stated = Hook.of_arguments(call.step.input if call.step else None).sources
        return list(dict.fromkeys([*urls, *named] or stated or effects.read))

    def _doubts(self, earlier: list[_Shown]) -> list[str]:
        lacking = {call.number for s in earlier if s.is_lacking and (call := self._call_of(s))}
        numbers = ", ".join(map(str, sorted(lacking)[:20])) + ", …" * (len(lacking) > 20)
        doubts = [
            f"the output of {count(len(lacking), 'call')} was cut or not kept: {numbers}"
        ] * bool(lacking)
        if not any(shown.kind == "prompt" for shown in earlier):
            doubts.append("no prompt is on record")
        doubts += why_unobserved(self._scope.sandboxes)
        return doubts + why_unrecorded(self._scope.sandboxes) * bool(self._scope.sandboxes)

    def _call_of(self, shown: _Shown) -> NumberedCall | None:
        if shown.kind == "output":
            return self._numbers.of(shown.id, None, None)
        key = (shown.trace_id, shown.id)
        return self._numbers.of_span(key, shown.sandbox_id) if shown.kind == "result" else None

    def _effects_of(self, call: NumberedCall) -> Effects:
        condition = """call IN {calls:Array(String)} OR span_id IN {spans:Array(String)}
                       OR (kind = 'gap' AND call IS NULL)"""
        ids = [command.id for command in call.commands]
        events = self._queries.events_where(
            self._scope, condition, calls=ids, spans=self._span_ids(call)
        )

        def is_its_own(event: Event) -> bool:
            return self._numbers.of_event(event) is call or (event.kind == "gap" and not event.call)

        effects = effects_of(filter(is_its_own, events))
        effects.complete &= all(sandbox.recorded for sandbox in self._scope.sandboxes)
        return effects

    def _span_ids(self, call: NumberedCall) -> list[str]:
        spans = self._changes.spans if call.step else []
        return [
            s.span_id
            for s in spans
            if self._numbers.of_span((s.trace_id, s.span_id), s.sandbox_id) is call
        ]

    def _findings_of(self, call: NumberedCall) -> list[Finding]:
        return [
            f for f in self._queries.findings(self._scope) if self._numbers.of_finding(f) is call
        ]

    def _select(self, row_type: Any, sql: str, **parameters: Any) -> list[Any]:
        return self._store.select(row_type, sql, self._scope.parameters | parameters)
