"""Decides where a named image comes from, and keeps it in the cache under its digest.

A name is then *pinned*: `NAME@sha256:DIGEST` from a registry, or `NAME (ENGINE image sha256:ID)`.
The record, children and snapshots get that text, so they mean the same files when the tag moves.
"""

import contextlib
import fcntl
import hashlib
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.options.images import engines, registry
from sandtrail.options.images.names import ImageName
from sandtrail.options.images.tools import Tools, check_platform, say

_PINNED: Final = re.compile(r"\S+?(?:@| \((\w+) image )sha256:([0-9a-f]{64})\)?")


class _Choice(msgspec.Struct):
    """What a name stood for when it was last looked up."""

    digest: str
    engine: str | None  # that it came from
    in_the_engine: str | None  # the id that the name had there

    def pinned(self, name: ImageName) -> str:
        if self.engine:
            return f"{name} ({self.engine} image {self.digest})"
        return str(name._replace(digest=self.digest))


def cache_of(home: Home) -> Path:
    return home.cache / "pulled"


def place_of(pinned: str, home: Home) -> Path | None:
    """The archive or OCI layout, if it is in the cache."""
    if not (match := _PINNED.fullmatch(pinned)):
        return None
    path = cache_of(home) / (match[2] + ".tar" * bool(match[1]))
    return path if path.exists() else None


def pin_as_owner(text: str, home: Home, pull: str, writable: Iterable[str] = ()) -> str:
    """For the home's owner, with their engines and logins."""
    return _pin(ImageName.parse(text), home, pull, Tools(home.owner, writable, has_logins=True))


def pin_for_a_caller(text: str, home: Home, writable: Iterable[str] = ()) -> str:
    """For anyone else, who gets what is cached or public: no engine, and no login."""
    if place_of(text, home):
        return text
    if (match := _PINNED.fullmatch(text)) and match[1]:
        raise SandtrailError(f"{text} is no longer in the cache; run that image once again")
    tools = Tools(home.owner, writable, has_logins=False)
    return _pin(ImageName.parse(text), home, "missing", tools)


def _pin(name: ImageName, home: Home, pull: str, tools: Tools) -> str:
    local, troubles = engines.find(name, tools) if tools.has_logins else (None, [])
    local_id = local.id if local else None
    note = cache_of(home) / "names" / hashlib.sha256(name.canonical.encode()).hexdigest()

    def cached() -> str | None:
        """Unless the engine has another image by that name since then, as after a build."""
        known = _Choice(name.digest, None, local_id) if name.digest else None
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            known = msgspec.json.decode(note.read_bytes(), type=_Choice)
        if not known or pull == "always" or local_id not in (None, known.in_the_engine):
            return None
        return known.pinned(name) if place_of(known.pinned(name), home) else None

    try:
        if pinned := cached():
            return pinned
        with _turn(note, home) as scratch:
            if pinned := cached():
                return pinned
            if local and pull != "always":
                choice = _from_the_engine(name, local, home, tools, scratch)
            elif pull == "never":
                raise SandtrailError("it is in no local engine and not cached; drop --pull never")
            else:
                choice = _Choice(_from_the_registry(name, home, tools, scratch), None, local_id)
            with home.owner.acting():
                (scratch / "note").write_bytes(msgspec.json.encode(choice))
                (scratch / "note").rename(note)
        return choice.pinned(name)
    except (SandtrailError, OSError) as error:
        causes = "; ".join([describe(error), *troubles])
        raise SandtrailError(f"cannot get the image {name}: {causes}") from error


def _from_the_engine(
    name: ImageName, local: engines.LocalImage, home: Home, tools: Tools, scratch: Path
) -> _Choice:
    try:
        check_platform(local.platform)
    except SandtrailError as error:
        cure = "--pull always asks the registry"
        raise SandtrailError(f"{local.engine} has it, but {error}; {cure}") from error

    def fill(draft: Path) -> None:
        say(f"copying {name} from {local.engine}")
        engines.export(local, draft, tools)

    _keep(f"{local.id}.tar", fill, home, scratch)
    return _Choice(local.id, local.engine, local.id)


def _from_the_registry(name: ImageName, home: Home, tools: Tools, scratch: Path) -> str:
    say(f"pulling {name.canonical}")
    with registry.opened(name, tools, scratch) as source:
        digest = source.digest()
        _keep(digest, lambda draft: source.copy(digest, draft), home, scratch)
    return digest


def _keep(name: str, fill: Callable[[Path], None], home: Home, scratch: Path) -> None:
    """Only what is whole gets its name, and it never changes after that."""
    if (place := cache_of(home) / name.removeprefix("sha256:")).exists():
        return
    fill(scratch / "image")
    say("unpacking it, which only this first start has to do")
    try:
        with home.owner.acting():
            (scratch / "image").rename(place)
    except OSError:
        if not place.exists():  # or a pull by another of its names was quicker
            raise


@contextlib.contextmanager
def _turn(note: Path, home: Home) -> Iterator[Path]:
    """An empty folder. Of many starts at once, one fetches the image and the others wait."""
    scratch = note.with_suffix(".draft")
    with home.owner.acting():
        note.parent.mkdir(parents=True, exist_ok=True)
        lock = note.with_suffix(".lock").open("w")
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with home.owner.acting():
            shutil.rmtree(scratch, ignore_errors=True)  # of one that was killed
            scratch.mkdir(mode=0o700)
        try:
            yield scratch
        finally:
            with home.owner.acting():
                shutil.rmtree(scratch, ignore_errors=True)
