"""A tool call's arguments, for people."""

import contextlib
import json

from sandtrail.events import WORKSPACE
from sandtrail.spans.hooks import Hook


def plain_arguments(arguments: str | None) -> str | None:
    """A JSON object as one line for each argument."""
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        return "\n".join(
            f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
            for name, value in json.loads(arguments or "").items()
        )
    return arguments


def gist(arguments: str | None) -> str:
    """The patch's files, the command, or the edited file; or else all of it on one line."""
    asked = Hook.of_arguments(arguments)
    command = asked.command if isinstance(asked.command, str) else ""
    if asked.files and (command.startswith("***") or '"file_path"' in (arguments or "")):
        return ", ".join(path.removeprefix(f"{WORKSPACE}/") for path in asked.files)
    return command or (plain_arguments(arguments) or "").replace("\n", ", ")
