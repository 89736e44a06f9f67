"""Folds events into effects."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Final

from sandtrail.model.account import Command, Effects, Gap, Refusal
from sandtrail.model.events import COMMAND_IN_SANDBOX, Event
from sandtrail.summary import noise
from sandtrail.summary.file_changes import FileChanges
from sandtrail.summary.network import NetworkUse

_SHELLS: Final = ("/usr/bin/dash", "/usr/bin/bash")


def effects_of(events: Iterable[Event]) -> Effects:
    builder = EffectsBuilder()
    for event in events:
        builder.add(event)
    return builder.finish()


class EffectsBuilder:
    def __init__(self) -> None:
        self._effects = Effects()
        self._commands = _CommandTree(self._effects.commands)
        self._files: dict[str | None, FileChanges] = defaultdict(FileChanges)  # by sandbox
        self._routine: dict[str, bool] = {}
        self._read: set[str] = set()
        self._network = NetworkUse(self._effects)
        self._refused: Counter[tuple[str, str, str]] = Counter()
        self._gaps: Counter[tuple[str, tuple[str, ...]]] = Counter()

    def add(self, event: Event) -> None:
        effects, (family, _, action) = self._effects, event.kind.partition(".")
        effects.events += 1
        effects.unresolved += "unresolved" in event.flags
        if event.routine:
            effects.housekeeping += 1
        elif family == "file":
            self._add_file(event, event.access or action)
        elif family == "net":
            self._network.add(event)
        elif event.kind == "process.privilege":
            operation = event.operation or "privilege"
            if event.error:
                self._refused[operation, "", event.error] += 1
            elif operation not in effects.privileged:
                effects.privileged.append(operation)
        elif family == "process" and not (action == "fork" and event.error):
            self._commands.add(event)
        elif family == "process":
            self._refused["fork", "", event.error or ""] += 1
        elif family == "probe":
            effects.probes[event.operation or ""] = effects.probes.get(event.operation or "", 0) + 1
        elif event.limit and event.limit not in effects.limits:
            effects.limits.append(event.limit)
        elif family == "gap":
            self._gaps[event.reason or "", event.kinds] += event.lost or 1

    def finish(self) -> Effects:
        effects = self._effects
        for files in self._files.values():
            files.summarise(effects)
        effects.complete = not self._gaps
        effects.read = sorted(self._read)
        effects.refused = [
            Refusal(action=action, subject=subject, error=error, count=count)
            for (action, subject, error), count in self._refused.items()
        ]
        self._network.finish()
        effects.gaps = [
            Gap(reason=reason, kinds=list(kinds), count=count)
            for (reason, kinds), count in self._gaps.items()
        ]
        return effects

    def _add_file(self, event: Event, action: str) -> None:
        path = event.path or ""
        if event.error:
            denied = event.error in noise.DENIALS and not noise.is_cache(path)
            sought = event.error == "ENOENT" and action == "read" and noise.is_sensitive(path)
            if (denied and (action != "read" or not self._is_routine(path))) or sought:
                self._refused[action, path, event.error] += 1
            else:
                self._effects.failed_lookups += 1
        elif event.operation == "tmpfile":
            return  # it has no name unless it is linked later
        elif action == "read":
            self._add_read(event, path)
        else:
            if event.operation == "read-write" and not event.created:
                self._add_read(event, path)
            self._files[event.sandbox_id].add(event)

    def _add_read(self, event: Event, path: str) -> None:
        if self._is_routine(path) or (event.lent and not noise.is_sensitive(path)):
            self._effects.system_reads += 1
        elif not event.directory and (name := self._files[event.sandbox_id].original_name(path)):
            self._read.add(name)

    def _is_routine(self, path: str) -> bool:
        if path not in self._routine:
            self._routine[path] = noise.is_routine_read(path)
        return self._routine[path]


class _CommandTree:
    """A command's parent is the nearest ancestor that ran a program. Subshells do not count."""

    def __init__(self, commands: list[Command]) -> None:
        self._commands = commands
        self._nearest: dict[str | None, int | None] = {}  # process -> command
        self._own: dict[str | None, list[Command]] = defaultdict(list)

    def add(self, event: Event) -> None:
        if event.kind == "process.fork":
            self._nearest[event.process] = self._nearest.get(event.parent)
        elif event.kind == "process.exec":
            self._exec(event)
        else:
            self._nearest.pop(event.process, None)
            for command in self._own.pop(event.process, []):
                command.ended_ns = event.time_ns
                if not command.error:
                    command.exit_code, command.signal = event.exit_code, event.signal

    def _exec(self, event: Event) -> None:
        own, argv = self._own[event.process], event.argv or [event.path or "?"]
        if event.requested:
            argv = ["sh", "-c", event.requested]
        if argv[-1:] == [f"{COMMAND_IN_SANDBOX} hook"] and event.exe in _SHELLS and len(argv) == 3:
            return
        if event.exe == COMMAND_IN_SANDBOX and argv[1:] in (["hook"], ["cell"]):
            return
        command = Command(
            argv=argv,
            exe=event.path if event.error else event.exe,
            pid=event.pid,
            parent=self._nearest.get(event.process, self._nearest.get(event.parent)),
            call=event.call,
            started_ns=event.time_ns,
            error=event.error,
        )
        # A search along PATH fails in each folder until it succeeds: that is one command.
        if own and own[-1].error and own[-1].argv == argv:
            position = next(
                index
                for index in range(len(self._commands) - 1, -1, -1)
                if self._commands[index] is own[-1]
            )
            if event.error == "ENOENT":
                return
            self._commands[position] = own[-1] = command
        else:
            position = len(self._commands)
            self._commands.append(command)
            own.append(command)
        if not event.error:
            self._nearest[event.process] = position
