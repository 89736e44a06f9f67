"""Which Kubernetes container an id stands for, by the annotations in its OCI bundle."""

import hashlib
import os
import re
from typing import Final, NamedTuple

import msgspec

from sandtrail.model.text import storable
from sandtrail.options.checks import NAME
from sandtrail_runner.host.rights import opened

PAUSE: Final = "POD"  # Kubernetes allows no capitals in the name of a real container
_ID: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,254}")  # one part of a path, and never ".."
_MAX_SPEC_BYTES: Final = 16 * 1024 * 1024
_MAX_NAME_CHARS: Final = 63
_MAX_VALUE_CHARS: Final = 512
_CRI: Final = "io.kubernetes.cri."
_POD_LABELS: Final = {
    "k8s.namespace.name": "sandbox-namespace",
    "k8s.pod.name": "sandbox-name",
    "k8s.pod.uid": "sandbox-uid",
}
_CONTAINER_LABELS: Final = {
    "k8s.container.name": "container-name",
    "container.image.name": "image-name",
}


class _Spec(msgspec.Struct):
    annotations: dict[str, str] = {}


class Identity(NamedTuple):
    name: str  # as wished for; it may be taken, or be no valid name
    labels: dict[str, str]
    note: str | None = None


class PodNames:
    """Names the containers of one sandbox.

    The first id comes before any workload has run, and settles which pod this is. Later ones
    cannot make it another.
    """

    def __init__(self, bundles: str) -> None:
        self._bundles = bundles
        self._pod_id: str | None = None
        self._pod_labels: dict[str, str] = {}

    def identify(self, container_id: str) -> Identity:
        own = {"container.id": storable(container_id[:_MAX_VALUE_CHARS])} if container_id else {}
        try:
            annotations, problem = self._annotations(container_id), None
        except (OSError, ValueError) as error:
            annotations, problem = {}, getattr(error, "strerror", None) or str(error)
        if self._pod_id is None:
            self._pod_id = annotations.get("sandbox-id", container_id)
        if annotations.get("sandbox-id") != self._pod_id:
            annotations, problem = {}, problem or "it is not of this pod"
        self._pod_labels = self._pod_labels or _labels(annotations, _POD_LABELS)
        labels = self._pod_labels | _labels(annotations, _CONTAINER_LABELS) | own
        note = problem and storable(f"its bundle in {self._bundles} does not name it: {problem}")
        if not (name := pod_name(labels, annotations, container_id)):
            # That is as it should be on a host without Kubernetes.
            return Identity(
                short_id(container_id), labels, note if os.path.exists(self._bundles) else None
            )
        return Identity(name, labels, note)

    def _annotations(self, container_id: str) -> dict[str, str]:
        if not _ID.fullmatch(container_id):
            raise ValueError("its id is no folder's name")
        with (
            opened(f"{self._bundles}/{container_id}", flags=os.O_RDONLY) as bundle,
            opened("config.json", bundle, os.O_RDONLY) as fd,
        ):
            text = os.read(fd, _MAX_SPEC_BYTES)
        try:
            annotations = msgspec.json.decode(text, type=_Spec).annotations
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError("config.json is no OCI configuration") from error
        return cri_annotations(annotations)


def cri_annotations(annotations: dict[str, str]) -> dict[str, str]:
    return {k.removeprefix(_CRI): v for k, v in annotations.items() if k.startswith(_CRI)}


def short_id(container_id: str) -> str:
    return container_id[:12] if re.fullmatch("[0-9a-f]{64}", container_id) else container_id


def pod_labels(annotations: dict[str, str]) -> dict[str, str]:
    return _labels(annotations, _POD_LABELS | _CONTAINER_LABELS)


def pod_name(labels: dict[str, str], annotations: dict[str, str], container_id: str) -> str | None:
    namespace, pod = labels.get("k8s.namespace.name"), labels.get("k8s.pod.name")
    is_pause = annotations.get("container-type") == "sandbox"
    container = PAUSE if is_pause else labels.get("k8s.container.name", short_id(container_id))
    return record_name(namespace, pod, container) if namespace and pod else None


def _labels(annotations: dict[str, str], wanted: dict[str, str]) -> dict[str, str]:
    values = {label: annotations.get(key) for label, key in wanted.items()}
    return {label: storable(value[:_MAX_VALUE_CHARS]) for label, value in values.items() if value}


def record_name(namespace: str, pod: str, container: str) -> str:
    """The three with dots between. If that is no valid name: shortened, with a hash of it."""
    whole = f"{namespace}.{pod}.{container}"
    if NAME.fullmatch(whole):
        return whole
    suffix = "-" + hashlib.sha256(whole.encode(errors="replace")).hexdigest()[:8]
    parts = [
        re.sub(r"[^A-Za-z0-9_.-]", "_", part[:_MAX_NAME_CHARS])
        for part in (namespace, pod, container)
    ]
    while len(".".join(parts) + suffix) > _MAX_NAME_CHARS:
        longest = parts.index(max(parts, key=len))
        parts[longest] = parts[longest][:-1]
    return ".".join(parts) + suffix
