"""Routes that read journals and saved contents, for clients that cannot reach the home."""

import contextlib
from typing import Annotated, Final

import msgspec
from fastapi import APIRouter, Response

from sandtrail import Account
from sandtrail.call_account import account_of_call
from sandtrail.changes.contents import Contents
from sandtrail.changes.model import Originals
from sandtrail.changes.selection import changes_of, chosen_calls, has_own_changes
from sandtrail.errors import NotFoundError, SandtrailError
from sandtrail.evidence.verification import check_record
from sandtrail.settings.options import is_within
from sandtrail.wire.api_types import Check
from sandtrail.wire.control import CallResult
from sandtrail_collector.answers.event_filter import EventFilter
from sandtrail_collector.api.schemas import BYTES, described
from sandtrail_collector.api.wire import as_json, json_body
from sandtrail_collector.services import Services

_MAX_ORIGINAL_BYTES: Final = 2**30


def evidence_routes(services: Services) -> APIRouter:
    routes, home = APIRouter(), services.home

    @routes.get("/verify", **described(list[Check]))
    def verify(ref: str, key: str | None = None) -> Response:
        """`key` is a public key in hex. By default it is this daemon's, or that of the host."""
        queries, scope = services.resolve(ref)
        results = check_record(
            home, scope.sandboxes, key, lambda id: queries.account(queries.alone(id)),
            lambda id: queries.events(queries.alone(id), EventFilter([])),
        )  # fmt: skip
        return as_json([Check(*result) for result in results])

    @routes.post("/call", **described(Account, CallResult))
    def call(result: Annotated[CallResult, json_body(CallResult)]) -> Response:
        """The account of a call that has just ended, by what its recorder answered."""
        scope = services.resolve(result.sandbox.id)[1]
        if scope.lasting_ref != result.sandbox.id or scope.trace_id or result.journal_offset < 0:
            raise NotFoundError("no sandbox has that id")
        result.sandbox.children = scope.sandboxes[0].children
        try:
            return as_json(account_of_call(home, result))
        except (OSError, OverflowError, ValueError) as error:
            raise NotFoundError("its journal has no such call") from error

    @routes.get("/originals", **described(BYTES))
    def originals(ref: str, call: str | None = None, path: str = "/") -> Response:
        """For `restore`: the files at `path` in the workspace as they were, not redacted."""
        queries, scope = services.resolve(ref)
        calls = chosen_calls(queries.calls(scope), scope.trace_id, call)
        found, used = Originals({}, {}), 0
        with contextlib.closing(Contents(home)) as contents:
            for sandbox in filter(has_own_changes, scope.sandboxes):
                changes = changes_of(home, sandbox, calls)
                found.changes[sandbox.id] = [
                    n for n in changes if is_within(f"/{n.change.path}", path)
                ]
                for before in (net.change.before for net in found.changes[sandbox.id]):
                    digest = before.digest if before and not before.withheld else None
                    if digest and (content := contents.get(digest)) is not None:
                        found.contents[digest], used = content, used + len(content)
                    if used > _MAX_ORIGINAL_BYTES:
                        raise SandtrailError("that is over 1 GiB; restore one folder at a time")
        return Response(msgspec.msgpack.encode(found), media_type=BYTES)

    return routes
