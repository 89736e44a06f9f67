"""The client for the dashboard and for `sandtrail token`. It is not public."""

import io
import urllib.parse
from collections.abc import Mapping
from typing import Any

import msgspec

from sandtrail.home.config import load_config
from sandtrail.model import views as views
from sandtrail.model.api import (
    Check,
    DaemonInfo,
    HostRecord,
    Identity,
    NewToken,
    Search,
    SearchAnswer,
    TokenRecord,
)
from sandtrail.model.changes import Originals
from sandtrail.model.events import Event
from sandtrail.model.findings import Finding
from sandtrail.model.records import SandboxRecord
from sandtrail.model.text import storable
from sandtrail.model.views import Page
from sandtrail.sdk.client import Client, _route


class Console(Client):
    @classmethod
    def behind_a_proxy(cls, headers: Mapping[str, str]) -> "Console | None":
        """For the user whom a request's headers name, if they also have the proxy's token."""
        console = cls(token=headers.get("Authorization", "").partition(" ")[2])
        name = load_config(console._home.config).identity_header
        if not (console._token and (user := headers.get(name))):
            return None
        console._further_headers[name] = user
        return console

    def identity(self) -> Identity:
        return self._get(Identity, "identity")

    def hosts(self) -> list[HostRecord]:
        return self._get(list[HostRecord], "hosts")

    def describe(self) -> DaemonInfo:
        return self._get(DaemonInfo, "daemon")

    def checks(self, ref: str, key: str | None) -> list[Check]:
        return self._get(list[Check], "verify", ref=ref, key=key)

    def originals(
        self, ref: str, detail: str, call: str | None = None, paths: list[str] | None = None
    ) -> Originals:
        route = _route("originals", ref=ref, detail=detail, call=call, path=paths)
        with self._request("GET", route) as answer:
            return msgspec.msgpack.decode(answer.read(), type=Originals)

    def tokens(self) -> list[TokenRecord]:
        return self._get(list[TokenRecord], "tokens")

    def create_token(self, name: str, role: str, secret: str | None = None) -> NewToken:
        fields = {"name": storable(name), "role": role, "secret": secret}
        return self._post(NewToken, "tokens", fields)

    def revoke_token(self, name: str) -> None:
        with self._request("DELETE", f"/api/v1/tokens/{_segment(name)}"):
            pass

    def order(self, ref: str, verb: str) -> SandboxRecord:
        """`verb` is pause, resume or stop."""
        return self._post(SandboxRecord, f"sandboxes/{_segment(ref)}/{_segment(verb)}", None)

    def download(self, ref: str, form: str) -> bytes:
        self._download(ref, form, file := io.BytesIO())
        return file.getvalue()

    def search(self, search: Search) -> SearchAnswer:
        return self._search(search)

    def fingerprint(self, secret: str) -> str:
        return self._post(str, "fingerprint", {"secret": secret})

    def table(self, query: str) -> list[list[Any]]:
        """The columns' names, then the rows."""
        return self._table(query)

    def overview(self, seconds: int, text: str) -> views.Overview:
        return self._get(views.Overview, "views/overview", seconds=str(seconds), text=text)

    def sandbox_page(self, text: str, offset: int) -> Page[views.SandboxRow]:
        return self._get(Page[views.SandboxRow], "views/sandboxes", text=text, offset=str(offset))

    def finding_page(self, status: str, severity: str, text: str, offset: int) -> Page[Finding]:
        wanted = {"status": status, "severity": severity, "text": text, "offset": str(offset)}
        return self._get(Page[Finding], "views/findings", **wanted)

    def finding_context(self, finding_id: str) -> views.FindingContext:
        return self._get(views.FindingContext, "views/finding", id=finding_id)

    def timeline(self, ref: str, call: str | None, offset: int | None) -> views.Timeline:
        start = None if offset is None else str(offset)
        return self._get(views.Timeline, "views/timeline", ref=ref, call=call, offset=start)

    def lane_summary(self, ref: str, call: str) -> views.LaneSummary:
        return self._get(views.LaneSummary, "views/summary", ref=ref, call=call)

    def lane_files(self, ref: str, call: str, text: str, offset: int) -> Page[views.FileRow]:
        wanted = {"ref": ref, "call": call, "text": text, "offset": str(offset)}
        return self._get(Page[views.FileRow], "views/files", **wanted)

    def lane_hosts(self, ref: str, call: str, offset: int) -> Page[views.HostRow]:
        return self._get(Page[views.HostRow], "views/hosts", ref=ref, call=call, offset=str(offset))

    def lane_events(self, ref: str, call: str, kind: str, text: str, offset: int) -> Page[Event]:
        wanted = {"ref": ref, "call": call, "kind": kind, "text": text, "offset": str(offset)}
        return self._get(Page[Event], "views/events", **wanted)

    def lane_diff(self, ref: str, call: str) -> views.Diff:
        return self._get(views.Diff, "views/diff", ref=ref, call=call)


def _segment(text: str) -> str:
    return urllib.parse.quote(storable(text), safe="")
