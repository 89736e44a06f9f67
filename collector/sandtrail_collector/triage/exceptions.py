"""Grants, lists and revokes exceptions. `TRIAGED_FINDINGS` applies them, when findings are read."""

import os
import posixpath
import time

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.api import Identity
from sandtrail.model.errors import NotFoundError, SandtrailError
from sandtrail.model.events import WORKSPACE
from sandtrail.model.triage import NONE, SCOPES, ExceptionRecord, ExceptionRequest
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail.record.redaction import Redactor
from sandtrail_collector.query.queries import TRIAGED_FINDINGS
from sandtrail_collector.store.clickhouse import Store
from sandtrail_collector.triage.decisions import kept_reason


def listed(store: Store) -> list[ExceptionRecord]:
    """The newest first, with those that have ended."""
    sql = f"""SELECT exceptions.*, matches, nullIf(last_ns, 0) AS last_match_ns
              FROM exceptions LEFT JOIN (
                  SELECT ifNull(exception, '') AS used, count() AS matches, max(time_ns) AS last_ns
                  FROM ({TRIAGED_FINDINGS}) GROUP BY used
              ) AS uses ON used = id ORDER BY created_ns DESC"""
    return store.select(ExceptionRecord, sql)


def grant(
    home: Home, caller: Identity, asked: ExceptionRequest, redactor: Redactor
) -> ExceptionRecord:
    scope = {name: text.strip() for name in SCOPES if (text := getattr(asked, name)) is not None}
    if not scope:
        raise SandtrailError("an exception needs a scope: a rule, repository, path or host")
    for name, value in scope.items():  # such as from a variable that is not set
        if value in ("", NONE) or "*" in value:
            raise SandtrailError(f"give the exception's {name} exactly, or leave it out for any")
    if "path" in scope:
        path = posixpath.normpath(posixpath.join(WORKSPACE, scope["path"])).lstrip("/")
        if not path:
            raise SandtrailError("that path is everything; name a file or folder, or leave it out")
        scope["path"] = f"/{path}"
    if not (reason := kept_reason(asked.reason, redactor)):
        raise SandtrailError("an exception needs a reason")
    if asked.expires_ns <= (now := time.time_ns()):
        raise SandtrailError("that exception would have expired already; give a later time")
    record = ExceptionRecord(
        id=os.urandom(5).hex(), reason=reason, owner=(asked.owner or "").strip() or caller.name,
        expires_ns=asked.expires_ns, created_by=caller.name, created_ns=now, **scope,
    )  # fmt: skip
    return _journal(home, record)


def revoke(home: Home, store: Store, caller: Identity, exception_id: str) -> ExceptionRecord:
    if not (found := next((e for e in listed(store) if e.id == exception_id), None)):
        raise NotFoundError(
            f"no exception has the id {exception_id!r}; `sandtrail exception ls` lists them"
        )
    if found.state != "active":
        raise SandtrailError(f"the exception {found.id} is {found.state} already")
    ended = msgspec.structs.replace(found, revoked_by=caller.name, revoked_ns=time.time_ns())
    return _journal(home, ended)


def _journal(home: Home, record: ExceptionRecord) -> ExceptionRecord:
    """In a journal of its own, which is on disk at once, and which retention keeps."""
    JournalWriter(home.new_span_journal(), Kind.EXCEPTIONS, [record]).close()
    return record
