"""Debian's registry on loopback: one store, served openly and behind a made-up login."""

import contextlib
import gzip
import hashlib
import json
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import httpx

from sandtrail.options.images.tools import ARCHITECTURE
from tests.support import CHECKOUT, require, wait_for

PROGRAMS = CHECKOUT / ".tools/registry/usr"
USER, PASSWORD = "ada", "made-up-pass"
_BCRYPT = "$2b$04$ZTqRJ8ALXvHO/x7o.khfQur7z4NXGPWP/T70uibienTfgD7sB102K"
_TYPES = {
    "docker": ("docker.distribution.manifest.v2+json", "docker.distribution.manifest.list.v2+json",
               "docker.container.image.v1+json", "docker.image.rootfs.diff.tar.gzip"),
    "oci": ("oci.image.manifest.v1+json", "oci.image.index.v1+json",
            "oci.image.config.v1+json", "oci.image.layer.v1.tar+gzip"),
}  # fmt: skip


def digest_of(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


@dataclass
class Registry:
    folder: Path
    open: str
    private: str

    def push(self, name, layers, architecture=ARCHITECTURE, style="docker"):
        """`layers` are tar archives. Returns the manifest's descriptor."""
        manifest_type, _, config_type, layer_type = _TYPES[style]
        platform = {"os": "linux", "architecture": architecture}
        config = platform | {
            "config": {"Env": ["PATH=/bin", f"BUILT_FOR={architecture}"]},
            "rootfs": {"type": "layers", "diff_ids": list(map(digest_of, layers))},
        }
        content = {
            "config": self._blob(name, config_type, json.dumps(config).encode()),
            "layers": [self._blob(name, layer_type, self.packed(layer)) for layer in layers],
        }
        return self._manifest(name, manifest_type, content) | {"platform": platform}

    def push_index(self, name, descriptors, style="docker"):
        return self._manifest(name, _TYPES[style][1], {"manifests": descriptors})

    @staticmethod
    def packed(layer):
        return gzip.compress(layer, 1, mtime=0)

    def file_of(self, digest):
        name = digest.removeprefix("sha256:")
        return self.folder / f"store/docker/registry/v2/blobs/sha256/{name[:2]}/{name}/data"

    def _blob(self, name, kind, content):
        with self._client(name) as client:
            place = httpx.URL(client.post("blobs/uploads/").headers["location"])
            place = place.copy_add_param("digest", digest_of(content))
            client.put(place, content=content).raise_for_status()
        return _descriptor(kind, content)

    def _manifest(self, name, kind, fields):
        kind_in_full = f"application/vnd.{kind}"
        content = json.dumps({"schemaVersion": 2, "mediaType": kind_in_full} | fields).encode()
        with self._client(name) as client:
            path, headers = f"manifests/{name.partition(':')[2]}", {"Content-Type": kind_in_full}
            client.put(path, content=content, headers=headers).raise_for_status()
        return _descriptor(kind, content)

    def _client(self, name):
        url = f"http://{self.open}/v2/{name.partition(':')[0]}/"
        return httpx.Client(base_url=url, trust_env=False, verify=False, timeout=60)


def _descriptor(kind, content):
    return {
        "mediaType": f"application/vnd.{kind}",
        "digest": digest_of(content),
        "size": len(content),
    }


@contextlib.contextmanager
def serving(folder, name, **more):
    """Its address."""
    require((PROGRAMS / "bin/docker-registry").exists(), "needs scripts/fetch-registry")
    storage = {"filesystem": {"rootdirectory": f"{folder}/store"}}
    settings = {"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:0"}}
    (config := folder / f"{name}.yml").write_text(json.dumps(settings | more))
    command, log = [PROGRAMS / "bin/docker-registry", "serve", config], folder / f"{name}.log"
    with (
        log.open("w") as file,
        subprocess.Popen(command, stdout=file, stderr=file, env={}) as server,
    ):
        try:
            yield wait_for(lambda: re.search(r'listening on ([\d.:]+)"', log.read_text()))[1]
        finally:
            server.kill()


@contextlib.contextmanager
def running_registry(folder):
    (folder / "users").write_text(f"{USER}:{_BCRYPT}\n")
    login = {"htpasswd": {"realm": "tests", "path": f"{folder}/users"}}
    with serving(folder, "open") as openly, serving(folder, "private", auth=login) as privately:
        yield Registry(folder, openly, privately)
