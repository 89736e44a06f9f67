"""Answers of the HTTP API that are not part of an account."""

import msgspec

from sandtrail.records import CallRecord, SandboxRecord


class DaemonInfo(msgspec.Struct):
    pid: int
    version: str
    on_demand: bool
    exports: bool = False
    export_problem: str | None = None


class Listing(msgspec.Struct):
    sandboxes: list[SandboxRecord]
    first_calls: list[CallRecord]
    unreadable: dict[str, str]  # sandbox id -> why its journal cannot be loaded


class EventsEnd(msgspec.Struct, tag="end", tag_field="kind"):
    """Closes a list of events, so that one which was cut short cannot pass for whole."""

    sandboxes: list[SandboxRecord]
    trace_id: str | None
