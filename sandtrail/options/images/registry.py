"""Pulls from a registry with skopeo, which chooses the platform, checks each digest, shows the
progress, and obeys the machine's registries.conf and signature policy."""

import contextlib
import hashlib
import ipaddress
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from sandtrail.model.errors import SandtrailError
from sandtrail.options.images.logins import docker_logins
from sandtrail.options.images.names import ImageName
from sandtrail.options.images.tools import ToolError, Tools, check_platform

_LOOKUP_SECONDS: Final = 120
_AUTHORITIES: Final = ("/etc/containers/certs.d", "/etc/docker/certs.d")
_POLICY: Final = "containers/policy.json"
# skopeo puts this before any failure to reach the image, however good its name.
_PREAMBLE: Final = re.compile(r"(?i)^(?:error parsing image name|initializing source) \S+ ")
_HEX: Final = re.compile(r"[0-9a-f]{64}")


class Registry:
    """One image's source. Use `opened` to get one."""

    def __init__(self, name: ImageName, tools: Tools, flags: list[str], **options: Any) -> None:
        self._name, self._tools, self._flags, self._options = name, tools, flags, options

    def digest(self) -> str:
        """What the name stands for now: the digest that `docker pull` prints."""
        if self._name.digest:
            return self._name.digest
        flags = (f"--{flag}" for flag in self._flags)
        command = ("skopeo", "inspect", "--raw", *flags, f"docker://{self._name.canonical}")
        manifest = self._tools.run(*command, seconds=_LOOKUP_SECONDS, **self._options)
        return f"sha256:{hashlib.sha256(manifest).hexdigest()}"

    def copy(self, digest: str, folder: Path) -> None:
        """Leaves an OCI layout. skopeo's own would be converted, and so have other digests."""
        flags = [f"--src-{flag}" for flag in self._flags]
        flags += ["--retry-times=2", *["--quiet"] * (not os.isatty(2))]
        env = self._options["env"]
        if not any(Path(top, _POLICY).exists() for top in ("/etc", f"{env['HOME']}/.config")):
            flags.append("--insecure-policy")  # it refuses to work without one
        source = f"docker://{self._name._replace(digest=digest).canonical}"
        progress: dict[str, Any] = {"stdout": 2} if os.isatty(2) else {}
        command = ("skopeo", "copy", *flags, source, f"dir:{folder}")
        self._tools.run(*command, seconds=None, **self._options | progress)
        with self._tools.owner.acting():
            _arrange_as_oci(folder)


@contextlib.contextmanager
def opened(name: ImageName, tools: Tools, scratch: Path) -> Iterator[Registry]:
    if not tools.has("skopeo"):
        raise SandtrailError(
            "pulling needs skopeo; `apt install skopeo`, or `docker pull` it first"
        )
    flags = ["tls-verify=false"] * _is_loopback(name.registry)  # as Docker does
    logins = docker_logins(name.registry, tools) if tools.has_logins else b"{}"
    env = tools.env | {"DOCKER_CONFIG": str(scratch)}
    env["HOME"] = str(tools.owner.folder if tools.has_logins else scratch)
    # Without the variable skopeo looks there, and fails if root has closed that folder.
    if not (tools.has_logins and os.path.exists(f"/run/containers/{tools.owner.uid}/auth.json")):
        env["XDG_RUNTIME_DIR"] = env.get("XDG_RUNTIME_DIR") or str(scratch)
    with contextlib.ExitStack() as cleanup:
        with tools.owner.acting():
            # A file without a name, so that no crash leaves a helper's secret behind.
            file = cleanup.enter_context(tempfile.TemporaryFile(dir=scratch, buffering=0))
            file.write(logins)
            (scratch / "config.json").symlink_to(f"/proc/self/fd/{file.fileno()}")
            if not tools.has_logins:
                flags += ["no-creds", f"cert-dir={_authorities_only(name.registry, scratch)}"]
        try:
            yield Registry(name, tools, flags, env=env, pass_fds=[file.fileno()])
        except ToolError as error:
            said = _PREAMBLE.sub("", str(error))
            raise SandtrailError(said + _cure(said, name, tools)) from error


def _is_loopback(registry: str) -> bool:
    host = re.sub(r":\d+$", "", registry).strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _authorities_only(registry: str, scratch: Path) -> Path:
    """A client certificate beside them would be a login."""
    (folder := scratch / "authorities").mkdir()
    found = (path for top in _AUTHORITIES for path in Path(top, registry).glob("*.crt"))
    for number, path in enumerate(found):
        (folder / f"{number}.crt").symlink_to(path)
    return folder


def _cure(said: str, name: ImageName, tools: Tools) -> str:
    if re.search(r"(?i)unauthorized|denied: |authentication required|is denied", said):
        if not tools.has_logins:
            return (
                "; the daemon uses no login, so its administrator must pull a private image first"
            )
        return f"; check the name, or log in with `docker login {name.registry}` or `skopeo login`"
    if re.search(r"(?i)(manifest|name) unknown", said):
        return "; check the name and the tag"
    if re.search(r"(?i)digest did not match|does not match", said):
        return "; what the registry sent is damaged, and none of it was kept"
    if "pinging container registry" in said:
        return "; check the registry's name, the network and $https_proxy"
    return ""


def _arrange_as_oci(folder: Path) -> None:
    text = (folder / "manifest.json").read_bytes()
    try:
        config = json.loads(text)["config"]["digest"].removeprefix("sha256:")
        settings = json.loads((folder / _HEX.findall(config)[0]).read_bytes())
        platform = f"{settings['os']}/{settings['architecture']}"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise SandtrailError("it is no container image in today's Docker or OCI format") from error
    check_platform(platform)  # of a lone image, skopeo only warns
    own = hashlib.sha256(text).hexdigest()
    (folder / "manifest.json").rename(folder / own)
    (blobs := folder / "blobs/sha256").mkdir(parents=True)
    for name in filter(_HEX.fullmatch, os.listdir(folder)):
        (folder / name).rename(blobs / name)
    index = {"schemaVersion": 2, "manifests": [{"digest": f"sha256:{own}", "size": len(text)}]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
