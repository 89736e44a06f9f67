"""Routes that read records."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal

import msgspec
from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from sandtrail import Account, Event, NotFoundError, SandtrailError, SpanRecord, Verdict
from sandtrail.home.links import dashboard_url, record_link
from sandtrail.model import api
from sandtrail.model.answers import Blame, CallDetails, Why
from sandtrail_collector.api.access import OPERATORS, READERS, USERS, Caller, refuse_unless
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import BYTES, JSON_LINES, Routes
from sandtrail_collector.investigation import blaming, downloads, touching
from sandtrail_collector.investigation.calls import Calls
from sandtrail_collector.investigation.screenshots import screenshot_of
from sandtrail_collector.query.event_filter import EventFilter, expand_kinds
from sandtrail_collector.query.search import search
from sandtrail_collector.query.user_sql import run_user_sql
from sandtrail_collector.store.visibility import restricted_user


def add_reading_routes(routes: Routes, daemon: Daemon) -> None:
    services, investigation = daemon.services, daemon.investigation

    def brief(text: str) -> str:
        return investigation.redactor.head(text, 2000)

    @routes.get("/api/v1/sandboxes", USERS + READERS)
    def sandboxes(limit: Annotated[int, Query(ge=1, le=1_000_000)] = 1000) -> api.Listing:
        """The newest sandboxes first, each with its first call."""
        database = services.synced()
        found = database.queries.sandboxes(limit)
        calls = database.queries.first_calls([sandbox.id for sandbox in found])
        unreadable = {} if restricted_user() else database.ingester.unreadable
        (counted,) = database.store.select(dict[str, int], "SELECT count() AS n FROM sandboxes")
        return api.Listing(found, calls, unreadable, database.queries.endings(found), counted["n"])

    @routes.get("/api/v1/account", USERS + READERS)
    def account(ref: str, caller: Caller) -> Account:
        investigation.reviewed(ref)
        queries, scope = services.resolve(ref)
        daemon.reads.note_unless_the_owner(caller, "output", scope.lasting_ref)
        found = queries.account(scope)
        found.url = record_link(dashboard_url(services.home, daemon.config), scope.lasting_ref)
        return found

    @routes.get("/api/v1/spans", USERS + READERS)
    def spans(ref: str, caller: Caller) -> list[SpanRecord]:
        queries, scope = services.resolve(ref)
        daemon.reads.note_unless_the_owner(caller, "output", scope.lasting_ref)
        return queries.spans(scope, whole=True)

    @routes.get("/api/v1/touched", USERS + READERS)
    def touched(ref: str, subject: str) -> Verdict:
        return touching.touched(services, services.resolve(ref)[1], subject)

    @routes.get("/api/v1/calls", USERS + READERS)
    def call(ref: str, call: str, caller: Caller) -> CallDetails:
        """One call, by its number or the start of its id: its arguments, output and effects."""
        investigation.reviewed(ref)
        calls = Calls(services, scope := services.resolve(ref)[1])
        found = calls.find(call)
        for what in ("output", "diff"):
            daemon.reads.note(caller, what, scope.lasting_ref, f"call {found.number}")
        return calls.details(found, investigation.redactor, with_binaries=_gets_binaries(caller))

    @routes.get("/api/v1/screenshot", USERS + OPERATORS)
    def screenshot(ref: str, call: str, caller: Caller) -> Annotated[Response, "image/jpeg"]:
        """The page at the end of a browser's action. It is not redacted, so no viewer gets it."""
        found = Calls(services, scope := services.resolve(ref)[1]).find(call)
        image = screenshot_of(services.home, found.commands, call)
        daemon.reads.note(caller, "screenshot", scope.lasting_ref, f"call {found.number}")
        return Response(image, 200, {"X-Content-Type-Options": "nosniff"}, "image/jpeg")

    @routes.get("/api/v1/blame", USERS + READERS)
    def blame(ref: str, path: str, caller: Caller) -> Blame:
        """A file's lines, each with the call that wrote it, and its history."""
        scope = services.resolve(ref)[1]
        found = blaming.blame(services, scope, path, investigation.redactor)
        daemon.reads.note(caller, "diff", scope.lasting_ref, f"blame {brief(path)}")
        return found

    @routes.get("/api/v1/why", USERS + READERS)
    def why(ref: str, caller: Caller, call: str | None = None) -> Why:
        """Where the agent had met what a call acted on. Without `call`, `ref` is a finding's id."""
        queries = investigation.reviewed(None if call is None else ref)
        if call is not None:
            calls = Calls(services, queries.resolve(ref))
            answer = calls.why(calls.find(call), [])
        elif ref and (found := queries.findings(None, ref)):
            answer = Calls(services, queries.scope_of(found[0])).why_of_finding(found[0])
        else:
            raise NotFoundError(
                f"no finding has the id {ref!r}; with a sandbox or trace, give --call"
            )
        daemon.reads.note_unless_the_owner(caller, "output", answer.ref)
        return answer

    @routes.get("/api/v1/events", USERS + READERS)
    def events(
        ref: str,
        kind: Annotated[list[str] | None, Query()] = None,
        path: str | None = None,
        after: Annotated[list[str] | None, Query(description="SANDBOX_ID:SEQ")] = None,
    ) -> Annotated[Response, JSON_LINES]:
        """One event a line. The last line is no event: it says how far the answer goes."""
        wanted = EventFilter(expand_kinds(kind or []), path, _positions(after or []))
        queries, scope = services.resolve(ref)
        end = api.EventsEnd(scope.sandboxes, scope.trace_id)
        return StreamingResponse(_lines(queries.events(scope, wanted), end), media_type=JSON_LINES)

    @routes.get("/api/v1/diff", USERS + READERS)
    def diff(
        ref: str, caller: Caller, call: str | None = None
    ) -> Annotated[Response, "text/x-patch"]:
        """A viewer gets only words and sizes for a binary file."""
        ref = services.resolve(ref)[1].lasting_ref
        patch = investigation.patch(ref, call, with_binaries=_gets_binaries(caller))
        daemon.reads.note(caller, "diff", ref, f"call {brief(call)}" if call else "")
        return Response(patch, media_type="text/x-patch")

    @routes.get("/api/v1/export", USERS + READERS)
    def export(
        ref: str, format: Literal["bundle", "html"], caller: Caller
    ) -> Annotated[Response, BYTES]:
        investigation.reviewed(ref)
        queries, scope = services.resolve(ref)
        if format == "html":
            chunks, size = downloads.report_of(queries, scope)
        else:
            chunks, size = downloads.bundle_of(services.home, queries, scope)
        daemon.audit(caller, "export", scope.lasting_ref, format)
        headers = {"Content-Length": str(size)}  # so that one cut short cannot pass for whole
        return StreamingResponse(chunks, 200, headers, BYTES)

    @routes.post("/api/v1/search", USERS + READERS)
    def find(caller: Caller, asked: api.Search) -> api.SearchAnswer:
        """A search for a secret can confirm a guess at it, so that is for operators."""
        if asked.is_secret:
            refuse_unless(caller, OPERATORS)
            daemon.audit(caller, "fingerprint", investigation.fingerprint(asked.text))
        database = services.synced()
        answer = search(database.store, asked, investigation.fingerprint)
        for sandbox in database.queries.cut_off():
            answer.unsure.append(sandbox)
            answer.doubts[sandbox.id] = "its host has fallen silent"
        return answer

    @routes.post("/api/v1/sql", READERS)
    def sql(caller: Caller, asked: api.Sql) -> Annotated[Response, JSON_LINES]:
        """JSON arrays, one a line: the columns' names, then the rows."""
        daemon.reads.note_unless_the_owner(caller, "sql", "", brief(asked.query))
        return Response(run_user_sql(services.synced().store, asked.query), media_type=JSON_LINES)


def _gets_binaries(caller: api.Identity) -> bool:
    """A binary diff is the whole file, such as a database, and cannot be redacted."""
    return caller.role in USERS + OPERATORS


def _positions(after: list[str]) -> dict[str, int]:
    pairs = [text.partition(":") for text in after]
    if not all(seq.isdecimal() and len(seq) < 19 for _, _, seq in pairs):
        raise SandtrailError("`after` takes SANDBOX_ID:SEQ")
    return {sandbox_id: int(seq) for sandbox_id, _, seq in pairs}


def _lines(events: Iterable[Event], end: api.EventsEnd) -> Iterator[bytes]:
    encoder, events = msgspec.json.Encoder(), iter(events)
    while batch := list(itertools.islice(events, 5000)):
        yield encoder.encode_lines(batch)
    yield encoder.encode_lines([end])
