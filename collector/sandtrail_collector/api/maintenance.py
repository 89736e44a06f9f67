"""Routes that hold, prune and reindex records."""

from sandtrail.model.maintenance import (
    Hold,
    HoldRequest,
    Pruned,
    PruneRequest,
    Reindexed,
    ReindexRequest,
)
from sandtrail.model.text import count
from sandtrail_collector.api.access import ADMINISTRATORS, OPERATORS, READERS, Caller
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.services import Services


def maintenance_routes(services: Services, audit: Audit) -> Routes:
    routes = Routes()

    @routes.get("/holds", READERS)
    def holds() -> list[Hold]:
        return services.holds()

    @routes.post("/holds", OPERATORS)
    def hold(caller: Caller, asked: HoldRequest) -> Hold:
        """Spare a record from retention, or with `release`, no longer."""
        return services.hold(caller, asked)

    @routes.post("/prune", ADMINISTRATORS)
    def prune(caller: Caller, asked: PruneRequest) -> Pruned:
        """Apply the daemon's keep_days and keep_size. Nothing goes unless `dry_run` is false."""
        return services.prune(caller, dry_run=asked.dry_run)

    @routes.post("/reindex", ADMINISTRATORS)
    def reindex(caller: Caller, _: ReindexRequest) -> Reindexed:
        """Load this home's journals anew. Other requests wait meanwhile."""
        loaded = services.reindex()
        audit.note(caller, "reindex", "", count(loaded.events, "event"))
        return loaded

    return routes
