"""Takes an image from the user's Docker or Podman, through their own commands, so that
DOCKER_HOST, contexts and rootless storage count as usual."""

import contextlib
import importlib.util
import os
import re
import shutil
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple, cast

from sandtrail.options.images.names import ImageName
from sandtrail.options.images.tools import ToolError, Tools, failure_of

_ENGINES: Final = ("docker", "podman")
_ANSWER_SECONDS: Final = 20
_FORMAT: Final = "{{.Id}} {{.Os}}/{{.Architecture}} {{.Size}}"
_ANSWER: Final = re.compile(r"(?:sha256:)?([0-9a-f]{64}) (\S+) (\d+)\s*")
_IS_ABSENT: Final = re.compile(r"(?i)no such image|image not known")


class LocalImage(NamedTuple):
    engine: str
    id: str
    platform: str
    size: int


def find(name: ImageName, tools: Tools) -> tuple[LocalImage | None, list[str]]:
    """The image, or else why any engine could not be asked."""
    troubles = []
    for engine in filter(tools.has, _ENGINES):
        command = (engine, "image", "inspect", "--format", _FORMAT, str(name))
        try:
            answer = tools.run(*command, seconds=_ANSWER_SECONDS).decode(errors="replace")
        except ToolError as error:
            if not _IS_ABSENT.search(str(error)):
                troubles.append(f"{engine} could not be asked ({error})")
            continue
        if match := _ANSWER.fullmatch(answer):
            return LocalImage(engine, f"sha256:{match[1]}", match[2], int(match[3])), []
        troubles.append(f"{engine} gave an answer that is no image's")
    return None, troubles


def _with_progress(stream: BinaryIO, size: int) -> contextlib.AbstractContextManager[BinaryIO]:
    if not (os.isatty(2) and importlib.util.find_spec("rich")):  # the light client has none
        return contextlib.nullcontext(stream)
    from rich import console, progress  # only a first use needs it

    terminal = console.Console(stderr=True)
    return progress.wrap_file(stream, size, description="Copying", console=terminal)


def export(image: LocalImage, archive: Path, tools: Tools) -> None:
    """By its id, because the tag may move meanwhile."""
    with tools.owner.acting():
        file, log = archive.open("xb"), archive.with_name("log").open("x+b")
    with file, log, tools.start(image.engine, "save", image.id, stderr=log) as process:
        try:
            with _with_progress(cast(BinaryIO, process.stdout), image.size) as stream:
                shutil.copyfileobj(stream, file)
            process.wait()
        finally:
            process.kill()
        if process.returncode:
            log.seek(0)
            raise failure_of(image.engine, log.read())
