"""Posts each finding to the user's webhook, again and again until it is taken."""

import contextlib
import http.client
import json
import logging
import threading
import urllib.error
import urllib.request
from collections.abc import Callable
from typing import Final

from sandtrail.home.config import Config
from sandtrail.home.layout import Home
from sandtrail.home.links import dashboard_url, finding_link
from sandtrail.model.errors import SandtrailError
from sandtrail.model.findings import Finding, is_at_least
from sandtrail.model.text import printable
from sandtrail_collector.query.queries import Queries
from sandtrail_collector.sinks.lag import Lag
from sandtrail_collector.sinks.redirects import NoRedirects
from sandtrail_collector.store.positions import Positions

_PAUSE_SECONDS: Final = 0.5
_LONGEST_PAUSE_SECONDS: Final = 30.0
_SECONDS: Final = 10

log = logging.getLogger(__name__)


class Webhook:
    def __init__(self, home: Home, config: Config, reviewed: Callable[[], Queries]) -> None:
        self.lag, self.failures = Lag(), 0
        self.problem: str | None = None
        self._home, self._config, self._reviewed = home, config, reviewed
        self._opener = urllib.request.build_opener(NoRedirects)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="webhook")
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _run(self) -> None:
        pause = _PAUSE_SECONDS
        while not self._closing.wait(pause):
            try:
                self.lag.is_behind = not self._deliver()
            except (SandtrailError, OSError, http.client.HTTPException) as error:
                log.warning("the webhook is failing, and will be tried again: %s", error)
                self.lag.is_behind = True
            except Exception:
                log.exception("cannot deliver findings")
                self.lag.is_behind = True
            self.failures += self.lag.is_behind
            self.problem = (
                "the webhook is failing; see the daemon's log" if self.lag.is_behind else None
            )
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS) if self.lag.is_behind else _PAUSE_SECONDS

    def _deliver(self) -> bool:
        findings, all_taken = self._reviewed().findings(None), True
        with contextlib.closing(Positions(self._home.export_state)) as positions:
            sent = positions.of("webhook")
            for finding in sorted(findings, key=lambda finding: finding.time_ns):
                is_wanted = is_at_least(finding.severity, self._config.webhook_severity)
                if finding.id in sent or not is_wanted or self._closing.is_set():
                    continue
                try:
                    self._post(finding)
                    positions.set("webhook", finding.id)
                except urllib.error.HTTPError as error:  # one that it dislikes holds up no other
                    log.warning("the webhook answered %s, and will be tried again", error.code)
                    all_taken = False
        return all_taken

    def _post(self, finding: Finding) -> None:
        # Chat services show `text`, and would take these three for markup.
        text = printable(f"{finding.severity}: {finding.message} (sandbox {finding.sandbox})")
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        url = finding_link(dashboard_url(self._home, self._config), finding)
        body = json.dumps({"text": f"{text} {url}", "url": url, **finding.to_dict()}).encode()
        headers = {"Content-Type": "application/json", "Idempotency-Key": finding.id}
        request = urllib.request.Request(self._config.webhook or "", body, headers)
        self._opener.open(request, timeout=_SECONDS).close()
