"""The questions that the API asks of the database."""

import contextlib
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.account import Account, Gap
from sandtrail.model.errors import NotFoundError
from sandtrail.model.events import EFFECT_KINDS, WORKSPACE, Event, rfc3339
from sandtrail.model.findings import Finding, most_severe_first
from sandtrail.model.records import WHOLE_OUTPUT_HINT, CallRecord, SandboxRecord, SpanRecord
from sandtrail.record.journal import mark_of_arrival
from sandtrail.summary.accounts import build_account
from sandtrail.summary.noise import ONLY_COUNTED
from sandtrail.summary.render import ending
from sandtrail_collector.query.event_filter import EventFilter, glob_to_regex
from sandtrail_collector.query.scope import CUT_OFF, Scope
from sandtrail_collector.store.clickhouse import Store

_END_CHARS: Final = 4096
_PAGE_EVENTS: Final = 50_000
_CUT_OFF_SECONDS: Final = 15
_TRACE_ID: Final = re.compile(r"[0-9a-f]{32}")
EVENT_COLUMNS: Final = "* EXCEPT (time), toUnixTimestamp64Nano(time) AS time_ns"
# A gap that belongs to no process may hide events of any trace.
IN_TRACE: Final = "trace_id = {trace:String} OR (kind = 'gap' AND trace_id IS NULL)"
CALLS_IN_SCOPE: Final = "sandbox_id IN {ids:Array(String)} AND {trace:String} IN ('', trace_id)"
WORDS: Final = "splitByWhitespace({text:String})"
_PLAIN_READ: Final = "ifNull(access, '') = 'read' AND routine IS NULL AND empty(flags)"
_READ: Final = "(ifNull(path, ''), ifNull(error, ''), toUInt8(ifNull(lent, false)))"
_IS_FOLDED: Final = f"({_PLAIN_READ} AND {_READ} IN {{folded:Array(Tuple(String, String, UInt8))}})"
# Earlier releases stored findings without their origin, and a hub's had the host as `sandbox`.
# The sandbox's row comes first, because a hub checks that against the host that sent it.
PLACED_FINDINGS: Final = """
    SELECT findings.* REPLACE (
        coalesce(its_host, host, if(sandbox_id = '', nullIf(sandbox, ''), NULL)) AS host,
        coalesce(its_user, user) AS user, coalesce(its_repository, repository) AS repository,
        coalesce(its_agent, agent) AS agent)
    FROM findings LEFT JOIN (
        SELECT id AS its_id, nullIf(toString(host), '') AS its_host,
            nullIf(toString(user), '') AS its_user, repository AS its_repository,
            agent AS its_agent
        FROM sandboxes
    ) AS origins ON its_id = sandbox_id"""
# An equal `anchor` finds the candidates, so that no finding is compared with every exception.
_COVERED: Final = f"""
    SELECT id AS covered, argMin(terms, (since_ns, terms.1)) AS cover FROM (
        SELECT id, rule, repository, path, host, time_ns,
            arrayJoin([toString(rule), ifNull(repository, ''), ifNull(host, ''), '']) AS anchor
        FROM ({PLACED_FINDINGS}) WHERE response IS NULL
    ) AS raised JOIN (
        SELECT coalesce(rule, repository, host, '') AS wanted, (id, reason, owner) AS terms,
            rule AS of_rule, repository AS of_repository, path AS of_path, host AS of_host,
            created_ns AS since_ns, least(expires_ns, ifNull(revoked_ns, expires_ns)) AS until_ns
        FROM exceptions
    ) AS granted ON anchor = wanted
    WHERE time_ns >= since_ns AND time_ns < until_ns AND (of_rule IS NULL OR of_rule = rule)
        AND (of_repository IS NULL OR of_repository = repository)
        AND (of_host IS NULL OR of_host = host)
        AND (of_path IS NULL OR startsWith(path || '/', of_path || '/'))
    GROUP BY id"""
