"""What a rule can ask about an event: its fields, and what follows from earlier events."""

import os
import posixpath
import re
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final

import msgspec

from sandtrail.model.events import WORKSPACE, Event, recorded_path
from sandtrail.model.records import SandboxRecord
from sandtrail.rules import losses
from sandtrail.summary import noise
from sandtrail.summary.file_changes import FileChanges

_INTERPRETER: Final = re.compile(r"(?:ba|da|z|a)?sh|python[\d.]*|node|perl|ruby|php")
_CHANGES_NAMES: Final = {"file.delete", "file.rename", "file.mkdir", "file.link", "file.symlink"}
_DATABASE_CLIENT: Final = re.compile(
    r"psql|mysql|mariadb|sqlite3?|duckdb|sqlcmd|clickhouse(?:-client)?|cockroach|snowsql|usql"
)
_DROPS_WITHOUT_SQL: Final = re.compile(
    r"(?:\S*/)?(?:dropdb .*[^-]|(?:mysql|mariadb-)admin .*\bdrop .*"
    r"|(?:redis|valkey)-cli .*(?i:\bflush(?:all|db)\b).*|mongo(?:sh)? .*\.drop(?:Database)?\(\).*)"
)
_MAY_DESTROY: Final = re.compile(r"(?i)drop|truncate|delete|update")
_A_TESTS_DATABASE: Final = re.compile(r"(?:[\w:/@.-]*[/=_])?test(?:db|_\w+)?|:memory:")
_MAX_COMMAND_CHARS: Final = 128 * 1024


@dataclass(slots=True)
class _Program:
    exe: str | None = None
    command: str | None = None
    parent: "_Program | None" = None  # as it was at the fork, without its own parent
    parent_id: str | None = None
    interpreter: str | None = None  # where `exe` is a script


_UNKNOWN: Final = _Program()


class History:
    """Programs and files, by the earlier events. The rules run between `before` and `after`."""

    def __init__(self, sandbox: SandboxRecord) -> None:
        self.host_path = sandbox.host_path
        self._mounts = sorted(sandbox.mounts, key=len, reverse=True)
        self._programs: dict[str | None, _Program] = {}
        self._files = FileChanges(keeps_results=False)

    def before(self, event: Event) -> None:
        if event.error:
            return
        if event.kind == "process.fork":
            parent = self._programs.get(event.parent, _UNKNOWN)
            as_it_was = _Program(parent.exe, parent.command)
            child = _Program(
                parent.exe, parent.command, as_it_was, event.parent, parent.interpreter
            )
            self._programs[event.process] = child
        elif event.kind == "process.exec":
            program = self._programs.setdefault(event.process, _Program())
            program.exe, program.command = event.exe, _joined(event)
            program.interpreter = event.interpreter

    def after(self, event: Event) -> None:
        if event.kind == "process.exit":
            self._programs.pop(event.process, None)
        elif changes_names(event):
            self.follow(event)

    def follow(self, event: Event) -> None:
        """Take an event that `changes_names`."""
        if event.kind == "file.rename" and self._saves_a_draft(event):
            event = msgspec.structs.replace(event, kind="file.delete")  # the file stays the user's
        self._files.add(event)

    def concerns_new_files(self, event: Event) -> bool:
        """Whether a file event names only files that the sandbox made."""
        if event.kind != "file.rename":
            return bool(event.created) or not self.was_there(event.path)
        return not (
            self.was_there(event.path) or (not event.created and self.was_there(event.target))
        )

    def _saves_a_draft(self, event: Event) -> bool:
        is_a_file = event.created is False and not (event.operation or event.directory)
        return is_a_file and not self.was_there(event.path) and self.was_there(event.target)

    def program(self, event: Event) -> _Program:
        return self._programs.get(event.process, _UNKNOWN)

    def first_name(self, path: str) -> str | None:
        """None for a name that the sandbox made, even as a link to an old file."""
        return self._files.original_name(path, through_links=False)

    def as_in_a_workspace(self, path: str) -> str:
        """A mounted project is laid out as a workspace is, and a container's is at any path."""
        below = (path[len(top) :] for top in self._mounts if path.startswith(f"{top}/"))
        return next((WORKSPACE + rest for rest in below), path)

    def was_there(self, path: str | None) -> bool:
        return bool(path and self._files.original_name(path) is not None)


def changes_names(event: Event) -> bool:
    return not event.error and (bool(event.created) or event.kind in _CHANGES_NAMES)


def _joined(event: Event) -> str:
    return " ".join(event.argv or [])[:_MAX_COMMAND_CHARS]


def _written(event: Event, _: object = None) -> str | None:
    if event.kind == "file.rename":
        return event.target
    is_change = event.kind.startswith("file.") and event.access != "read"
    return event.path if is_change else None


def _destroyed(event: Event, history: History) -> str | None:
    """The old file that it deletes or overwrites. An edit in place opens for reading too."""
    replaces = event.kind == "file.rename" or (event.access == "write" and not event.operation)
    destroys = event.kind == "file.delete" or (replaces and not event.created)
    path = _written(event) if destroys else None
    return path if _was_there(event, history, path) else None


def _was_there(event: Event, history: History, path: str | None) -> bool:
    """An old file is read or written through a new hard link, but not deleted."""
    if event.kind == "file.delete":
        return bool(path and history.first_name(path))
    return not event.created and history.was_there(path)


