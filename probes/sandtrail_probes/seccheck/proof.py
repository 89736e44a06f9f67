"""Checks that this runsc can be read, by comparing the preinit's events with its known steps."""

from typing import Final

from sandtrail.model.events import Event
from sandtrail_probes.init_protocol import INIT_IN_SANDBOX

# probes/preinit/preinit.c has the same names.
_FILE: Final = "/dev/shm/.sandtrail-proof"
_NO_PROGRAM: Final = "/.sandtrail/not-a-program"
_STEPS: Final = {
    "an open": ("file.open", _FILE, None),
    "a delete": ("file.delete", _FILE, None),
    "a failed exec": ("process.exec", _NO_PROGRAM, "ENOENT"),
    "a second exec": ("process.exec", INIT_IN_SANDBOX, None),
}


def misread_step(events: list[Event]) -> str | None:
    paths = {path for _, path, _ in _STEPS.values()}
    seen = iter([(e.kind, e.path, e.error) for e in events if e.path in paths])
    return next((step for step, event in _STEPS.items() if next(seen, None) != event), None)