_DECIDED: Final = f"""
    SELECT placed.*, last FROM ({PLACED_FINDINGS}) AS placed LEFT JOIN (
        SELECT finding, argMax((toString(status), reason, user), time_ns) AS last
        FROM triage GROUP BY finding
    ) AS latest ON finding = id"""
# A person's decision comes before an exception.
TRIAGED_FINDINGS: Final = f"""
    SELECT decided.* EXCEPT (last), nullIf(cover.1, '') AS exception,
        multiIf(last.1 != '', last.1, cover.1 != '', 'suppressed', 'open') AS status,
        if(last.1 != '', last.2, nullIf(cover.2, '')) AS status_reason,
        nullIf(if(last.1 != '', last.3, cover.3), '') AS status_by
    FROM ({_DECIDED}) AS decided LEFT JOIN ({_COVERED}) AS covers ON covered = id"""


def _ends_of(column: str) -> str:
    """SQL that replaces a long text by its two ends, so that a list of calls stays small."""
    return f"""if(length({column}) <= 8 * {_END_CHARS}, {column}, concat(
        leftUTF8({column}, {_END_CHARS}), '\\n[… ', toString(length({column})),
        ' bytes in all; {WHOLE_OUTPUT_HINT} …]\\n', rightUTF8({column}, {_END_CHARS})
    )) AS {column}"""


_BRIEF_CALLS: Final = f"* REPLACE ({_ends_of('stdout')}, {_ends_of('stderr')})"
_BRIEF_SPANS: Final = f"* EXCEPT (attributes) REPLACE ({_ends_of('output')})"


def has_text(expression: str) -> str:
    """SQL for whether it contains the parameter `text`, in any case. All contain an empty one."""
    return f"positionCaseInsensitiveUTF8({expression}, {{text:String}}) > 0"


def findings_in(scope: Scope) -> str:
    """SQL for whether a finding is of that scope, with the scope's parameters."""
    own = "sandbox_id IN {ids:Array(String)}"
    return f"trace_id = {{trace:String}} OR (trace_id IS NULL AND {own})" if scope.trace_id else own


def has_words(expression: str) -> str:
    """SQL for whether it contains each word of the parameter `text`, in any case and order."""
    return f"arrayAll(word -> positionCaseInsensitiveUTF8({expression}, word) > 0, {WORDS})"


def argv_ends(column: str, words: int, chars: int) -> str:
    """SQL that leaves out the middle of a long command, and of each long word in it."""
    fewer = f"""if(length({column}) <= {words}, {column}, arrayConcat(
        arraySlice({column}, 1, {words // 2}), ['…'], arraySlice({column}, -{words // 2})))"""
    return f"""arrayMap(word -> if(lengthUTF8(word) <= {chars}, word,
        leftUTF8(word, {chars // 2}) || '…' || rightUTF8(word, {chars // 2})), {fewer})"""


class _LastCall(CallRecord, kw_only=True):
    calls: int


class _Folded(Event):
    number: int = 0


