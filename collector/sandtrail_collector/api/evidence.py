"""Routes that read journals and saved contents, for clients that cannot reach the home."""

from typing import Annotated, Literal

import msgspec
from fastapi import Query, Response

from sandtrail import Account, NotFoundError
from sandtrail.evidence.verification import check_record
from sandtrail.model.api import Check
from sandtrail.model.changes import Originals
from sandtrail.protocol.control import CallResult
from sandtrail.sdk.call_account import account_of_call
from sandtrail_collector.api.access import ADMINISTRATORS, READERS, USERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import BYTES, Routes
from sandtrail_collector.investigation.changes import Changes
from sandtrail_collector.query.event_filter import EventFilter


def add_evidence_routes(routes: Routes, daemon: Daemon) -> None:
    services, home = daemon.services, daemon.services.home

    @routes.get("/api/v1/verify", USERS + READERS)
    def verify(ref: str, key: str | None = None) -> list[Check]:
        """`key` is a public key in hex. By default it is this daemon's, or that of the host."""
        queries, scope = services.resolve(ref)
        results = check_record(
            home, scope.sandboxes, key, lambda id: queries.account(queries.alone(id), whole=True),
            lambda id: queries.events(queries.alone(id), EventFilter([])),
        )  # fmt: skip
        return [Check(*result) for result in results]

    @routes.post("/api/v1/call", USERS + READERS)
    def call(result: CallResult) -> Account:
        """The account of a call that has just ended, by what its recorder answered."""
        scope = services.resolve(result.sandbox.id)[1]
        if scope.lasting_ref != result.sandbox.id or scope.trace_id or result.journal_offset < 0:
            raise NotFoundError("no sandbox has that id")
        result.sandbox.children = scope.sandboxes[0].children
        result.sandbox.tool_rules = scope.sandboxes[0].tool_rules  # the caller's are not run here
        try:
            return account_of_call(home, result)
        except (OSError, OverflowError, ValueError) as error:
            raise NotFoundError("its journal has no such call") from error

    @routes.get("/api/v1/originals", USERS + ADMINISTRATORS)
    def originals(
        ref: str,
        caller: Caller,
        call: str | None = None,
        path: Annotated[list[str] | None, Query()] = None,
        detail: Literal["sandboxes", "changes", "contents"] = "contents",
    ) -> Annotated[Response, BYTES]:
        """For `restore`: the changes, and the files at those paths on the host, not redacted."""
        scope = services.resolve(ref)[1]
        if not scope.sandboxes:
            raise NotFoundError("no sandbox ran anything for that trace")
        found = Originals(scope.sandboxes)
        if detail != "sandboxes":
            changes = Changes(services, scope)
            found = changes.originals(call, path or [], with_contents=detail == "contents")
            daemon.reads.note(caller, "originals", scope.lasting_ref)
        return Response(msgspec.msgpack.encode(found), media_type=BYTES)
