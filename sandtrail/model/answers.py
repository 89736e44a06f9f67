"""The answers about one call or one file: `show --call`, `blame` and `why`."""

import msgspec

from sandtrail.model.account import CallSummary, Effects
from sandtrail.model.findings import Finding


class Output(msgspec.Struct):
    stream: str  # stdout or stderr of a command, or the tool's result or error
    text: str  # whole, unless a mark in it says that it was cut


class CallDetails(msgspec.Struct, kw_only=True):
    call: CallSummary
    of: int  # how many calls the REF has
    ended_ns: int | None
    arguments: str
    outputs: list[Output]
    effects: Effects
    findings: list[Finding]
    patch: str
    notes: list[str] = []  # what is missing here, and why
    pages: list[str] = []  # the URLs that a browser's actions ended on


class BlamedLine(msgspec.Struct):
    line: int
    number: int | None  # of the call that wrote it; None if it is older, or someone else's
    text: str


class Revision(msgspec.Struct, kw_only=True):
    """One step in a file's history."""

    number: int | None  # None if no call of this REF made it
    time_ns: int
    about: str
    action: str  # created, changed, deleted, or moved from another name
    added: int = 0
    removed: int = 0


class Blame(msgspec.Struct, kw_only=True):
    path: str
    lines: list[BlamedLine]  # as the REF's last change left the file
    history: list[Revision]
    notes: list[str] = []


class Source(msgspec.Struct, kw_only=True):
    """Something that the agent had been shown, and that names what a later call acted on."""

    number: int | None  # of the call whose result it is; None for the user's prompt
    time_ns: int
    about: str
    origins: list[str] = []  # the files or URLs that this call read
    names: list[str]  # what it names of the later call
    first_met: list[str]  # those of them that nothing had named before
    excerpt: str


class Why(msgspec.Struct, kw_only=True):
    ref: str
    call: CallSummary
    acted_on: list[str]  # the paths, hosts and words that were looked for
    sources: list[Source]  # the likeliest first
    left_out: int = 0
    doubts: list[str] = []  # what the agent was shown, but the record does not have
