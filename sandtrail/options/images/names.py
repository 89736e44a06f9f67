"""Reads an image's name as Docker does, and tells it from a path."""

import os
import re
from collections.abc import Iterable
from typing import Final, NamedTuple

from sandtrail.model.errors import SandtrailError

SCHEME: Final = "docker://"  # before a name that a file has too
DOCKER_HUB: Final = "docker.io"
MAX_CHARS: Final = 512
_HOST: Final = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?"
_WORD: Final = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REST: Final = re.compile(
    rf"({_WORD}(?:/{_WORD})*)(?::(\w[\w.-]{{0,127}}))?(?:@(sha256:[0-9a-f]{{64}}))?", re.ASCII
)
_ARCHIVE: Final = re.compile(r"(?i)[^:]*\.(?:tar|t[gx]z|tbz2?|tzst|gz|bz2|xz|zstd?|oci)")


class ImageName(NamedTuple):
    written: str  # as the user wrote it, without the tag and digest
    registry: str
    repository: str
    tag: str | None  # it has this, a digest or both
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> "ImageName":
        bare = text.removeprefix(SCHEME)
        host, slash, rest = bare.partition("/")
        if not (slash and (host == "localhost" or re.search("[.:]", host))):
            host, rest = "", bare
        fits = len(bare) <= MAX_CHARS and (not host or re.fullmatch(_HOST, host))
        if not (fits and (match := _REST.fullmatch(rest))):
            raise SandtrailError(
                f"{text[:200]!r} is no file or folder, and no image's name; a name is "
                "[REGISTRY/]lowercase[:TAG][@sha256:DIGEST], such as python:3.12-slim"
            )
        repository, tag, digest = match.groups()
        written = f"{host}/{repository}".lstrip("/")
        registry = DOCKER_HUB if host.lower() in ("", "index.docker.io") else host.lower()
        if registry == DOCKER_HUB and "/" not in repository:
            repository = f"library/{repository}"
        return cls(written, registry, repository, tag or (None if digest else "latest"), digest)

    def __str__(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return f"{self.written}{tag or ''}{digest or ''}"

    @property
    def canonical(self) -> str:
        """One spelling for all that mean the same. Beside a digest, a tag means nothing."""
        version = f"@{self.digest}" if self.digest else f":{self.tag}"
        return f"{self.registry}/{self.repository}{version}"


def is_a_path(text: str, folder: str | os.PathLike[str] = ".") -> bool:
    """Also what only looks like one: a mistyped path must not fetch a stranger's image."""
    if text.startswith(SCHEME):
        return False
    if text[:1] in "/.~" or text.endswith("/") or _ARCHIVE.fullmatch(text):
        return True
    start = text if ":" in text else text.partition("/")[0]
    return os.path.lexists(os.path.join(folder, start))


def is_listed(text: str, mountable: Iterable[str]) -> bool:
    """Whether `text` is a name that the list has, in any spelling."""
    wanted = _canonical(text)
    return bool(wanted) and wanted in map(_canonical, mountable)


def _canonical(text: str) -> str | None:
    try:
        return ImageName.parse(text).canonical
    except SandtrailError:
        return None
