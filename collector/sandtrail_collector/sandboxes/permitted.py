"""What a remote SDK may ask of its sandbox's recorder. What is not listed here is refused."""

from typing import Final

import msgspec

from sandtrail.model.errors import AccessError
from sandtrail.protocol import control

# A request's name, and the action that it is audited as. One that only reads has none.
ACTIONS: Final[dict[str, str | None]] = {
    "Exec": "run", "StartProcess": "start", "DriveProcess": "drive process",
    "FindProcess": None, "ListProcesses": None, "ReadProcess": None,
    "CreateContext": "create context", "RestartContext": "restart context",
    "RemoveContext": "remove context", "ListContexts": None,
    "ConnectPort": "connect", "Lifetime": "lifetime", "Report": None, "Describe": None,
    "Pause": "pause", "Resume": "resume", "Stop": "stop", "Sync": None, "Save": "snapshot",
}  # fmt: skip
# The others would put a host's file in the record, or keep chosen text out of it.
EXEC_FIELDS: Final = {
    "argv", "timeout", "traceparent", "terminal", "env", "cwd", "cell", "language", "context",
    "user", "operation", "browser",
}  # fmt: skip


def action_of(request: control.Request) -> str | None:
    """Raises unless it is permitted."""
    if (name := type(request).__name__) not in ACTIONS:
        raise AccessError(f"refused: a remote caller cannot ask for {name}")
    command = getattr(request, "command", request)
    if isinstance(command, control.Exec):
        for field in msgspec.structs.fields(command):
            is_given = getattr(command, field.name) != getattr(control.Exec(argv=[]), field.name)
            if is_given and field.name not in EXEC_FIELDS:
                raise AccessError(f"refused: a remote caller cannot set {field.name}")
    if isinstance(request, control.Stop | control.Resume) and request != type(request)():
        raise AccessError(f"refused: a remote caller's {name} takes no fields")
    return ACTIONS[name]
