"""Routes that list and look for findings."""

from sandtrail import Finding
from sandtrail.model import api
from sandtrail_collector.api.access import OPERATORS, READERS, USERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes


def add_finding_routes(routes: Routes, daemon: Daemon) -> None:
    @routes.get("/api/v1/findings", USERS + READERS)
    def findings(ref: str | None = None) -> list[Finding]:
        queries = daemon.investigation.reviewed(ref)
        return queries.findings(queries.resolve(ref) if ref else None)

    @routes.post("/api/v1/scan", OPERATORS)
    def scan(caller: Caller, asked: api.Scan) -> list[Finding]:
        found = daemon.investigation.scan(asked.ref, asked.rules)
        daemon.audit(caller, "scan", asked.ref or "")
        return found

    @routes.post("/api/v1/fingerprint", OPERATORS)
    def fingerprint(caller: Caller, asked: api.Guess) -> str:
        """The text to search for. It can confirm a guessed secret, so viewers are refused."""
        text = daemon.investigation.fingerprint(asked.secret)
        daemon.audit(caller, "fingerprint", text)
        return text
