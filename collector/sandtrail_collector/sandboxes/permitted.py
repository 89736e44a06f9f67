"""What a remote SDK may ask of its sandbox's recorder. What is not listed here is refused."""

from typing import Final

from sandtrail.model.errors import AccessError
from sandtrail.model.events import COMMAND_IN_SANDBOX
from sandtrail.protocol import control

# A request's name, and the action that it is audited as. One that only reads has none.
ACTIONS: Final[dict[str, str | None]] = {
    "Exec": "run", "StartProcess": "start", "DriveProcess": None,
    "FindProcess": None, "ListProcesses": None, "ReadProcess": None,
    "CreateContext": "create context", "RestartContext": "restart context",
    "RemoveContext": "remove context", "ListContexts": None,
    "ConnectPort": "connect", "Lifetime": "lifetime", "Report": None, "Describe": None,
    "Pause": "pause", "Resume": "resume", "Stop": "stop", "Sync": None, "Save": "snapshot",
}  # fmt: skip
# The others would put a host's file in the record, or keep chosen text out of it.
EXEC_FIELDS: Final = {
    "argv", "timeout", "traceparent", "terminal", "env", "cwd", "cell", "language", "context",
    "user", "operation", "browser", "is_open_ended",
}  # fmt: skip
_TRANSFERS: Final = (b"read", b"write", b"watch")  # the record keeps only their start
_PLAIN: Final = control.Exec(argv=[])


def action_of(request: control.Request) -> str | None:
    """Raises unless it is permitted."""
    if (name := type(request).__name__) not in ACTIONS:
        raise AccessError(f"refused: a remote caller cannot ask for {name}")
    if isinstance(command := getattr(request, "command", request), control.Exec):
        _check_fields(command)
    if isinstance(request, control.Order) and request != type(request)():
        raise AccessError(f"refused: a remote caller's {name} takes no fields")
    if isinstance(request, control.DriveProcess) and request.signal:
        return "signal"
    return ACTIONS[name]


def _check_fields(command: control.Exec) -> None:
    program, verb = [*command.argv, b"", b""][:2]
    is_a_transfer = program == COMMAND_IN_SANDBOX.encode() and verb.startswith(_TRANSFERS)
    permitted = EXEC_FIELDS | ({"kept_bytes"} if is_a_transfer and command.cell is None else set())
    for name in set(command.__struct_fields__) - permitted:
        if getattr(command, name) != getattr(_PLAIN, name):
            raise AccessError(f"refused: a remote caller cannot set {name}")
