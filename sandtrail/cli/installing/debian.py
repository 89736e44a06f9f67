"""Unpacks Debian's packages with an apt state of its own, so the system's is not changed."""

import os
import platform
import subprocess
import tempfile
from pathlib import Path
from typing import Final

from sandtrail.model.errors import SandtrailError

SUITE: Final = "trixie"  # its runsc is a static program, so Debian 12 can run it too
_CODE_NAMES: Final = ("bookworm", "trixie")
_KEYRING: Final = "/usr/share/keyrings/debian-archive-keyring.gpg"
# APT::Update holds the hooks that refresh the system's own caches.
_SETTINGS: Final = """
#clear APT::Update;
Dir::Etc::SourceList "{state}/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "{state}/lists";
Dir::State::Status "/dev/null";
Dir::Cache "{state}";
APT::Default-Release "";
APT::Sandbox::User "root";
APT::Get::AllowUnauthenticated "false";
Acquire::AllowInsecureRepositories "false";
"""


def is_debian() -> bool:
    try:
        return platform.freedesktop_os_release().get("VERSION_CODENAME") in _CODE_NAMES
    except OSError:
        return False


def fetch_runsc(folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as root:
        unpack(SUITE, ["runsc"], Path(root))
        Path(root, "usr/bin/runsc").rename(folder / "runsc")


def unpack(suite: str, packages: list[str], root: Path) -> None:
    """Another maker's source can look like a mirror, until its signature is checked."""
    failures = []
    for mirror in _mirrors():
        with tempfile.TemporaryDirectory() as state:
            try:
                _download(f"{mirror} {suite} main", packages, Path(state))
            except SandtrailError as error:
                failures.append(str(error))
                continue
            for package in Path(state).glob("*.deb"):
                _run("dpkg-deb", "--extract", str(package), str(root))
            return
    raise SandtrailError("; ".join(failures) or "no Debian mirror is among apt's sources")


def _mirrors() -> list[str]:
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    targets = _run("apt-get", "indextargets", "--no-release-info", "--format", fields)
    endings = tuple(f" {suite} main" for suite in (*_CODE_NAMES, "stable", "oldstable"))
    return list({line.split()[0]: 0 for line in targets.splitlines() if line.endswith(endings)})


def _download(source: str, packages: list[str], state: Path) -> None:
    (state / "lists/partial").mkdir(parents=True)
    (state / "sources.list").write_text(f"deb [signed-by={_KEYRING} target=Packages] {source}\n")
    (state / "apt.conf").write_text(_SETTINGS.format(state=state))
    apt = ("apt-get", "-qq", "--config-file", str(state / "apt.conf"))
    _run(*apt, "update", "--error-on=any")
    _run(*apt, "download", *packages, folder=state)


def _run(*command: str, folder: Path = Path("/")) -> str:
    environment = os.environ | {"PATH": os.defpath}  # the user's may lead into a workspace
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        cause = done.stderr.strip().partition("\n")[0]
        raise SandtrailError(f"{command[0]} failed: {cause}")
    return done.stdout
