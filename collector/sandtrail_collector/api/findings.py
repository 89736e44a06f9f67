"""Routes that list, triage and look for findings."""

from sandtrail import Finding
from sandtrail.model import api
from sandtrail_collector.api.access import OPERATORS, READERS, USERS, Caller
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.investigation.investigator import Investigation


def finding_routes(investigation: Investigation, audit: Audit) -> Routes:
    routes = Routes()

    @routes.get("/findings", USERS + READERS)
    def findings(ref: str | None = None) -> list[Finding]:
        queries = investigation.reviewed()
        return queries.findings(queries.resolve(ref) if ref else None)

    @routes.post("/triage", OPERATORS)
    def triage(caller: Caller, asked: api.Judgement) -> Finding:
        finding = investigation.triage(asked.id, asked.status, asked.reason, caller.name)
        audit.note(caller, "triage", finding.id, asked.status)
        return finding

    @routes.post("/scan", OPERATORS)
    def scan(caller: Caller, asked: api.Scan) -> list[Finding]:
        found = investigation.scan(asked.ref, asked.rules)
        audit.note(caller, "scan", asked.ref or "")
        return found

    @routes.post("/fingerprint", OPERATORS)
    def fingerprint(caller: Caller, asked: api.Guess) -> str:
        """The text to search for. It can confirm a guessed secret, so viewers are refused."""
        text = investigation.fingerprint(asked.secret)
        audit.note(caller, "fingerprint", text)
        return text

    return routes
