"""Turns a question of the guard's into the events that the act could give."""

import os
import stat
import time
from collections.abc import Iterator
from typing import Final

from sandtrail.model.events import Event
from sandtrail_probes.native import access_of
from sandtrail_runner.backends.backend import Backend
from sandtrail_runner.workspace.guard_link import Question
from sandtrail_runner.workspace.places import Places
from sandtrail_runner.workspace.protection import status_of

_KINDS: Final = {
    "unlink": "file.delete", "mkdir": "file.mkdir", "mknod": "file.open", "open": "file.open",
    "symlink": "file.symlink", "link": "file.link", "rename": "file.rename", "chmod": "file.chmod",
    "truncate": "file.truncate",
}  # fmt: skip


def kind_of(question: Question) -> str | None:
    return _KINDS.get(question.detail.partition(" ")[0])


def events_for(question: Question, places: Places, backend: Backend) -> Iterator[Event]:
    """One for each process that may be making it. Times, owners and attributes give none."""
    syscall, thread, flags, mode = question.detail.split()
    if not (kind := kind_of(question)):
        return
    old, new = (next(iter(places.names_of(path)), None) for path in question[1:3])
    status = status_of(question.new_path or question.path)
    if kind == "file.delete" and status and stat.S_ISDIR(status.st_mode) and _is_full(question):
        return  # it will fail anyway
    actors = backend.actors(int(thread), kind)
    if not actors and kind == "file.chmod":
        return  # the runtime's own, for a file that it has just made
    for process, own_kind, own_flags in actors or [(None, kind, None)]:
        now = time.time_ns()
        event = process.event(own_kind, now) if process else Event(own_kind, now)
        event.path, event.target = (new, old) if kind == "file.link" else (old, new)
        if own_kind == "file.open":
            is_open = syscall == "open"
            given = int(flags) if own_flags is None else own_flags
            event.access, event.operation = access_of(given) if is_open else ("write", "mknod")
        if own_kind in ("file.open", "file.rename"):
            event.created = not status
        if question.act == "exchange":
            event.operation = "exchange"
        if kind == "file.chmod":
            event.mode = int(mode) & 0o7777
        source = status_of(question.path) if kind == "file.rename" else status
        event.directory = bool(source and stat.S_ISDIR(source.st_mode)) or None
        yield event


def _is_full(question: Question) -> bool:
    with os.scandir(question.path) as entries:
        return any(entries)
