"""A running container's cgroup, and the name and labels of its record."""

import contextlib
import os
import re
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import count, storable
from sandtrail.options.checks import MAX_LABEL_CHARS, MAX_LABELS
from sandtrail.protocol.control import Container
from sandtrail_runner.attach.pod_names import Identity, record_name

# How Docker, containerd, CRI-O, Podman and runc name a cgroup, with and without systemd.
_FOLDER: Final = re.compile(
    r"(?:docker|cri-containerd|crio|libpod|nerdctl|runc)-(.+?)(?:\.scope)?|(.+)"
)
_LONG_ID: Final = re.compile(r"[0-9a-f]{64}")
_HAS_ITS_OWN_KERNEL: Final = re.compile(r"runsc|gvisor|sandtrail|kata|krun|firecracker")
_POD_LABELS: Final = {
    "k8s.namespace.name": "io.kubernetes.pod.namespace",
    "k8s.pod.name": "io.kubernetes.pod.name",
    "k8s.container.name": "io.kubernetes.container.name",
}


def cgroup_of(container: Container, mount: Path) -> Path:
    """Found by its name and never by a pid, which may be of another machine."""
    if _HAS_ITS_OWN_KERNEL.search(container.runtime):
        raise _out_of_sight(container)
    found = _folders_of(container, mount)
    if len(found) != 1 and container.place:
        raise SandtrailError(
            f"{container.place}{container.name} has {len(found) or 'no'} cgroups on this machine; "
            "run this where the engine runs, or give --cgroup"
        )
    if len(found) != 1:
        failures = f" ({'; '.join(container.failures)})" if container.failures else ""
        raise SandtrailError(
            f"{len(found) or 'no'} running containers have the name or id {container.id!r}"
            f"{failures}; give its whole name or id, or --pid"
        )
    # gVisor may be installed under any name. Under runc, only the workload would be called so.
    is_runc = re.search(r"\b(runc|crun)\b", container.runtime)
    if not is_runc and b"runsc-sandbox" in _programs_in(found[0]):
        raise _out_of_sight(container)
    return found[0]


def identity_of(container: Container, cgroup: Path, room: int = MAX_LABELS) -> Identity:
    """`room` is how many labels the record can still take."""
    whole = None if container.place else _LONG_ID.search(cgroup.name)  # its start was given
    id = whole[0] if whole else container.id
    own, name = {"container.id": id}, container.name or id
    name = name[:12] if _LONG_ID.fullmatch(name) else name
    if all(key in container.labels for key in _POD_LABELS.values()):
        pod = {label: container.labels[key] for label, key in _POD_LABELS.items()}
        own, name = own | pod, record_name(*pod.values())
    # An image may bring any labels, so none passes for ours. A long one is left out whole,
    # because half a secret would not be redacted.
    theirs = sorted(container.labels.items(), key=lambda it: not it[0].startswith("com.docker."))
    fitting = [
        (storable(key), storable(value))
        for key, value in theirs
        if key and key not in own and not key.startswith("sandtrail.")
        if len(key + value) <= MAX_LABEL_CHARS
    ][: max(0, room - len(own))]
    note = None
    if left_out := len(theirs) - len(fitting):
        note = f"{count(left_out, 'label')} of the container left out"
    elif container.failures:
        note = f"its name and labels are not known ({'; '.join(container.failures)})"
    return Identity(re.sub(r"[^A-Za-z0-9_.-]", "_", name), own | dict(fitting), note)


def _folders_of(container: Container, mount: Path) -> list[Path]:
    if container.cgroup.startswith("/"):
        return [(mount / container.cgroup.lstrip("/")).resolve()]
    _, *unit = container.cgroup.split(":")  # systemd's form is SLICE:PREFIX:NAME
    given = f"{'-'.join(filter(None, unit))}.scope" if unit else Path(container.cgroup).name
    found = []
    for parent, children, _ in os.walk(mount):
        for child in list(children):
            folder = Path(parent, child)
            if child == given if given else _is_named_after(folder, container.id):
                found.append(folder)
                children.remove(child)
    return found


def _is_named_after(folder: Path, wanted: str) -> bool:
    match = _FOLDER.fullmatch(folder.name)
    if _LONG_ID.fullmatch(own_id := match[1] or match[2] if match else ""):
        return len(wanted) >= 4 and own_id.startswith(wanted.lower())
    # A folder without processes, such as `docker`, only holds the cgroups of others.
    return own_id == wanted and bool(_programs_in(folder))


def _programs_in(folder: Path) -> list[bytes]:
    programs = []
    with contextlib.suppress(OSError):
        for pid in (folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(OSError):
                programs.append(Path(f"/proc/{pid}/cmdline").read_bytes().partition(b"\0")[0])
    return programs


def _out_of_sight(container: Container) -> SandtrailError:
    return SandtrailError(
        f"{container.name or container.id} runs on a kernel of its own, which eBPF cannot see "
        "into; start it with Sandtrail's runtime instead (`sandtrail runtime --help`)"
    )
