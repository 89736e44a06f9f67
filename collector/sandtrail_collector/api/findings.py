"""Routes that list, triage and look for findings."""

from typing import Annotated

from fastapi import APIRouter, Response

from sandtrail import Finding
from sandtrail.model import api
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.schemas import described
from sandtrail_collector.api.wire import as_json, json_body
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.investigation.investigator import Investigation


def finding_routes(investigation: Investigation, audit: Audit) -> APIRouter:
    routes = APIRouter()

    @routes.get("/findings", **described(list[Finding]))
    def findings(ref: str | None = None) -> Response:
        queries = investigation.reviewed()
        return as_json(queries.findings(queries.resolve(ref) if ref else None))

    @routes.post("/triage", **described(Finding, api.Judgement))
    def triage(
        caller: Caller, asked: Annotated[api.Judgement, json_body(api.Judgement)]
    ) -> Response:
        finding = investigation.triage(asked.id, asked.status, asked.reason, caller.name)
        audit.note(caller, "triage", finding.id, asked.status)
        return as_json(finding)

    @routes.post("/scan", **described(list[Finding], api.Scan))
    def scan(caller: Caller, asked: Annotated[api.Scan, json_body(api.Scan)]) -> Response:
        found = investigation.scan(asked.ref, asked.rules)
        audit.note(caller, "scan", asked.ref or "")
        return as_json(found)

    @routes.post("/fingerprint", **described(str, api.Guess))
    def fingerprint(caller: Caller, asked: Annotated[api.Guess, json_body(api.Guess)]) -> Response:
        """The text to search for. It can confirm a guessed secret, so viewers are refused."""
        text = investigation.fingerprint(asked.secret)
        audit.note(caller, "fingerprint", text)
        return as_json(text)

    return routes
