"""What the dashboard's routes answer: aggregated or paged, so that none grows with a record."""

from typing import Final, Generic, TypeVar

import msgspec

from sandtrail.model.account import Command, Effects, Gap, Step
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import ActionRecord, CallRecord, SandboxRecord

T = TypeVar("T")
PAGE_ROWS: Final = 50
DIFF_FILES: Final = 40


class Page(msgspec.Struct, Generic[T]):
    rows: list[T]
    has_more: bool
    total: int  # on all pages

    @classmethod
    def of(cls, every: list[T], offset: int, size: int = PAGE_ROWS) -> "Page[T]":
        return cls(every[offset : offset + size], len(every) > offset + size, len(every))


class SandboxRow(msgspec.Struct):
    sandbox: SandboxRecord
    command: str  # its latest
    severity: str | None  # of its worst finding that is not suppressed
    cores: float | None = None
    memory: int | None = None
    ending: str = ""  # how it ended, as in `ls`
    failed_calls: int = 0


class HostRow(msgspec.Struct):
    host: str
    port: int | None
    outcome: str  # refused, failed, reached, or attempted if its end is not seen
    count: int
    bytes_sent: int
    bytes_received: int
    reason: str
    last_ns: int
    sandbox_id: str  # the latest to try


class Bucket(msgspec.Struct):
    started_ns: int
    family: str
    count: int


class Health(msgspec.Struct):
    incomplete: int  # records of the period with a gap
    unrecorded: int
    unreadable: int
    ingest_lag_seconds: float
    export_lag_seconds: float | None  # None if nothing is exported
    export_problem: str | None


class Overview(msgspec.Struct):
    since_ns: int
    until_ns: int
    bucket_ns: int
    running: list[SandboxRow]
    running_count: int
    buckets: list[Bucket]
    open_findings: dict[str, int]  # by severity, of any age
    new_findings: list[Finding]
    hosts: Page[HostRow]
    health: Health


class TimelineRow(msgspec.Struct, kw_only=True):
    """A tool call, model call or command on the timeline. Each event lies in exactly one row."""

    id: str
    number: int | None = None  # of the call that it is, or is a part of, as in `show`
    kind: str  # agent, model or tool; call, for a command's events outside tool calls; or rest
    name: str
    about: str = ""
    started_ns: int
    ended_ns: int | None
    failed: bool = False
    events: int = 0
    gaps: int = 0
    attribution: dict[str, int] = {}
    marks: list[tuple[int, str]] = []  # each finding's time and severity
    commands: list[Command] = []  # the first few
    command_count: int = 0


class Timeline(msgspec.Struct, kw_only=True):
    ref: str  # an id, never a name
    trace_id: str | None
    sandboxes: list[SandboxRecord]
    traces: list[str]  # the first of a sandbox's calls
    trace_count: int
    complete: bool
    events: int
    gaps: list[Gap]
    gaps_left_out: int  # how many more causes there are
    findings: list[Finding]  # the worst
    finding_count: int
    actions: list[ActionRecord]  # the latest
    action_count: int
    page: Page[TimelineRow] = msgspec.field(name="lanes")  # as released in the API
    offset: int
    row_count: int = msgspec.field(name="lane_count")  # however it is narrowed
    call_count: int
    chosen: TimelineRow | None
    missing: str | None  # the call that was asked for, if no row has it


class RowSummary(msgspec.Struct, kw_only=True):
    step: Step | None
    prompt: str | None  # the latest before a tool call
    calls: list[CallRecord]  # the first
    call_count: int
    effects: Effects  # of its first commands alone, if it has `tally`
    tally: dict[str, int] | None  # its events by kind, if they are too many to fold
    findings: list[Finding]  # the worst
    finding_count: int


class FileRow(msgspec.Struct):
    path: str
    actions: list[str]
    target: str | None
    error: str | None
    program: str
    count: int
    time_ns: int
    is_folder: bool


class Diff(msgspec.Struct):
    patch: str
    has_more: bool
    caveat: str | None
    changed_paths: int = 0  # that fit, on all pages
    paths: list[str] = []  # on this one


class FindingContext(msgspec.Struct):
    finding: Finding
    events: list[Event]  # its first, with their neighbours
