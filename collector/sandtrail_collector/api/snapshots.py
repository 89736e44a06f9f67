"""Routes that take, list and remove snapshots."""

import contextlib

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.snapshots import Snapshot, load_snapshot, remove_snapshot, snapshot_names
from sandtrail_collector.api.access import OPERATORS, Caller
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.sandboxes.launcher import Launcher
from sandtrail_collector.sandboxes.requests import may_use, own_snapshot
from sandtrail_collector.sandboxes.types import Save


def snapshot_routes(home: Home, launcher: Launcher, audit: Audit) -> Routes:
    routes = Routes()

    @routes.post("/sandboxes/{ref}/snapshot", OPERATORS)
    def take(caller: Caller, ref: str, asked: Save) -> Snapshot:
        """Saves its memory and files. `snapshot` in a new sandbox's request restores them."""
        snapshot = launcher.reach(ref, caller).snapshot(asked.name)
        audit.note(caller, "snapshot", snapshot.sandbox_id, snapshot.name)
        return snapshot

    @routes.get("/snapshots", OPERATORS)
    def snapshots(caller: Caller) -> list[Snapshot]:
        found = []
        for name in snapshot_names(home):
            with contextlib.suppress(SandtrailError):
                found.append(load_snapshot(home, name))
        return [snapshot for snapshot in found if may_use(snapshot, caller)]

    @routes.delete("/snapshots/{name}", OPERATORS)
    def remove(caller: Caller, name: str) -> None:
        remove_snapshot(home, own_snapshot(name, caller, home).name)
        audit.note(caller, "remove snapshot", name)

    return routes
