"""The client of the daemon's API, for programs, the command line and the dashboard alike."""

import os
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, Final, Self

import msgspec
from msgspec.structs import asdict

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model import api, views
from sandtrail.model.account import Account
from sandtrail.model.answers import Blame, CallDetails, Why
from sandtrail.model.approvals import Approval
from sandtrail.model.changes import Originals
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord, SpanRecord
from sandtrail.model.rules import RuleSet
from sandtrail.model.text import storable
from sandtrail.model.triage import (
    GROUPINGS,
    MAX_IDS,
    ExceptionRecord,
    ExceptionRequest,
    FindingGroup,
    Judgements,
    Selection,
    Status,
    UndoPreview,
)
from sandtrail.model.views import Page
from sandtrail.options.checks import StrPath
from sandtrail.protocol.control import CallResult
from sandtrail.sdk.transport import Transport, route, segment
from sandtrail.summary.touched import Verdict

_FOLLOW_SECONDS: Final = 0.25
_END_OF_EVENTS: Final = b'{"kind":"end"'
_decode_event = msgspec.json.Decoder(Event).decode


class Client:
    """Reads records. `ref` is a sandbox's name or id, or a trace id.

    The methods that the manual lists are stable. The others serve Sandtrail's own front ends.
    """

    def __init__(
        self,
        *,
        home: StrPath | None = None,
        url: str | None = None,
        token: str | None = None,
        timeout: float | None = None,
        unattended: bool = False,
    ) -> None:
        """`timeout` is the seconds to wait for an answer, or for more of one. An `unattended`
        client starts no daemon in place of one that was served, or stopped with `down`."""
        opened = Home.open(home)
        config = load_config(opened.config)
        url = url or (None if home else config.url)
        # On the home's own socket, its owner needs no token.
        token = config.token if token is None and url else token
        self._http = Transport(opened, url, token, timeout=timeout, unattended=unattended)

    def sandboxes(self, limit: int = 1000) -> list[SandboxRecord]:
        """The newest first."""
        return self.listing(limit).sandboxes

    def spans(self, ref: str) -> list[SpanRecord]:
        return self._http.get(list[SpanRecord], "spans", ref=ref)

    def account(self, ref: str) -> Account:
        return self._http.get(Account, "account", ref=ref)

    def touched(self, ref: str, path_or_host: str) -> Verdict:
        return self._http.get(Verdict, "touched", ref=ref, subject=path_or_host)

    def events(
        self, ref: str, *, kinds: Iterable[str] = (), path: str | None = None, follow: bool = False
    ) -> Iterator[Event]:
        """In order, sandbox by sandbox. With `follow`, goes on until they have all ended."""
        kinds, after = [kinds] if isinstance(kinds, str) else list(kinds), list[str]()
        while True:
            end = None
            target = route("events", ref=ref, kind=kinds, path=path, after=after)
            with self._http.request("GET", target) as answer:
                for line in answer:
                    if not line.endswith(b"\n"):
                        break
                    if line.startswith(_END_OF_EVENTS):
                        end = msgspec.json.decode(line, type=api.EventsEnd)
                    else:
                        yield _decode_event(line)
            if end is None:
                raise self._http.broke_off()
            if not follow or all(sandbox.ended_ns for sandbox in end.sandboxes):
                return
            ref = end.trace_id or end.sandboxes[0].id  # its name may pass to another sandbox
            after = [f"{sandbox.id}:{sandbox.events}" for sandbox in end.sandboxes]
            time.sleep(_FOLLOW_SECONDS)

    def findings(self, ref: str | None = None) -> list[Finding]:
        """The most severe first, suppressed ones included. Without `ref`, of every record."""
        return self._http.get(list[Finding], "findings", ref=ref)

    def triage(self, finding_id: str, status: str, reason: str | None = None) -> Finding:
        """`status` is acknowledged, suppressed (which needs a reason) or open."""
        asked = api.Judgement(storable(finding_id), status, reason and storable(reason))
        return self._http.post(Finding, "triage", asked)

    def finding_ids(self, **wanted: str) -> list[str]:
        """Of the open findings, or as narrowed by the fields of a `Selection`."""
        return self._http.get(list[str], "findings/ids", **asdict(Selection(**wanted)))

    def finding_groups(self, by: Iterable[str] = GROUPINGS, **wanted: str) -> list[FindingGroup]:
        """The most severe first, and then the largest. `wanted` is as for `finding_ids`."""
        asked = {"by": [by] if isinstance(by, str) else list(by), **asdict(Selection(**wanted))}
        return self._http.get(list[FindingGroup], "findings/groups", **asked)

    def triage_many(self, ids: Iterable[str], status: Status, reason: str | None = None) -> int:
        """Returns how many findings that was."""
        every = list(dict.fromkeys(map(storable, [ids] if isinstance(ids, str) else ids)))
        batches = (every[start : start + MAX_IDS] for start in range(0, len(every), MAX_IDS))
        asked = (Judgements(batch, status, reason and storable(reason)) for batch in batches)
        return sum(self._http.post(int, "triage/many", each) for each in asked)

    def exceptions(self) -> list[ExceptionRecord]:
        """The newest first, with those that have ended."""
        return self._http.get(list[ExceptionRecord], "exceptions")

    def add_exception(
        self, *, reason: str, expires_ns: int, owner: str | None = None, **scope: str | None
    ) -> ExceptionRecord:
        """Suppress later findings. `scope` is one or more of rule, repository, path and host."""
        given = {name: text and storable(text) for name, text in (scope | {"owner": owner}).items()}
        asked = ExceptionRequest(reason=storable(reason), expires_ns=expires_ns, **given)
        return self._http.post(ExceptionRecord, "exceptions", asked)

    def revoke_exception(self, exception_id: str) -> ExceptionRecord:
        with self._http.request("DELETE", route(f"exceptions/{segment(exception_id)}")) as answer:
            return msgspec.json.decode(answer.read(), type=ExceptionRecord)

    def approvals(self, ref: str | None = None) -> list[Approval]:
        """The acts that wait for a person, the oldest first. Warns if that may not be all."""
        found = self.approval_list(ref)
        for sandbox_id in found.silent:
            message = f"the sandbox {sandbox_id} does not respond, so its acts are not listed"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return found.approvals

    def approve(self, approval_id: str, *, always: bool = False) -> Approval:
        """With `always`, also what its `covers` says, for the rest of that sandbox."""
        asked = api.Decision(storable(approval_id), always)
        return self._http.post(Approval, "approvals/approve", asked)

    def deny(self, approval_id: str, *, always: bool = False) -> Approval:
        asked = api.Decision(storable(approval_id), always)
        return self._http.post(Approval, "approvals/deny", asked)

    def call(self, ref: str, call: int | str) -> CallDetails:
        """One call in full, by its number or the start of its id."""
        return self._http.get(CallDetails, "calls", ref=ref, call=call)

    def screenshot(self, ref: str, call: int | str) -> bytes:
        """A JPEG of the page at the end of a browser's action."""
        target = route("screenshot", ref=storable(ref), call=str(call))
        with self._http.request("GET", target) as answer:
            return answer.read()

    def blame(self, ref: str, path: StrPath) -> Blame:
        """A file's lines, each with the call that wrote it, and its history."""
        return self._http.get(Blame, "blame", ref=ref, path=os.fspath(path))

    def why(self, ref_or_finding: str, *, call: int | str | None = None) -> Why:
        """Where the agent had met what a finding, or a ref's call, acted on."""
        return self._http.get(Why, "why", ref=ref_or_finding, call=call)

    def diff(self, ref: str, *, call: str | None = None) -> bytes:
        """The workspace's changes, as a patch."""
        with self._http.request("GET", route("diff", ref=ref, call=call)) as answer:
            return answer.read()

    def sql(self, query: str) -> list[dict[str, Any]]:
        columns, *rows = self.table(query)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    # For the command line and the MCP server.

    @classmethod
    def over(cls, transport: Transport) -> Self:
        client = cls.__new__(cls)
        client._http = transport  # noqa: SLF001 (an instance of this very class)
        return client

    @property
    def is_remote(self) -> bool:
        """Whether the records are in another home than this process's."""
        return self._http.is_remote

    def table(self, query: str) -> list[list[Any]]:
        """The columns' names, then the rows."""
        body = msgspec.json.encode(api.Sql(storable(query)))
        with self._http.request("POST", route("sql"), body) as answer:
            return msgspec.json.Decoder(list[Any]).decode_lines(answer.read())

    def listing(self, limit: int) -> api.Listing:
        return self._http.get(api.Listing, "sandboxes", limit=limit)

    def approval_list(self, ref: str | None = None) -> api.ApprovalList:
        return self._http.get(api.ApprovalList, "approvals", ref=ref)

    def account_of_call(self, result: CallResult) -> Account:
        return self._http.post(Account, "call", result)

    def scan(self, ref: str | None, rules: RuleSet) -> list[Finding]:
        return self._http.post(list[Finding], "scan", api.Scan(ref and storable(ref), rules))

    def search(self, search: api.Search) -> api.SearchAnswer:
        search.text = storable(search.text)
        return self._http.post(api.SearchAnswer, "search", search)

    def export(self, ref: str, form: str, file: BinaryIO) -> None:
        with self._http.request("GET", route("export", ref=ref, format=form)) as answer:
            while chunk := answer.read(2**20):
                file.write(chunk)
            if answer.length:
                raise self._http.broke_off()

    def verify(self, ref: str, key: str | None) -> list[api.Check]:
        return self._http.get(list[api.Check], "verify", ref=ref, key=key)

    def originals(
        self, ref: str, detail: str, call: str | None = None, paths: list[str] | None = None
    ) -> Originals:
        target = route("originals", ref=ref, detail=detail, call=call, path=paths)
        with self._http.request("GET", target) as answer:
            return msgspec.msgpack.decode(answer.read(), type=Originals)

    def send_spans(self, request: bytes, content_type: str) -> bytes:
        with self._http.request("POST", "/v1/traces", request, content_type) as answer:
            return answer.read()

    def send_hook(self, body: bytes, traceparent: str | None) -> None:
        with self._http.request("POST", route("hook", traceparent=traceparent), body):
            pass

    def order(self, ref: str, verb: str) -> SandboxRecord:
        """`verb` is pause, resume or stop."""
        return self._http.post(SandboxRecord, f"sandboxes/{segment(ref)}/{segment(verb)}", None)

    def describe(self) -> api.DaemonInfo:
        return self._http.get(api.DaemonInfo, "daemon")

    def hosts(self) -> list[api.HostRecord]:
        return self._http.get(list[api.HostRecord], "hosts")

    def tokens(self) -> list[api.TokenRecord]:
        return self._http.get(list[api.TokenRecord], "tokens")

    def create_token(
        self, name: str, role: str, secret: str | None = None, *, expires_ns: int | None = None
    ) -> api.NewToken:
        asked = api.TokenRequest(storable(name), role, secret, expires_ns)
        return self._http.post(api.NewToken, "tokens", asked)

    def revoke_token(self, name: str) -> None:
        with self._http.request("DELETE", route(f"tokens/{segment(name)}")):
            pass

    def holds(self) -> list[api.Hold]:
        return self._http.get(list[api.Hold], "holds")

    def hold(self, ref: str, reason: str, *, release: bool) -> api.Hold:
        asked = api.HoldRequest(storable(ref), storable(reason), release)
        return self._http.post(api.Hold, "holds", asked)

    def prune(self, *, dry_run: bool) -> api.Pruned:
        return self._http.post(api.Pruned, "prune", api.PruneRequest(dry_run))

    def reindex(self) -> api.Reindexed:
        return self._http.post(api.Reindexed, "reindex", api.ReindexRequest())

    # For the dashboard.

    @classmethod
    def behind_a_proxy(cls, headers: Mapping[str, str], **options: Any) -> Self | None:
        """For the user whom a request's headers name, if they also have the proxy's token."""
        token = headers.get("Authorization", "").partition(" ")[2]
        name = load_config(Home.open().config).identity_header
        if not (token and (user := headers.get(name))):
            return None
        client = cls(token=token, **options)
        client._http.headers[name] = user
        return client

    def identity(self) -> api.Identity:
        return self._http.get(api.Identity, "identity")

    def overview(self, seconds: int, text: str) -> views.Overview:
        return self._http.get(views.Overview, "views/overview", seconds=seconds, text=text)

    def sandbox_page(self, text: str, offset: int) -> Page[views.SandboxRow]:
        return self._http.get(Page[views.SandboxRow], "views/sandboxes", text=text, offset=offset)

    def finding_page(self, wanted: Selection, offset: int) -> Page[Finding]:
        return self._http.get(Page[Finding], "views/findings", offset=offset, **asdict(wanted))

    def group_page(self, wanted: Selection, by: list[str], offset: int) -> Page[FindingGroup]:
        asked = {"by": by, "offset": offset, **asdict(wanted)}
        return self._http.get(Page[FindingGroup], "views/groups", **asked)

    def undo_preview(self, finding_id: str) -> UndoPreview:
        return self._http.get(UndoPreview, "views/undo", id=finding_id)

    def finding_context(self, finding_id: str) -> views.FindingContext:
        return self._http.get(views.FindingContext, "views/finding", id=finding_id)

    def timeline(
        self, ref: str, call: str | None, offset: int | None, only: str | None = None
    ) -> views.Timeline:
        wanted = {"ref": ref, "call": call, "only": only}
        return self._http.get(views.Timeline, "views/timeline", offset=offset, **wanted)

    def row_summary(self, ref: str, call: str) -> views.RowSummary:
        return self._http.get(views.RowSummary, "views/summary", ref=ref, call=call)

    def row_files(self, ref: str, call: str, text: str, offset: int) -> Page[views.FileRow]:
        wanted = {"ref": ref, "call": call, "text": text}
        return self._http.get(Page[views.FileRow], "views/files", offset=offset, **wanted)

    def row_hosts(self, ref: str, call: str, offset: int) -> Page[views.HostRow]:
        return self._http.get(Page[views.HostRow], "views/hosts", ref=ref, call=call, offset=offset)

    def row_events(self, ref: str, call: str, kind: str, text: str, offset: int) -> Page[Event]:
        wanted = {"ref": ref, "call": call, "kind": kind, "text": text}
        return self._http.get(Page[Event], "views/events", offset=offset, **wanted)

    def row_diff(self, ref: str, call: str, text: str = "", offset: int = 0) -> views.Diff:
        wanted = {"ref": ref, "call": call, "text": text}
        return self._http.get(views.Diff, "views/diff", offset=offset, **wanted)