def _lost(event: Event, history: History) -> str | None:
    """The first name of the file that is gone, if it was there and cannot be made again."""
    path = event.path
    if event.kind == "file.rename":  # onto another old file; an editor's draft is new
        replaces = event.created is False and not event.operation and history.was_there(path)
        path = event.target if replaces else None
    elif event.kind != "file.delete" and event.operation not in ("emptied", "overwritten"):
        return None
    if not path or event.directory or event.stake == "nothing":
        return None
    if not (first_name := history.first_name(path)):
        return None
    path = history.as_in_a_workspace(first_name)
    is_a_tests = losses.is_a_database(path) and losses.is_scratch(path)
    return None if is_a_tests or losses.is_rebuilt(path) else first_name


def _first_name_of(event: Event, history: History) -> str:
    """Of the file that it changes, since a new name does not make it another kind of file."""
    path = _written(event) or event.path or ""
    return history.as_in_a_workspace(history.first_name(path) or path)


def _holds(event: Event, history: History) -> str | None:
    """The kind of file that it changes, by its name, unless its content has shown it empty."""
    path = _first_name_of(event, history)
    if event.stake == "nothing":
        return None
    return "database" if losses.is_a_database(path) else "data" if losses.is_data(path) else None


def _is_credential(event: Event, _: History) -> bool:
    """By its content, or by its name where the recorder could not read it."""
    if event.stake or event.directory:
        return event.stake == "secret"
    return noise.is_sensitive(event.path or "")


def _is_loaded(event: Event, history: History) -> bool:
    from sandtrail.rules import credentials  # start-up time counts

    program = history.program(event)
    parent = (program.parent or _UNKNOWN).command
    return credentials.is_loaded(event, program.interpreter, program.command or "", parent or "")


def _destroys(event: Event, history: History) -> str | None:
    """The statement that destroys data, among those that it sends or gives to a client."""
    if event.kind == "net.sql":
        return event.statement if event.stake == "data" else None
    program, *words = event.argv or [""]
    if _DROPS_WITHOUT_SQL.fullmatch(command := _joined(event)[:1000]):
        is_harmless = any(_A_TESTS_DATABASE.fullmatch(w) or w == "--help" for w in words)
        return None if is_harmless else command
    program = posixpath.basename(program)
    if not _DATABASE_CLIENT.fullmatch(program) or any(map(_A_TESTS_DATABASE.fullmatch, words)):
        return None
    if program.startswith(("sqlite", "duckdb")):
        file = _named(event, history, [next((w for w in words if w[:1] != "-"), "")])
        if not file or losses.is_scratch(file[0]) or not history.was_there(file[0]):
            return None
    if not (texts := [re.sub(r"^--[\w-]+=", "", w) for w in words if _MAY_DESTROY.search(w)]):
        return None
    from sandtrail.rules.statements import destruction_in  # its parser is slow to import

    return next(filter(None, map(destruction_in, texts)), None)


def _is_in_a_new_folder(event: Event, history: History) -> bool:
    top = re.match(r"/workspace/[^./][^/]*(?=/)", _written(event) or event.path or "")
    return top is not None and not history.was_there(top[0])


def _runs(event: Event, history: History) -> list[str]:
    names, argv = [event.path], event.argv or [""]
    if _INTERPRETER.fullmatch(posixpath.basename(argv[0])):
        names.append(next((word for word in argv[1:] if not word.startswith("-")), None))
    return _named(event, history, names)


def _named(event: Event, history: History, names: Sequence[str | None]) -> list[str]:
    paths = (posixpath.normpath(posixpath.join(event.cwd or "/", name)) for name in names if name)
    return [recorded_path(path, history.host_path) for path in paths]


def _is_outbound(event: Event, _: History) -> bool:
    if event.kind in ("net.close", "net.http", "net.sql"):
        return True
    if event.kind not in ("net.connect", "net.send") or event.protocol == "unix":
        return False
    is_local = re.match(r"127\.|0\.0\.0\.0$|::1?$", event.address or "")
    return not is_local and not noise.TO_THE_GATEWAY.holds(event)


Fact = Callable[[Event, History], Any]
_DERIVED: Final[dict[str, Fact]] = {
    "failed": lambda event, _: event.error is not None and event.verdict != "blocked",
    "written": _written,
    "reads": lambda event, _: event.access == "read" or event.operation == "read-write",
    "credential": _is_credential,
    "loaded": _is_loaded,
    "lost": _lost,
    "destroys": _destroys,
    "scratch": lambda event, history: losses.is_scratch(_first_name_of(event, history)),
    "holds": _holds,
    "cause": lambda event, _: f"{event.call} {event.span_id}",
    "program": lambda event, _: os.path.basename(event.exe or "") or "a process",
    "command": lambda event, history: _joined(event) or history.program(event).command,
    "parent_exe": lambda event, history: (history.program(event).parent or _UNKNOWN).exe,
    "parent_command": lambda event, history: (history.program(event).parent or _UNKNOWN).command,
    "lineage": lambda event, history: [event.process, history.program(event).parent_id],
    "user": lambda event, _: "root" if event.uid == 0 else str(event.uid),
    "was_there": lambda event, history: _was_there(event, history, event.path),
    "in_new_folder": _is_in_a_new_folder,
    "destroyed": _destroyed,
    "runs": _runs,
    "setuid": lambda event, _: bool((event.mode or 0) & stat.S_ISUID),
    "host": lambda event, _: event.domain or event.address,
    "outbound": _is_outbound,
}
_FIELDS: Final = set(Event.__struct_fields__) - {"time_ns", "seq", "sandbox", "sandbox_id", "host"}


def _field(name: str) -> Fact:
    return lambda event, _: getattr(event, name)


_OF_TOOL_CALLS: Final = ("tool", "arguments", "read_only", "changed", "unnamed")  # not of events
FACTS: Final[dict[str, Fact]] = {
    **dict.fromkeys(_OF_TOOL_CALLS, lambda event, history: None),
    **{name: _field(name) for name in sorted(_FIELDS)},
    **_DERIVED,
}
