"""Routes that take, list and remove snapshots."""

import contextlib

from sandtrail.model.errors import SandtrailError
from sandtrail.options.snapshots import Snapshot, load_snapshot, remove_snapshot, snapshot_names
from sandtrail_collector.api.access import OPERATORS, Caller
from sandtrail_collector.api.parts import Daemon
from sandtrail_collector.api.routing import Routes
from sandtrail_collector.sandboxes.requests import may_use, own_snapshot
from sandtrail_collector.sandboxes.types import Save


def add_snapshot_routes(routes: Routes, daemon: Daemon) -> None:
    home = daemon.services.home

    @routes.post("/api/v1/sandboxes/{ref}/snapshot", OPERATORS)
    def take(caller: Caller, ref: str, asked: Save) -> Snapshot:
        """Saves its memory and files. `snapshot` in a new sandbox's request restores them."""
        snapshot = daemon.launcher.reach(ref, caller).snapshot(asked.name)
        daemon.audit(caller, "snapshot", snapshot.sandbox_id, snapshot.name)
        return snapshot

    @routes.get("/api/v1/snapshots", OPERATORS)
    def snapshots(caller: Caller) -> list[Snapshot]:
        found = []
        for name in snapshot_names(home):
            with contextlib.suppress(SandtrailError):
                found.append(load_snapshot(home, name))
        return [snapshot for snapshot in found if may_use(snapshot, caller)]

    @routes.delete("/api/v1/snapshots/{name}", OPERATORS)
    def remove(caller: Caller, name: str) -> None:
        remove_snapshot(home, own_snapshot(name, caller, home).name)
        daemon.audit(caller, "remove snapshot", name)
