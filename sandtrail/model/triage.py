"""Choosing and grouping findings, and the exceptions that cover later ones."""

import time
from typing import Annotated, Final, Literal

import msgspec

Status = Literal["open", "acknowledged", "suppressed"]
GROUPINGS: Final = ("rule", "repository", "host")
SCOPES: Final = ("rule", "repository", "path", "host")
NONE: Final = "-"  # in a selection or a group: it has no repository, or no host
MAX_IDS: Final = 100_000  # in one request
_Text = Annotated[str, msgspec.Meta(max_length=4096)]


class Selection(msgspec.Struct, kw_only=True):
    """The findings that meet all of these. An empty one is met by every finding."""

    status: str = "open"  # or another; or all, shown (not suppressed), closed (not open)
    severity: str = "info"  # from this one on
    text: str = ""
    ref: str = ""
    rule: str = ""
    repository: str = ""
    host: str = ""
    exception: str = ""


class FindingGroup(msgspec.Struct, kw_only=True):
    """What it is not grouped by is empty."""

    rule: str = ""
    repository: str = ""
    host: str = ""
    severity: str  # the worst
    findings: int
    sandboxes: int
    first_ns: int
    last_ns: int
    latest: str  # that finding's message


class Judgements(msgspec.Struct, forbid_unknown_fields=True):
    ids: Annotated[
        list[Annotated[str, msgspec.Meta(max_length=256)]], msgspec.Meta(max_length=MAX_IDS)
    ]
    status: Status
    reason: str | None = None


class ExceptionRequest(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A misspelt part of its scope would widen it, so unknown fields are refused."""

    rule: _Text | None = None
    repository: _Text | None = None
    path: _Text | None = None
    host: _Text | None = None
    reason: str
    owner: _Text | None = None  # by default, whoever asks
    expires_ns: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class ExceptionRecord(msgspec.Struct, kw_only=True):
    """Suppresses the findings in its scope that are raised between its creation and its end."""

    id: str
    rule: str | None = None
    repository: str | None = None
    path: str | None = None
    host: str | None = None
    reason: str
    owner: str
    expires_ns: int
    created_by: str
    created_ns: int
    revoked_by: str | None = None
    revoked_ns: int | None = None
    # Counted when it is listed, over the findings that are stored:
    matches: int = 0
    last_match_ns: int | None = None

    @property
    def state(self) -> str:
        if self.revoked_ns:
            return "revoked"
        return "expired" if self.expires_ns <= time.time_ns() else "active"

    @property
    def scope(self) -> str:
        return ", ".join(f"{name} {value}" for name in SCOPES if (value := getattr(self, name)))


class UndoPreview(msgspec.Struct):
    """What `restore` would do about a finding's call. Making it writes nothing."""

    ref: str
    call: int
    steps: list[tuple[str, str, str]]  # a verb, a path and why
    left_out: int  # how many more there are
    caveats: list[str]