class Queries:
    """Resolves a REF to a scope, and reads its sandboxes, calls, spans, events and findings."""

    def __init__(self, store: Store, home: Home) -> None:
        self._store, self._home = store, home

    def sandboxes(self, limit: int) -> list[SandboxRecord]:
        sql = "SELECT * FROM sandboxes ORDER BY started_ns DESC LIMIT {limit:UInt32}"
        return self._mark_cut_off(self._store.select(SandboxRecord, sql, {"limit": limit}))

    def cut_off(self) -> list[SandboxRecord]:
        sql = "SELECT * FROM sandboxes WHERE ended_ns IS NULL AND gaps = 0 AND recorded"
        return [s for s in self._mark_cut_off(self._store.select(SandboxRecord, sql)) if s.gaps]

    def _mark_cut_off(self, sandboxes: list[SandboxRecord]) -> list[SandboxRecord]:
        """At a hub, give a gap to each sandbox that was running when its host fell silent."""
        for sandbox in (sandbox for sandbox in sandboxes if not sandbox.ended_ns):
            with contextlib.suppress(FileNotFoundError):
                heard_ns = mark_of_arrival(self._home.journal_of(sandbox.id)).stat().st_mtime_ns
                if time.time_ns() - heard_ns > _CUT_OFF_SECONDS * 10**9:
                    sandbox.gaps += 1
                    sandbox.notes.append(f"{CUT_OFF} {rfc3339(heard_ns)[:19]}Z")
        return sandboxes

    def first_calls(self, sandbox_ids: list[str]) -> list[CallRecord]:
        sql = f"""SELECT {_BRIEF_CALLS} FROM calls WHERE sandbox_id IN {{ids:Array(String)}}
                  ORDER BY started_ns LIMIT 1 BY sandbox_id"""
        return self._store.select(CallRecord, sql, {"ids": sandbox_ids})

    def endings(self, sandboxes: list[SandboxRecord]) -> dict[str, str]:
        """How each ended, by its id."""
        sql = """SELECT * EXCEPT (stdout, stderr), count() OVER (PARTITION BY sandbox_id) AS calls
                 FROM calls WHERE sandbox_id IN {ids:Array(String)}
                 ORDER BY started_ns DESC LIMIT 1 BY sandbox_id"""
        rows = self._store.select(_LastCall, sql, {"ids": [sandbox.id for sandbox in sandboxes]})
        last = {row.sandbox_id: (row, row.calls) for row in rows}
        return {
            sandbox.id: ending(sandbox, *last.get(sandbox.id, (None, 0))) for sandbox in sandboxes
        }

    def alone(self, sandbox_id: str) -> Scope:
        """The scope of a sandbox without its children."""
        return Scope(sandbox_id, self.resolve(sandbox_id).sandboxes[:1])

    def _with_descendants(self, generation: list[SandboxRecord]) -> list[SandboxRecord]:
        """Parent and child must name each other, so that no host can join another's family."""
        sql = """SELECT * FROM sandboxes WHERE id IN {children:Array(String)}
                 AND parent IN {parents:Array(String)} ORDER BY started_ns"""
        family = {sandbox.id: sandbox for sandbox in generation}
        while children := [id for s in generation for id in s.children if id not in family]:
            wanted = {"children": children, "parents": [sandbox.id for sandbox in generation]}
            generation = self._store.select(SandboxRecord, sql, wanted)
            family |= {sandbox.id: sandbox for sandbox in generation}
        return list(family.values())

    def resolve(self, ref: str) -> Scope:
        """A trace comes first, or a sandbox that is named like it would hide it."""
        scope = self._trace(ref) or self._sandbox(ref)
        self._mark_cut_off(scope.sandboxes)
        return scope

    def scope_of(self, finding: Finding) -> Scope:
        """Its trace if an agent's spans are there, or else its sandbox with all its commands."""
        trace = self._trace(finding.trace_id or "")
        is_an_agents = trace and (not finding.sandbox_id or self._has_spans(trace))
        return trace if trace and is_an_agents else self.resolve(finding.sandbox_id)

    def _sandbox(self, ref: str) -> Scope:
        sql = """SELECT * FROM sandboxes WHERE id = {ref:String} OR name = {ref:String}
                 ORDER BY id = {ref:String} DESC, started_ns DESC LIMIT 1"""
        if found := self._store.select(SandboxRecord, sql, {"ref": ref}):
            return Scope(ref, self._with_descendants(found))
        raise NotFoundError(f"no sandbox or trace is called {ref!r}; `sandtrail ls` lists them")

    def _trace(self, ref: str) -> Scope | None:
        if not _TRACE_ID.fullmatch(trace_id := ref.lower()):
            return None
        sql = """SELECT * FROM sandboxes WHERE id IN (
                     SELECT sandbox_id FROM calls WHERE trace_id = {trace:String} UNION ALL
                     SELECT DISTINCT sandbox_id FROM events WHERE trace_id = {trace:String}
                 ) ORDER BY started_ns"""
        scope = Scope(ref, self._store.select(SandboxRecord, sql, {"trace": trace_id}), trace_id)
        if scope.sandboxes or self._has_spans(scope):
            return scope
        # A trace that began inside a sandbox, and that no command of it claimed.
        sql = """SELECT * FROM sandboxes WHERE id IN (
                     SELECT sandbox_id FROM spans WHERE trace_id = {trace:String})"""
        scope.sandboxes = self._store.select(SandboxRecord, sql, {"trace": trace_id})
        return scope if scope.sandboxes else None

    def _has_spans(self, scope: Scope) -> bool:
        sql = f"SELECT 1 AS found FROM spans WHERE {scope.has_span} LIMIT 1"
        return bool(self._store.select(dict[str, int], sql, scope.parameters))

    def calls(self, scope: Scope, *, whole: bool = False) -> list[CallRecord]:
        columns = "*" if whole else _BRIEF_CALLS
        sql = f"SELECT {columns} FROM calls WHERE {CALLS_IN_SCOPE} ORDER BY started_ns"
        return self._store.select(CallRecord, sql, scope.parameters)

    def events(self, scope: Scope, wanted: EventFilter) -> Iterator[Event]:
        conditions, parameters = ["1"], dict[str, Any]()
        if wanted.kinds:
            conditions.append("kind IN {kinds:Array(String)}")
            parameters["kinds"] = wanted.kinds
        if wanted.path_glob:
            conditions.append("arrayExists(x -> match(x, {glob:String}), [path, via, target])")
            parameters["glob"] = glob_to_regex(_in_the_sandbox(wanted.path_glob, scope))
        return self._events(scope, " AND ".join(conditions), parameters, wanted.after or {})

    def spans(self, scope: Scope, *, whole: bool = False) -> list[SpanRecord]:
        columns = "* EXCEPT (attributes)" if whole else _BRIEF_SPANS
        sql = f"SELECT {columns} FROM spans WHERE {scope.has_span} ORDER BY started_ns"
        return self._store.select(SpanRecord, sql, scope.parameters)

    def account(self, scope: Scope, *, whole: bool = False) -> Account:
        """Unless it is `whole`, it has only the two ends of a command's long output."""
        calls, spans = self.calls(scope, whole=whole), self.spans(scope)
        findings = self.findings(scope)
        folded = self._commonest_noise(scope)
        events = self.events_where(scope, f"NOT {_IS_FOLDED}", folded=folded)
        account = build_account(
            scope.ref, scope.trace_id, scope.sandboxes, calls, spans, events, findings,
            self._counted(scope, folded),
        )  # fmt: skip
        for doubt in scope.doubts:
            account.complete = account.effects.complete = False
            account.effects.gaps.append(Gap(reason=doubt, kinds=list(EFFECT_KINDS), count=1))
        return account

    def findings(self, scope: Scope | None, finding_id: str = "") -> list[Finding]:
        condition = findings_in(scope) if scope else "{id:String} IN ('', id)"
        sql, parameters = f"{TRIAGED_FINDINGS} WHERE {condition}", {"id": finding_id}
        found = self._store.select(Finding, sql, scope.parameters if scope else parameters)
        return most_severe_first(found)

    def finding(self, finding_id: str) -> Finding:
        if found := finding_id and self.findings(None, finding_id):
            return found[0]
        raise NotFoundError(f"no finding has the id {finding_id!r}; `sandtrail findings` has them")

    def events_of_call(
        self, sandbox: SandboxRecord, call_id: str, after: int, until: int
    ) -> Iterator[Event]:
        scope = Scope(sandbox.id, [msgspec.structs.replace(sandbox, events=until)])
        condition = "call = {call:String} OR (kind = 'gap' AND call IS NULL)"
        return self._events(scope, condition, {"call": call_id}, {sandbox.id: after})

    def events_by_seq(self, sandbox_id: str, numbers: Iterable[int]) -> list[Event]:
        sql = f"""SELECT {EVENT_COLUMNS} FROM events WHERE sandbox_id = {{id:String}}
                  AND seq IN {{numbers:Array(UInt64)}} ORDER BY seq"""
        return self._store.select(Event, sql, {"id": sandbox_id, "numbers": list(numbers)})

    def calls_with_late_events(self, sandbox: SandboxRecord) -> set[str]:
        sql = """SELECT DISTINCT id FROM events JOIN (
                     SELECT id, last_seq FROM calls
                     WHERE sandbox_id = {id:String} AND ended_ns IS NOT NULL
                 ) AS ended ON call = id WHERE sandbox_id = {id:String} AND seq > last_seq"""
        return {row["id"] for row in self._store.select(dict[str, str], sql, {"id": sandbox.id})}

    def _commonest_noise(self, scope: Scope) -> list[tuple[str, str, int]]:
        """Each command reads the same libraries again. The database can count those by itself."""
        sql = f"""SELECT {_READ}.1 AS name, {_READ}.2 AS failure, {_READ}.3 AS is_lent FROM events
                  WHERE sandbox_id IN {{ids:Array(String)}} AND {_PLAIN_READ} AND length(name) < 200
                  GROUP BY name, failure, is_lent HAVING count() > 4
                  ORDER BY count() DESC LIMIT 500"""
        reads = [
            tuple(row.values()) for row in self._store.select(dict[str, Any], sql, scope.parameters)
        ]
        return [
            (path, error, lent)
            for path, error, lent in reads
            if ONLY_COUNTED.holds(
                Event("file.open", 0, path=path, error=error, lent=lent, access="read")
            )
        ]

    def _counted(
        self, scope: Scope, folded: list[tuple[str, str, int]]
    ) -> Iterator[tuple[Event, int]]:
        """Those reads: for each cause, one that worked and one that failed stand for all."""
        cause = "sandbox_id, call, trace_id, span_id, attribution"
        sql = f"""SELECT {cause}, 'file.open' AS kind, any(error) AS error, count() AS number,
                      toUnixTimestamp64Nano(min(time)) AS time_ns
                  FROM (SELECT {cause}, error, time FROM events
                      WHERE sandbox_id = {{id:String}} AND seq <= {{until:UInt64}}
                      AND ({{trace:String}} = '' OR trace_id = {{trace:String}})
                      AND {_IS_FOLDED}) AS counted
                  GROUP BY {cause}, counted.error IS NULL"""
        for sandbox in scope.sandboxes if folded else ():
            wanted = scope.parameters | {
                "id": sandbox.id,
                "until": sandbox.events,
                "folded": folded,
            }
            yield from ((row, row.number) for row in self._store.select(_Folded, sql, wanted))

    def events_where(self, scope: Scope, condition: str, **parameters: Any) -> Iterator[Event]:
        return self._events(scope, condition, parameters, {})

    def _events(
        self, scope: Scope, condition: str, parameters: dict[str, Any], after: dict[str, int]
    ) -> Iterator[Event]:
        """Read in pages, and only the events that were there when the scope was resolved."""
        if scope.trace_id:
            condition = f"({condition}) AND ({IN_TRACE})"
            parameters = parameters | {"trace": scope.trace_id}
        sql = f"""SELECT {EVENT_COLUMNS} FROM events WHERE sandbox_id = {{id:String}}
                  AND seq > {{after:UInt64}} AND seq <= {{until:UInt64}} AND ({condition})
                  ORDER BY seq"""
        for sandbox in scope.sandboxes:
            for start in range(after.get(sandbox.id, 0), sandbox.events, _PAGE_EVENTS):
                until = min(start + _PAGE_EVENTS, sandbox.events)
                page = {"id": sandbox.id, "after": start, "until": until}
                for event in self._store.select(Event, sql, parameters | page):
                    if event.kind != "process.exec":
                        event.argv = None
                    yield event


def _in_the_sandbox(glob: str, scope: Scope) -> str:
    names = (name for s in scope.sandboxes for name in (s.workspace, s.host_path or ""))
    for prefix in (".", *names):
        if prefix not in ("", "/") and glob.startswith(f"{prefix}/"):
            return WORKSPACE + glob.removeprefix(prefix)
    return glob
