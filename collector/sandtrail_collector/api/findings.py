"""Routes that list, triage and look for findings."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Response

from sandtrail import api_types
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.wire import as_json, converted
from sandtrail_collector.audit import Audit
from sandtrail_collector.investigation import Investigation


def finding_routes(investigation: Investigation, audit: Audit) -> APIRouter:
    routes = APIRouter()

    @routes.get("/findings")
    def findings(ref: str | None = None) -> Response:
        queries = investigation.reviewed()
        return as_json(queries.findings(queries.resolve(ref) if ref else None))

    @routes.post("/triage")
    def triage(
        caller: Caller,
        id: Annotated[str, Body(min_length=1)],
        status: Annotated[str, Body()],
        reason: Annotated[str | None, Body()] = None,
    ) -> Response:
        finding = investigation.triage(id, status, reason, caller.name)
        audit.note(caller, "triage", finding.id, status)
        return as_json(finding)

    @routes.post("/scan")
    def scan(caller: Caller, body: Annotated[dict[str, Any], Body()]) -> Response:
        asked = converted(body, api_types.Scan)
        found = investigation.scan(asked.ref, asked.rules)
        audit.note(caller, "scan", asked.ref or "")
        return as_json(found)

    @routes.post("/fingerprint")
    def fingerprint(
        caller: Caller, secret: Annotated[str, Body(embed=True, min_length=1, max_length=65536)]
    ) -> Response:
        """The text to search for. It can confirm a guessed secret, so viewers are refused."""
        text = investigation.fingerprint(secret)
        audit.note(caller, "fingerprint", text)
        return as_json(text)

    return routes
