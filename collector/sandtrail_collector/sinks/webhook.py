"""Posts each finding to the user's webhook, again and again until it is accepted."""

import json
from collections.abc import Callable

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.home.links import dashboard_url, finding_link
from sandtrail.model.findings import Finding
from sandtrail.model.text import printable
from sandtrail_collector.services import Database
from sandtrail_collector.sinks.http_client import HttpClient, StatusError
from sandtrail_collector.sinks.runner import DatabaseSender
from sandtrail_collector.sinks.scan import UnsentFindings


class Webhook(DatabaseSender):
    title = "the webhook"
    longest_backoff_seconds = 30  # each round posts every refused finding again

    def __init__(self, home: Home, config: Config, database: Callable[[], Database]) -> None:
        super().__init__(home, database)
        self._config = config
        self._client = HttpClient(config.webhook or "", "its server")
        self._findings = UnsentFindings(self._positions, "webhook", config.webhook_severity)

    def _send_rows(self, database: Database) -> bool:
        refusal = None
        for finding in self._findings.due(database.store):
            self._stop_if_closing()
            self.lag.is_behind = True
            try:
                self._post(finding)
                self._findings.mark_sent([finding])
            except StatusError as error:  # one that is refused holds up no other
                refusal = error
        if refusal:
            raise refusal
        return True

    def _post(self, finding: Finding) -> None:
        # Chat services show `text`, and would take these three for markup.
        text = printable(f"{finding.severity}: {finding.message} (sandbox {finding.sandbox})")
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        url = finding_link(dashboard_url(self._home, self._config), finding)
        body = json.dumps({"text": f"{text} {url}", "url": url, **finding.to_dict()}).encode()
        self._client.post(body, {"Content-Type": "application/json", "Idempotency-Key": finding.id})
