"""A sandbox's layout, as the OCI specification that runsc reads."""

import os
from typing import Any

from sandtrail.model.events import WORKSPACE
from sandtrail_probes.init_protocol import (
    INIT_CAPABILITIES,
    INIT_IN_SANDBOX,
    PREINIT_CAPABILITIES,
    PREINIT_IN_SANDBOX,
)
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.rootfs.host_root import HOSTNAME
from sandtrail_runner.rootfs.layout import SCRATCH_FOLDERS, Layout


def terminal_process() -> dict[str, Any]:
    return _process([INIT_IN_SANDBOX, "terminal"], INIT_CAPABILITIES) | {"terminal": True}


def _preinit_process(layout: Layout) -> dict[str, Any]:
    """Two binds in the specification would be two file systems, with a cache and locks each."""
    steps = [
        *(["layer", path] for path in layout.layers),
        *(["folder", path] for path in layout.folders),
        *(["link", path, text] for path, text in layout.links.items()),
        *([["bind", WORKSPACE, layout.host_path]] if layout.host_path else []),
    ]
    words = [word for step in steps for word in step]
    return _process([PREINIT_IN_SANDBOX, *words], PREINIT_CAPABILITIES)


def _process(argv: list[str], capabilities: list[str]) -> dict[str, Any]:
    return {
        "args": argv,
        "cwd": "/",
        "env": ["HOME=/"],
        "user": {"uid": 0, "gid": 0},
        "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), capabilities),
    }


def read_only_views(launch: Launch) -> dict[str, str]:
    """For each read-only source, where the supervisor will mount it read-only on the host."""
    (folder := launch.folder / "read-only").mkdir()
    views: dict[str, str] = {}
    for path in dict.fromkeys(bind.source for bind in launch.layout.binds if bind.read_only):
        place = folder / str(len(views))
        place.mkdir() if os.path.isdir(path) else place.touch()
        views[path] = str(place)
    return views


def oci_spec(
    layout: Layout, views: dict[str, str], network: str | None, when_writable: list[str]
) -> dict[str, Any]:
    def mount(kind: str, source: str, destination: str, *options: str) -> dict[str, Any]:
        return {"type": kind, "source": source, "destination": destination, "options": options}

    owner = (f"uid={layout.uid}", f"gid={layout.gid}")
    mounts = [
        mount("proc", "proc", "/proc"),
        mount("tmpfs", "tmpfs", "/dev/shm", "mode=1777"),
        *(
            mount("tmpfs", "tmpfs", folder, "mode=1777" if folder == "/tmp" else "mode=700", *owner)
            for folder in SCRATCH_FOLDERS
            # Of two mounts in one place, runsc may put either on top.
            if all(bind.destination != folder for bind in layout.binds)
        ),
        *(
            mount("bind", views[bind.source], bind.destination, "rbind", "ro")
            if bind.read_only
            else mount("bind", bind.source, bind.destination, "rbind", "rw", *when_writable)
            for bind in layout.binds
        ),
    ]
    return {
        "ociVersion": "1.0.2",
        "hostname": HOSTNAME,
        "root": {"path": str(layout.root), "readonly": False},
        "mounts": mounts,
        "process": _preinit_process(layout),
        "linux": {
            "namespaces": [
                *({"type": kind} for kind in ("pid", "mount", "ipc", "uts")),
                {"type": "network", "path": network or ""},
            ]
        },
    }
