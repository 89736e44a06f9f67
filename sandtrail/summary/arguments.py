"""Turns a tool call's JSON arguments into text that a person can read."""

import contextlib
import json

from sandtrail.model.account import Step
from sandtrail.model.events import WORKSPACE, recorded_path
from sandtrail.model.records import SandboxRecord
from sandtrail.spans.hooks import Hook


def plain_arguments(arguments: str | None) -> str | None:
    """A JSON object as one line for each argument."""
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        return "\n".join(
            f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
            for name, value in json.loads(arguments or "").items()
        )
    return arguments


def values_of(arguments: str | None) -> str:
    """The values of a JSON object, without its keys and without the agent's own description."""
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        values = (v for name, v in json.loads(arguments or "").items() if name != "description")
        return "\n".join(
            v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values
        )
    return arguments or ""


def gist(step: Step, sandboxes: list[SandboxRecord]) -> str:
    """The patch's files, the command, or the edited file; or else all of it on one line."""
    arguments = step.input
    host_path = next((s.host_path for s in sandboxes if s.id == step.sandbox_id), None)
    asked = Hook.of_arguments(arguments)
    command = asked.command if isinstance(asked.command, str) else ""
    if asked.files and (command.startswith("***") or '"file_path"' in (arguments or "")):
        paths = (recorded_path(path, host_path) for path in asked.files)
        return ", ".join(path.removeprefix(f"{WORKSPACE}/") for path in paths)
    return command or (plain_arguments(arguments) or "").replace("\n", ", ")
