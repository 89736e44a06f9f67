"""Routes that hold, prune and reindex records."""

from sandtrail.model import api
from sandtrail.model.text import count
from sandtrail_collector.api.access import ADMINISTRATORS, OPERATORS, READERS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes


def add_maintenance_routes(routes: Routes, daemon: Daemon) -> None:
    @routes.get("/api/v1/holds", READERS)
    def holds() -> list[api.Hold]:
        return daemon.services.holds()

    @routes.post("/api/v1/holds", OPERATORS)
    def hold(caller: Caller, asked: api.HoldRequest) -> api.Hold:
        """Spare a record from retention, or with `release`, no longer."""
        return daemon.services.hold(caller, asked)

    @routes.post("/api/v1/prune", ADMINISTRATORS)
    def prune(caller: Caller, asked: api.PruneRequest) -> api.Pruned:
        """Apply the daemon's keep_days and keep_size. Nothing goes unless `dry_run` is false."""
        return daemon.services.prune(caller, dry_run=asked.dry_run)

    @routes.post("/api/v1/reindex", ADMINISTRATORS)
    def reindex(caller: Caller, _: api.ReindexRequest) -> api.Reindexed:
        """Load this home's journals anew. Other requests wait meanwhile."""
        loaded = daemon.services.reindex()
        daemon.audit(caller, "reindex", "", count(loaded.events, "event"))
        return loaded
