"""A container as its owner knows it. Docker puts none of that into the bundle."""

import contextlib
import re
from pathlib import Path
from typing import Final, NamedTuple

import msgspec

from sandtrail.model.text import shorten, storable
from sandtrail_runner.containers.bundle import Bundle

_MAX_LABELS: Final = 48
_MAX_LABEL_CHARS: Final = 512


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


class Identity(NamedTuple):
    name: str
    image: str | None
    labels: dict[str, str]  # all of them, and the annotations
    health_check: list[str] | None = None

    def labels_to_keep(self, container_id: str) -> dict[str, str]:
        """Sandtrail's and Compose's come first, as an image may bring any number."""
        keys = sorted(self.labels, key=lambda k: not k.startswith(("sandtrail.", "com.docker.")))
        kept = {"container.id": container_id} | {k: self.labels[k] for k in keys[:_MAX_LABELS]}
        return {_bounded(key): _bounded(value) for key, value in kept.items()}


def identify(container_id: str, bundle: Bundle) -> Identity:
    short_id = container_id[:12] if re.fullmatch("[0-9a-f]{64}", container_id) else container_id
    if not (docker := _dockers_record(container_id, bundle)):
        name = bundle.annotations.get("nerdctl/name") or short_id
        return Identity(
            name, bundle.annotations.get("io.containerd.image.name"), bundle.annotations
        )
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


def _bounded(text: str) -> str:
    return shorten(storable(text), _MAX_LABEL_CHARS)
