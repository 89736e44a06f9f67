"""Requests and answers of the HTTP API that are not part of an account."""

import time
from typing import Annotated, Final

import msgspec

from sandtrail.model.approvals import Approval
from sandtrail.model.records import CallRecord, SandboxRecord
from sandtrail.model.rules import RuleSet
from sandtrail.model.text import size

ROLES: Final = ("viewer", "operator", "ingest", "metrics", "administrator", "proxy")
_Time = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Identity(msgspec.Struct):
    name: str
    role: str


class TokenRecord(msgspec.Struct):
    name: str
    role: str
    created_ns: int
    expires_ns: int | None = None

    @property
    def has_expired(self) -> bool:
        return self.expires_ns is not None and self.expires_ns <= time.time_ns()


class NewToken(msgspec.Struct):
    name: str
    role: str
    secret: str
    expires_ns: int | None = None


class TokenRequest(msgspec.Struct):
    name: str
    role: str
    secret: str | None = None
    expires_ns: _Time | None = None


class Judgement(msgspec.Struct):
    id: str
    status: str
    reason: str | None = None


class ApprovalList(msgspec.Struct):
    approvals: list[Approval] = []  # the oldest first
    silent: list[str] = []  # the ids of sandboxes whose recorders did not answer, and may have more


class Decision(msgspec.Struct, forbid_unknown_fields=True):
    """It has no field for a name: the caller's own is journaled."""

    id: Annotated[str, msgspec.Meta(max_length=256)]
    always: bool = False  # for the rest of the sandbox


class Guess(msgspec.Struct):
    secret: Annotated[str, msgspec.Meta(min_length=1, max_length=65536)]


class Sql(msgspec.Struct):
    query: str


class DaemonInfo(msgspec.Struct):
    pid: int
    version: str
    on_demand: bool
    exports: bool = False
    export_problem: str | None = None
    export_lag_seconds: float | None = None  # how long export or the webhook has been behind
    key: str = ""  # that its records are sealed with
    warnings: dict[str, str] = {}  # by subject, for `doctor`


class HostRecord(msgspec.Struct, kw_only=True):
    name: str
    state: str = "reporting"  # or silent, revoked
    version: str
    key: str
    last_seen_ns: int
    lag_seconds: float  # for how long it had had something to send, by its last word
    waiting_bytes: int
    refusal: str | None = None  # the latest
    sandboxes: int = 0


class Check(msgspec.Struct):
    subject: str
    intact: bool
    details: str


class Listing(msgspec.Struct):
    sandboxes: list[SandboxRecord]
    first_calls: list[CallRecord]
    unreadable: dict[str, str]  # sandbox id -> why its journal cannot be loaded
    endings: dict[str, str] = {}  # sandbox id -> how it ended
    total: int = 0  # of all sandboxes


class EventsEnd(msgspec.Struct, tag="end", tag_field="kind"):
    """Closes a list of events, so that one which was cut short cannot pass for whole."""

    sandboxes: list[SandboxRecord]
    trace_id: str | None


class Scan(msgspec.Struct):
    ref: str | None
    rules: RuleSet


class Search(msgspec.Struct):
    text: str
    since_ns: _Time | None = None
    until_ns: _Time | None = None
    user: str | None = None
    labels: dict[str, str] = {}
    is_secret: bool = False  # look for its fingerprint too, and never show it


class Hit(msgspec.Struct):
    sandbox: str
    sandbox_id: str
    trace_id: str | None
    span_id: str | None
    call: str | None
    where: str  # an event's kind, or run, call, prompt, tool call, tool result, answer or finding
    count: int
    time_ns: int
    example: str
    access: str | None = None  # of a file.open


class SearchAnswer(msgspec.Struct):
    hits: list[Hit]
    has_more: bool
    unsure: list[SandboxRecord]  # the runs of that period that could hide a match
    doubts: dict[str, str] = {}  # why, by sandbox id, or by trace id where there is no sandbox


class HoldRequest(msgspec.Struct, forbid_unknown_fields=True):
    ref: str
    reason: str = ""
    release: bool = False


class Hold(msgspec.Struct):
    subject: str  # the id of a sandbox or of a trace
    user: str
    reason: str
    time_ns: int


class PruneRequest(msgspec.Struct, forbid_unknown_fields=True):
    dry_run: bool = True


class PrunedJournal(msgspec.Struct):
    id: str  # of a sandbox, or the file name of a span journal
    name: str | None  # of the sandbox
    ended_ns: int
    limit: str  # keep_days or keep_size


class Pruned(msgspec.Struct, kw_only=True):
    dry_run: bool
    has_limits: bool = True
    removed: list[PrunedJournal] = []
    spared: dict[str, str] = {}  # of those that were due: a journal's id -> why it stays
    # Estimates, as the tables' share is reckoned by rows.
    bytes_freed: int = 0
    bytes_kept: int = 0
    is_over_size: bool = False
    bytes_over: int = 0
    bytes_for_findings: int = 0  # that keep_size would have removed, but for open high findings

    @property
    def warning(self) -> str | None:
        if not self.is_over_size:
            return None
        words = f"the records are {size(self.bytes_over)} over keep_size"
        if not self.bytes_for_findings:
            return f"{words}; `sandtrail prune --dry-run` says what is spared"
        return (
            f"{words}, and {size(self.bytes_for_findings)} is kept for open high findings; "
            "acknowledge or suppress what `sandtrail findings --severity high` lists, "
            "and what an exception covers"
        )


class ReindexRequest(msgspec.Struct, forbid_unknown_fields=True):
    pass


class Reindexed(msgspec.Struct):
    """The rows that the database now has from this home's journals."""

    sandboxes: int
    incomplete: int
    events: int
    spans: int
    findings: int
    triage: int
    actions: int
    loaded_elsewhere: list[str] = []  # copies of journals that another home loads
    unreadable: dict[str, str] = {}


class Expose(msgspec.Struct, forbid_unknown_fields=True):
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]


class Exposure(msgspec.Struct):
    url: str  # it has the token in it, and a path can be added to it
    is_on_loopback: bool  # then only the daemon's own machine can reach it


class Refusal(msgspec.Struct):
    """A WebSocket's only text message: what an HTTP request would have been answered."""

    status: int
    detail: str
