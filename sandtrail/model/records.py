"""What a journal holds besides events. A record is written when its subject starts and again
when it ends; the later one replaces the earlier."""

from typing import Final

import msgspec

MAX_SHOWN_BYTES: Final = 4 * 2**20  # that are kept of a stream or a tool's result
CUT_MARK: Final = "[… cut from "  # and how large it was
SELF_REPORTED: Final = "self-reported"  # the back end of such a record, and the flag of its events
FROM_THE_SDK: Final = "sdk"  # the source of a span that a sandbox's client reported, from outside
WHOLE_OUTPUT_HINT: Final = "`show --call` has them"  # between the two ends of a long output


class SandboxRecord(msgspec.Struct, kw_only=True):
    """A sandbox's record: whose it was, how it was set up, and how it ended."""

    id: str
    name: str
    host: str
    user: str
    started_ns: int
    backend: str
    runtime: str = ""
    recorded: bool = True
    attached_to: str | None = (
        None  # if something else launched it; `started_ns` is then the record's
    )
    workspace: str = ""
    host_path: str | None = None  # where the sandbox had the workspace, besides /workspace
    lent: dict[str, str] = {}  # path -> read-only, layered or writable
    toolchains: list[str] = []  # the names of what those paths belong to
    mounts: dict[str, str] = {}  # folder in the sandbox -> folder on the host
    root_links: dict[str, str] = {}  # such as /bin -> /usr/bin
    image: str | None = None
    repository: str | None = None
    commit: str | None = None
    labels: dict[str, str] = {}
    limits: dict[str, str] = {}
    policy: str | None = None  # its file
    policy_digest: str | None = None  # SHA-256 of that file as it was read
    tool_rules: str | None = None  # JSON: how its rules for tool calls differ from the defaults
    agent: str | None = None  # the name of its preset
    parent: str | None = None  # the sandbox that asked for it
    children: list[str] = []
    snapshot: str | None = None  # if it was restored: from which,
    origin: str | None = None  # of which sandbox,
    origin_seq: int = 0  # after which of that one's events
    keeps_changes: bool = False
    network: list[str] = []  # the options that gave it one
    notes: list[str] = []  # what its user should know, such as files that did not come back
    state: str = "running"  # or paused, finished, crashed
    ended_ns: int | None = None
    end_reason: str | None = None
    events: int = 0
    gaps: int = 0

    @property
    def complete(self) -> bool:
        return self.recorded and not self.gaps and self.state != "crashed"

    @property
    def is_self_reported(self) -> bool:
        """Its events are its program's own word. Nothing observed them."""
        return self.backend == SELF_REPORTED


def lent_in_words(sandbox: SandboxRecord) -> str:
    tools = ", ".join(name for name in sandbox.toolchains if name != "git")
    writable = [path for path, access in sandbox.lent.items() if access == "writable"]
    parts = [f"{tools} (read-only)"] * bool(tools)
    if "git" in sandbox.toolchains:
        parts.append(f"the repository {writable[0]}" if writable else "the repository (read-only)")
    return " and ".join(parts)


class CallRecord(msgspec.Struct, kw_only=True):
    """One command that Sandtrail was asked to run."""

    id: str
    sandbox_id: str
    argv: list[str]
    trace_id: str
    span_id: str
    trace_given: bool  # false if Sandtrail made the trace up
    started_ns: int
    ended_ns: int | None = None
    exit_code: int | None = None  # None also for a background call that ended with its sandbox
    ended_by: str | None = None  # the limit that ended it
    # Its events up to its end lie between these; its background processes' may come later.
    after_seq: int = 0
    last_seq: int = 0
    stdout: str = ""  # redacted. Lists of calls have only the two ends of a long one
    stderr: str = ""
    output_kept: bool = True
    redirected: dict[str, str] = {}  # stdin, stdout or stderr -> the host's file that it was
    # Of a browser's action, as the browser reports them:
    url: str = ""  # of the page at its end
    hosts: list[str] = []  # those that answered, also over connections that were open already
    screenshot: str = ""  # the digest of a JPEG among the saved contents


class ToolRequest(msgspec.Struct):
    """A tool call that a model asked for."""

    id: str
    tool: str
    arguments: str


class SpanRecord(msgspec.Struct, kw_only=True):
    """A span of the agent's own tracing, or one made from its hooks."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    started_ns: int
    ended_ns: int | None
    received_ns: int = 0
    sandbox_id: str = ""  # set if it came from inside a sandbox, and is thus only that one's word
    user: str = ""  # in system mode, the local user who sent it
    source: str = "otlp"  # or hook, gateway, FROM_THE_SDK
    service: str = ""
    role: str = "other"  # or agent, model, tool
    conversation: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    requests: list[ToolRequest] = []
    tool: str | None = None
    tool_call_id: str | None = None
    subagent: str | None = None  # the kind of sub-agent that made the call
    read_only: bool = False  # the tool is declared to change nothing
    input: str | None = None  # the prompt, or a tool's arguments
    output: str | None = None
    error: str | None = None
    attributes: str | None = None  # JSON; kept only for spans that are to be passed on


class ActionRecord(msgspec.Struct):
    """Something that a user did through the API."""

    time_ns: int
    user: str
    role: str
    action: str
    subject: str  # the id of a sandbox, trace or finding, or a token's name
    detail: str
