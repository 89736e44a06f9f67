"""Downloads a release of gVisor from its makers."""

import hashlib
import http.client
import os
import re
import shutil
import tarfile
import tempfile
import urllib.request
from pathlib import Path
from typing import IO, Final

from sandtrail.model.errors import SandtrailError

# Not "latest": what runsc reports has changed between releases.
RELEASE_URL: Final = "https://storage.googleapis.com/gvisor/releases/release/20260817.0"
_WANTED: Final = re.compile(r"runsc|gvisor-bin/[^/]+")  # runsc looks for its helpers beside it
_SILENCE_SECONDS: Final = 60


def fetch_runsc(release_url: str, folder: Path) -> None:
    url = f"{release_url.rstrip('/')}/{os.uname().machine}/gvisor.tar.bz2"
    with tempfile.TemporaryFile(dir=folder) as tarball:
        try:
            with urllib.request.urlopen(f"{url}.sha512", timeout=_SILENCE_SECONDS) as answer:
                checksum = answer.read(128)
            with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as answer:
                shutil.copyfileobj(answer, tarball)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise SandtrailError(f"{url}: {error}") from error
        tarball.seek(0)
        if hashlib.file_digest(tarball, "sha512").hexdigest().encode() != checksum:
            raise SandtrailError(f"{url} does not match its checksum")
        tarball.seek(0)
        try:
            _unpack(tarball, folder)
        except (tarfile.TarError, EOFError) as error:
            raise SandtrailError(f"{url}: {error}") from error
    if not (folder / "runsc").exists():
        raise SandtrailError(f"{url} holds no runsc")


def _unpack(tarball: IO[bytes], folder: Path) -> None:
    with tarfile.open(fileobj=tarball, mode="r|bz2") as archive:
        for member in archive:
            name = os.path.normpath(member.name)
            if _WANTED.fullmatch(name) and (content := archive.extractfile(member)):
                (folder / name).parent.mkdir(exist_ok=True)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
