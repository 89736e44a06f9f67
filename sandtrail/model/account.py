"""The account, as `show --json` and the SDK give it. A path that ends in / is a folder."""

import msgspec

from sandtrail.model.findings import Finding
from sandtrail.model.records import CallRecord, SandboxRecord, ToolRequest


class Command(msgspec.Struct, kw_only=True):
    argv: list[str]
    exe: str | None
    pid: int | None
    parent: int | None  # its position in `Effects.commands`
    call: str | None
    started_ns: int
    ended_ns: int | None = None
    exit_code: int | None = None
    signal: str | None = None
    error: str | None = None  # why it could not be started
    is_end_unknown: bool = False  # its exit may be in a gap


class Rename(msgspec.Struct, frozen=True):
    old: str
    new: str


class Connection(msgspec.Struct, kw_only=True):
    action: str  # connect, bind, accept or send
    protocol: str | None
    address: str | None
    port: int | None
    count: int
    confirmed: bool = True  # false if it was only seen to begin, and may have been refused
    domain: str | None = None
    bytes_sent: int | None = None  # known for what the gateway has carried and closed
    bytes_received: int | None = None


class HttpRequest(msgspec.Struct, kw_only=True):
    method: str
    url: str
    status: int | None
    count: int
    secrets: list[str] = []  # the type and fingerprint of each that was sent


class Statements(msgspec.Struct, kw_only=True):
    """Those that went to one database with one verb, table and outcome."""

    dialect: str
    host: str | None
    port: int | None
    database: str | None
    operation: str  # the verb, or `unread` for bytes that could not be read
    table: str | None
    example: str | None  # the first of them
    count: int
    stake: str | None = None  # if they destroy something: data, or nothing that matters
    verdict: str | None = None  # blocked or approved
    error: str | None = None
    reason: str | None = None

    @property
    def summary(self) -> str:
        return " ".join(filter(None, [self.operation, self.table]))

    @property
    def is_notable(self) -> bool:
        return self.stake == "data" or self.operation == "unread" or bool(self.verdict)


class ContentChange(msgspec.Struct, kw_only=True):
    path: str
    operation: str
    target: str | None  # the table or the hook
    detail: str
    stake: str | None
    count: int


class Refusal(msgspec.Struct, kw_only=True):
    action: str
    subject: str
    error: str
    count: int
    reason: str | None = None  # the gateway's, or the rule's
    allow: str | None = None  # the --allow that would permit it
    by_rule: bool = False


class Gap(msgspec.Struct, kw_only=True):
    reason: str
    kinds: list[str]
    count: int


class Effects(msgspec.Struct, kw_only=True):
    """The net result of some events: a file that came and went is neither created nor deleted."""

    complete: bool = True
    commands: list[Command] = []
    created: list[str] = []
    changed: list[str] = []
    deleted: list[str] = []
    renamed: list[Rename] = []
    contents: list[ContentChange] = []  # what the changes did to tables, assertions and hooks
    temporary: list[str] = []
    caches: list[str] = []  # created or changed, in folders such as __pycache__
    read: list[str] = []  # files that were there before, apart from the system's
    connections: list[Connection] = []
    requests: list[HttpRequest] = []
    statements: list[Statements] = []
    looked_up: list[str] = []  # names that were resolved, but not connected to
    refused: list[Refusal] = []
    privileged: list[str] = []  # changes of user, namespace or mounts that succeeded
    probes: dict[str, int] = {}  # how often each output of the user's probes submitted
    limits: list[str] = []
    gaps: list[Gap] = []
    events: int = 0
    unresolved: int = 0
    housekeeping: int = 0  # an agent's own, which is in none of the lists
    system_reads: int = 0
    failed_lookups: int = 0
    ephemeral_binds: int = 0


class Step(msgspec.Struct, kw_only=True):
    """A span that matters, beside what it caused."""

    kind: str  # agent, model or tool; or span, for one that events name but that has not come
    span_id: str
    number: int | None = None  # of a tool call
    started_ns: int
    ended_ns: int | None = None
    name: str | None = None  # of the tool or model
    input: str | None = None  # the arguments or the prompt
    output: str | None = None
    error: str | None = None
    requests: list[ToolRequest] = []
    input_tokens: int | None = None
    output_tokens: int | None = None
    reported_by: str | None = None  # the sandbox that sent the span, if it came from inside one
    recorded_with: str | None = None  # the sandbox whose client reported it, through the SDK
    read_only: bool = False
    subagent: str | None = None
    calls: list[str] = []
    attribution: list[str] = []
    effects: Effects | None = None

    @property
    def sandbox_id(self) -> str | None:
        """The sandbox whose record holds its span, if any does."""
        return self.reported_by or self.recorded_with


class CallSummary(msgspec.Struct, kw_only=True):
    """One of a REF's numbered calls, in a line."""

    number: int
    started_ns: int
    about: str  # the tool and the gist of its arguments, or the command
    id: str  # of its span, if it is a tool call, or else of its command
    failure: str | None = None
    written: list[str] = []  # the first few paths that it created, changed, renamed or deleted
    written_count: int = 0
    deletes: bool = False
    hosts: list[str] = []  # reached, looked up or refused
    findings: list[str] = []  # their ids, the most severe first


class Account(msgspec.Struct, kw_only=True):
    ref: str
    complete: bool
    sandboxes: list[SandboxRecord]
    calls: list[CallRecord]
    effects: Effects
    self_reported: bool = False  # some of it is a program's own word, and was not observed
    trace_id: str | None = None  # if `ref` is one
    steps: list[Step] = []
    numbered: list[CallSummary] = []
    unattributed: Effects | None = None  # what belongs to none of the steps
    findings: list[Finding] = []  # the most severe first
    url: str | None = None  # in the dashboard
