"""A container as its owner knows it. Docker puts none of that into the bundle, and containerd
leaves out the labels."""

import contextlib
import subprocess
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from sandtrail.model.text import shorten, storable
from sandtrail_runner.attach import pod_names
from sandtrail_runner.containers.bundle import Bundle

_MAX_LABELS: Final = 48
_MAX_LABEL_CHARS: Final = 512
_CTR_SECONDS: Final = 30
_FIRST_LABELS: Final = ("k8s.", "container.", "sandtrail.", "com.docker.")
_CRIS_OWN: Final = ("io.kubernetes.", "io.cri-containerd.")  # they repeat the names


class _Healthcheck(msgspec.Struct, rename="pascal"):
    test: list[str] | None = None


class _Config(msgspec.Struct, rename="pascal"):
    image: str | None = None
    labels: dict[str, str] | None = None
    healthcheck: _Healthcheck | None = None
    shell: list[str] | None = None


class _Docker(msgspec.Struct, rename="pascal"):
    name: str
    config: _Config


class _Containerd(msgspec.Struct, rename="pascal"):
    image: str | None = None
    labels: dict[str, str] | None = None


class Identity(NamedTuple):
    name: str
    image: str | None
    labels: dict[str, str]  # all of them, and the annotations
    health_check: list[str] | None = None
    note: str | None = None

    def labels_to_keep(self, container_id: str) -> dict[str, str]:
        """The names, Sandtrail's and Compose's come first, as an image may bring any number."""
        keys = sorted(self.labels, key=lambda key: not key.startswith(_FIRST_LABELS))
        kept = {key: self.labels[key] for key in keys[:_MAX_LABELS]} | {
            "container.id": container_id
        }
        return {_bounded(key): _bounded(value) for key, value in kept.items()}


def identify_in_a_pod(container_id: str, bundle: Bundle, pod: Identity) -> Identity:
    """With the labels of `pod`, which cannot take the place of the names."""
    annotations = pod_names.cri_annotations(bundle.annotations)
    names = pod_names.pod_labels(annotations)
    name = pod_names.pod_name(names, annotations, container_id) or pod_names.short_id(container_id)
    given = (pod.labels | bundle.annotations).items()
    labels = {key: value for key, value in given if not key.startswith(_CRIS_OWN)} | names
    return Identity(name, annotations.get("image-name") or pod.image, labels, note=pod.note)


def identify(container_id: str, bundle: Bundle, shim: int) -> Identity:
    if not (docker := _dockers_record(container_id, bundle)):
        identity = _ask_containerd(container_id, bundle, shim)
        return identify_in_a_pod(container_id, bundle, identity) if bundle.is_a_pod else identity
    config, check = docker.config, None
    if config.healthcheck and (test := config.healthcheck.test):
        shell = config.shell or ["/bin/sh", "-c"]
        check = {"CMD": test[1:], "CMD-SHELL": [*shell, *test[1:]]}.get(test[0])
    labels = (config.labels or {}) | bundle.annotations
    return Identity(docker.name.lstrip("/"), config.image, labels, check)


def _dockers_record(container_id: str, bundle: Bundle) -> _Docker | None:
    """It lies beside the container's /etc/hostname. Docker's API would wait for the start."""
    sources = map(bundle.source_of, ("/etc/hostname", "/etc/hosts", "/etc/resolv.conf"))
    for folder in (Path(source).parent for source in sources if source):
        with contextlib.suppress(OSError, msgspec.DecodeError):
            text = (folder.parent / container_id / "config.v2.json").read_bytes()
            return msgspec.json.decode(text, type=_Docker)
    return None


def _ask_containerd(container_id: str, bundle: Bundle, shim: int) -> Identity:
    """The shim's command line says which containerd, and its client lies beside the shim."""
    known, note = _Containerd(), None
    try:
        words = Path(f"/proc/{shim}/cmdline").read_text().split("\0")
        place = [f"-{flag}={words[words.index(flag) + 1]}" for flag in ("-address", "-namespace")]
        ctr = Path(f"/proc/{shim}/exe").readlink().with_name("ctr")
        command = [str(ctr), *place, "containers", "info", container_id]
        said = subprocess.check_output(command, timeout=_CTR_SECONDS)
        known = msgspec.json.decode(said, type=_Containerd)
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        note = f"its labels are not known, as containerd's `ctr` did not give them ({error})"
    labels = (known.labels or {}) | bundle.annotations
    name = labels.get("nerdctl/name") or pod_names.short_id(container_id)
    return Identity(name, known.image, labels, note=note)


def _bounded(text: str) -> str:
    return shorten(storable(text), _MAX_LABEL_CHARS)
