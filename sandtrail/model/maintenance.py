"""What the routes that hold, prune and reindex take and give."""

import msgspec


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
