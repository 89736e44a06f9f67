"""Posts each finding and waiting approval to the user's webhook, until it is accepted."""

import html
import json
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.home.links import approval_link, dashboard_url, finding_link
from sandtrail.model.api import ApprovalList
from sandtrail.model.approvals import Approval
from sandtrail.model.findings import Finding
from sandtrail.model.text import count, printable, shorten, time_left
from sandtrail_collector.services import Database
from sandtrail_collector.sinks.http_client import HttpClient, StatusError
from sandtrail_collector.sinks.runner import DatabaseSender, LastingError, Round, Sender
from sandtrail_collector.sinks.scan import UnsentFindings

_POSTED: Final = "webhook approval"
_CHAT_CHARS: Final = 500
_ABOUT_THE_BODY: Final = (400, 413, 422)
_ABOUT_THE_URL: Final = (401, 404, 405, 410)
_MAX_REFUSALS: Final = 10  # of one finding, until the daemon restarts


class Webhook(DatabaseSender):
    title = "the webhook"
    longest_backoff_seconds = 30  # each round posts every refused finding again

    def __init__(self, home: Home, config: Config, database: Callable[[], Database]) -> None:
        super().__init__(home, database)
        self._config = config
        self._client = HttpClient(config.webhook or "", "its server")
        self._findings = UnsentFindings(
            self._positions, "webhook", config.webhook_severity, alerts=True
        )
        self._refused = Counter[str]()  # by finding

    def _send_due(self) -> Round:
        super()._send_due()
        if not (given_up := sum(n >= _MAX_REFUSALS for n in self._refused.values())):
            return Round()
        return Round(
            problem=f"the webhook has given up on {count(given_up, 'finding')} that its server "
            "refuses; a restart of the daemon offers them again"
        )

    def _send_rows(self, database: Database) -> bool:
        refusal = None
        for finding in self._findings.due(database.store):
            self._stop_if_closing()
            if self._refused[finding.id] >= _MAX_REFUSALS:
                continue
            self.lag.is_behind = True
            try:
                self._post(finding)
                self._findings.mark_sent([finding])
                del self._refused[finding.id]
            except StatusError as error:  # one that is refused holds up no other
                if error.status in _ABOUT_THE_URL:
                    raise LastingError(str(error)) from None
                self._refused[finding.id] += error.status in _ABOUT_THE_BODY
                refusal = error
        if refusal:
            raise refusal
        return True

    def _post(self, finding: Finding) -> None:
        text = f"{finding.severity}: {finding.message} ({_where(finding)})"
        url = finding_link(dashboard_url(self._home, self._config), finding)
        _post(self._client, "finding", text, url, finding.to_dict())


class ApprovalWebhook(Sender):
    """Has its own thread and needs no database, so that no backlog of findings delays a post."""

    title = "the webhook for approvals"
    longest_backoff_seconds = 4  # the act is denied if this takes long

    def __init__(self, home: Home, config: Config, waiting: Callable[[], ApprovalList]) -> None:
        super().__init__(home)
        self._config, self._waiting = config, waiting
        self._client = HttpClient(config.webhook or "", "its server")

    def _send_due(self) -> Round:
        refusal = None
        for approval in self._waiting().approvals:
            self._stop_if_closing()
            if self._positions.get(_POSTED, approval.id) is None:
                try:
                    self._post(approval)
                    self._positions.set(_POSTED, approval.id)
                except StatusError as error:
                    refusal = error
        if refusal:
            raise refusal
        return Round()

    def _post(self, approval: Approval) -> None:
        # The id and the commands come before any captured text, which could imitate them.
        left = time_left(approval.expires_ns - time.time_ns())
        text = (
            f"Approval {approval.id} is denied in {left} unless you answer: "
            f"`sandtrail approve {approval.id}` or `sandtrail deny {approval.id}`. "
            f"{approval.severity}: {shorten(approval.message, _CHAT_CHARS)} ({_where(approval)})"
        )
        if approval.command:
            text += f"; command: {shorten(approval.command, _CHAT_CHARS)}"
        url = approval_link(dashboard_url(self._home, self._config), approval.id)
        _post(self._client, "approval", f"{text}; dashboard:", url, approval.to_dict())


def _where(subject: Finding | Approval) -> str:
    names = ("sandbox", "host", "user", "repository", "agent")
    return ", ".join(f"{name} {value}" for name in names if (value := getattr(subject, name)))


def _post(client: HttpClient, kind: str, text: str, url: str, fields: dict[str, Any]) -> None:
    # Chat services show `text`, and would take &, < and > for markup.
    text = f"{html.escape(printable(text), quote=False)} {url}"
    body = json.dumps({"type": kind, "text": text, "url": url, **fields}).encode()
    client.post(body, {"Content-Type": "application/json", "Idempotency-Key": fields["id"]})
