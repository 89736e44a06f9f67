"""Routes that hold, prune and reindex records."""

from typing import Annotated

from fastapi import APIRouter, Response

from sandtrail.model.maintenance import (
    Hold,
    HoldRequest,
    Pruned,
    PruneRequest,
    Reindexed,
    ReindexRequest,
)
from sandtrail.model.text import count
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.schemas import described
from sandtrail_collector.api.wire import as_json, json_body
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.services import Services


def upkeep_routes(services: Services, audit: Audit) -> APIRouter:
    routes = APIRouter()

    @routes.get("/holds", **described(list[Hold]))
    def holds() -> Response:
        return as_json(services.holds())

    @routes.post("/holds", **described(Hold, HoldRequest))
    def hold(caller: Caller, asked: Annotated[HoldRequest, json_body(HoldRequest)]) -> Response:
        """Spare a record from retention, or with `release`, no longer."""
        return as_json(services.hold(caller, asked))

    @routes.post("/prune", **described(Pruned, PruneRequest))
    def prune(caller: Caller, asked: Annotated[PruneRequest, json_body(PruneRequest)]) -> Response:
        """Apply the daemon's keep_days and keep_size. Nothing goes unless `dry_run` is false."""
        return as_json(services.prune(caller, dry_run=asked.dry_run))

    @routes.post("/reindex", **described(Reindexed, ReindexRequest))
    def reindex(
        caller: Caller, _: Annotated[ReindexRequest, json_body(ReindexRequest)]
    ) -> Response:
        """Load this home's journals anew. Other requests wait meanwhile."""
        loaded = services.reindex()
        audit.note(caller, "reindex", "", count(loaded.events, "event"))
        return as_json(loaded)

    return routes
