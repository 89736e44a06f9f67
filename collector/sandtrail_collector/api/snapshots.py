"""Routes that take, list and remove snapshots."""

import contextlib
from typing import Annotated

from fastapi import APIRouter, Response

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.snapshots import Snapshot, load_snapshot, remove_snapshot, snapshot_names
from sandtrail_collector.api.access import Caller
from sandtrail_collector.api.schemas import described
from sandtrail_collector.api.wire import as_json, json_body
from sandtrail_collector.ingest.audit import Audit
from sandtrail_collector.sandboxes.launcher import Launcher
from sandtrail_collector.sandboxes.requests import may_use, own_snapshot
from sandtrail_collector.sandboxes.types import Save


def snapshot_routes(home: Home, launcher: Launcher, audit: Audit) -> APIRouter:
    routes = APIRouter()

    @routes.post("/sandboxes/{ref}/snapshot", **described(Snapshot, Save))
    def take(caller: Caller, ref: str, asked: Annotated[Save, json_body(Save)]) -> Response:
        """Saves its memory and files. `snapshot` in a new sandbox's request restores them."""
        snapshot = launcher.reach(ref, caller)._snapshot(asked.name)
        audit.note(caller, "snapshot", snapshot.sandbox_id, snapshot.name)
        return as_json(snapshot)

    @routes.get("/snapshots", **described(list[Snapshot]))
    def snapshots(caller: Caller) -> Response:
        found = []
        for name in snapshot_names(home):
            with contextlib.suppress(SandtrailError):
                found.append(load_snapshot(home, name))
        return as_json([snapshot for snapshot in found if may_use(snapshot, caller)])

    @routes.delete("/snapshots/{name}", **described(None))
    def remove(caller: Caller, name: str) -> None:
        remove_snapshot(home, own_snapshot(name, caller, home).name)
        audit.note(caller, "remove snapshot", name)

    return routes
