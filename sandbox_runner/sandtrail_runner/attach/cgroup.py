"""Records a cgroup that something else made, without disturbing it."""

import contextlib
import os
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import storable
from sandtrail.options.checks import MAX_LABELS
from sandtrail.protocol import control
from sandtrail.record.redaction import Redactor
from sandtrail_probes.ebpf import running
from sandtrail_probes.ebpf.decoder import Decoder
from sandtrail_probes.ebpf.views import AttachedViews
from sandtrail_runner.attach import containers
from sandtrail_runner.host.cgroups import Hierarchy, hierarchy_of
from sandtrail_runner.recording.base import Host, Recording, Replies
from sandtrail_runner.recording.ebpf import Probing

_CHECK_SECONDS: Final = 1


class AttachedCgroup(Recording):
    def __init__(self, request: control.Attach, host: Host) -> None:
        super().__init__(host)
        options = request.options
        if os.geteuid():
            raise SandtrailError(
                "attach records with eBPF, which only root may load; use sudo, or launch the "
                "command under gVisor with `sandtrail run`, which needs no root"
            )
        self._cgroup = _find_cgroup(request)
        self._identity = self._cgroup.stat().st_ino
        container, room = request.container, MAX_LABELS - len(options.labels)
        known = container and containers.identity_of(container, self._cgroup, room)
        if known and not options.name:
            self._claim_a_name(known.name)
        else:
            self._claim(options.name or f"attached-{self._id[:6]}")
        decoder = Decoder(self._processes, AttachedViews(self._processes), launched=False)
        depth = min((each.pid_depth for each in running.processes_in(self._cgroup)), default=0)
        self._probing = Probing(self._loop, decoder, self._cgroup, depth, options.probes)
        self._cleanup.callback(self._probing.end)
        record = self._describe_other(
            "ebpf", f"cgroup {storable(str(self._cgroup))}", options.labels
        )
        if container and known:
            record.image, record.labels = (
                storable(container.image) or None,
                known.labels | options.labels,
            )
            record.notes += filter(None, [known.note])
            if container.place:
                record.attached_to = storable(f"container {container.place}{container.name}")
        # Listed after the probes are live, so that no process falls between the two.
        decoder.add_running(running.processes_in(self._cgroup), depth)
        patterns = [*self._config.redact, *options.redact]
        self._open_record(record, Redactor(self._home.fingerprint_key(), patterns), options.rules)
        self._check_on_the_cgroup()

    def _check_on_the_cgroup(self) -> None:
        try:
            is_there = self._cgroup.stat().st_ino == self._identity
        except FileNotFoundError:
            is_there = False
        if is_there:
            self._loop.after(_CHECK_SECONDS, self._check_on_the_cgroup)
        else:
            self._stop("its cgroup was removed")

    def _host_pids(self) -> list[int]:
        pids = list[int]()
        for folder, _, _ in os.walk(self._cgroup):
            with contextlib.suppress(OSError):
                pids += map(int, Path(folder, "cgroup.procs").read_text().split())
        return pids

    def _finish(self) -> Replies:
        self._probing.end()
        return self._close_record(self._stop_reason or "stopped")


def _find_cgroup(request: control.Attach) -> Path:
    tree = hierarchy_of(None)
    if tree is None:
        raise SandtrailError("no cgroup v2 tree is mounted, and the probes are filtered by one")
    if request.container is not None:
        folder = containers.cgroup_of(request.container, tree.mount)
    elif request.pid is not None:
        folder = _of_process(request.pid, tree)
    else:
        given = Path(request.cgroup or "/")
        below_the_mount = given.is_relative_to("/sys/fs/cgroup") or given.is_relative_to(tree.mount)
        folder = (given if below_the_mount else tree.mount / str(given).lstrip("/")).resolve()
    if not (folder / "cgroup.controllers").exists():
        raise SandtrailError(f"{folder} is no version 2 cgroup; give a folder below {tree.mount}")
    if folder == tree.mount or not (folder / "cgroup.type").exists():
        raise SandtrailError(
            "that is the root cgroup, which would record the whole machine; "
            "put the workload in a cgroup of its own"
        )
    if tree.own.is_relative_to(folder):
        raise SandtrailError(f"this command runs in {folder} itself; attach from outside it")
    return folder


def _of_process(pid: int, tree: Hierarchy) -> Path:
    try:
        membership = Path(f"/proc/{pid}/cgroup").read_text(errors="surrogateescape")
    except OSError as error:
        raise SandtrailError(
            f"there is no process {pid}; give a pid as this host sees it"
        ) from error
    path = next((line[4:] for line in membership.splitlines() if line.startswith("0::/")), "")
    return (tree.mount / path).resolve()
