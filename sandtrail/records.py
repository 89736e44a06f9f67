"""What a journal holds besides events. A record is written when its subject starts and again
when it ends; the later one replaces the earlier."""

import msgspec


class SandboxRecord(msgspec.Struct, kw_only=True):
    """Whose sandbox it was, how it was set up, and how it ended."""

    id: str
    name: str
    host: str
    user: str
    started_ns: int
    backend: str
    runtime: str = ""
    recorded: bool = True
    workspace: str = ""
    mounts: dict[str, str] = {}  # folder in the sandbox -> folder on the host
    root_links: dict[str, str] = {}  # such as /bin -> /usr/bin
    image: str | None = None
    repository: str | None = None
    commit: str | None = None
    labels: dict[str, str] = {}
    limits: dict[str, str] = {}
    state: str = "running"  # or paused, finished, crashed
    ended_ns: int | None = None
    end_reason: str | None = None
    events: int = 0
    gaps: int = 0

    @property
    def complete(self) -> bool:
        return self.recorded and not self.gaps and self.state != "crashed"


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
    exit_code: int | None = None
    ended_by: str | None = None  # the limit that ended it
