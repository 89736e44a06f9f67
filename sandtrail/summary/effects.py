"""Folds events into effects: the commands, files and hosts that a reader is shown."""

import contextlib
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable

from sandtrail.model.account import Command, ContentChange, Effects, Gap, Refusal
from sandtrail.model.events import COMMAND_IN_SANDBOX, Event
from sandtrail.summary import noise
from sandtrail.summary.file_changes import FileChanges
from sandtrail.summary.network import NetworkUse


def effects_of(events: Iterable[Event]) -> Effects:
    builder = EffectsBuilder()
    for event in events:
        builder.add(event)
    return builder.finish()


class EffectsBuilder:
    """Takes events in their order, and gives their net effects at the end."""

    def __init__(self) -> None:
        self._effects = Effects()
        self._commands = _CommandTree(self._effects.commands)
        self._files: dict[str | None, FileChanges] = defaultdict(FileChanges)  # by sandbox
        self._read: set[str] = set()
        self._network = NetworkUse(self._effects)
        self._refused: Counter[tuple[str, str, str]] = Counter()
        self._blocked: Counter[tuple[str, str, str, str | None]] = Counter()
        self._contents: Counter[tuple[str, str, str | None, str, str | None]] = Counter()
        self._gaps: Counter[tuple[str, tuple[str, ...]]] = Counter()

    def add(self, event: Event) -> None:
        effects, (family, _, action) = self._effects, event.kind.partition(".")
        effects.events += 1
        effects.unresolved += "unresolved" in event.flags
        if noise.HOUSEKEEPING.holds(event) and event.verdict != "blocked":
            effects.housekeeping += 1
            self._network.open.note_end(event)
        elif family == "file":
            self._add_file(event, event.access or action)
        elif family == "net":
            self._network.add(event)
        elif family == "content":
            path, operation, detail = event.path or "", event.operation or "", event.detail or ""
            self._contents[path, operation, event.target, detail, event.stake] += 1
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
            if "process.exit" in event.kinds:
                self._commands.doubt_the_running(event.sandbox_id)

    def add_folded(self, event: Event, number: int) -> None:
        """Count that many events like this one, for which `noise.ONLY_COUNTED` holds."""
        self._effects.events += number
        if event.error:
            self._effects.failed_lookups += number
        else:
            self._effects.system_reads += number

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
        effects.refused += [
            Refusal(action=action, subject=path, error=error, count=count, reason=why, by_rule=True)
            for (action, path, error, why), count in self._blocked.items()
        ]
        effects.contents = [
            ContentChange(path=path, operation=what, target=to, detail=words, stake=stake, count=n)
            for (path, what, to, words, stake), n in self._contents.items()
        ]
        self._network.finish()
        effects.gaps = [
            Gap(reason=reason, kinds=list(kinds), count=count)
            for (reason, kinds), count in self._gaps.items()
        ]
        return effects

    def _add_file(self, event: Event, action: str) -> None:
        if event.verdict == "blocked":
            name = f"{event.path} → {event.target}" if action == "rename" else event.path or ""
            self._blocked[action, name, event.error or "", event.reason] += 1
        elif event.error and noise.FILE_REFUSED.holds(event):
            self._refused[action, event.path or "", event.error] += 1
        elif event.error:
            self._effects.failed_lookups += 1
        elif action == "read":
            self._add_read(event)
        elif event.operation != "tmpfile":  # which has no name unless it is linked later
            if event.operation == "read-write" and not event.created:
                self._add_read(event)
            self._files[event.sandbox_id].add(event)

    def _add_read(self, event: Event) -> None:
        files = self._files[event.sandbox_id]
        if noise.SYSTEM_READ.holds(event):
            self._effects.system_reads += 1
        elif not event.directory and (name := files.original_name(event.path or "")):
            self._read.add(name)


class _CommandTree:
    """A command's parent is the nearest ancestor that ran a program. Subshells do not count."""

    def __init__(self, commands: list[Command]) -> None:
        self._commands = commands
        self._nearest: dict[str | None, int | None] = {}  # process -> command
        self._own: dict[str | None, list[int]] = defaultdict(list)  # process -> its commands
        self._running: dict[str | None, set[int]] = defaultdict(set)  # by sandbox
        self._scripts: dict[str | None, str] = {}  # a helper script's shells -> the script

    def add(self, event: Event) -> None:
        if event.kind == "process.fork":
            self._nearest[event.process] = self._nearest.get(event.parent)
            if event.parent in self._scripts:
                self._scripts[event.process] = self._scripts[event.parent]
        elif event.kind == "process.exec":
            if not (self._is_part_of_a_helper(event) or noise.OWN_PROGRAM.holds(event)):
                self._exec(event)
        else:
            self._scripts.pop(event.process, None)
            self._nearest.pop(event.process, None)
            self._running[event.sandbox_id].difference_update(
                own := self._own.pop(event.process, [])
            )
            for command in (self._commands[at] for at in own):
                command.ended_ns, command.is_end_unknown = event.time_ns, False
                if not command.error:
                    command.exit_code, command.signal = event.exit_code, event.signal

    def doubt_the_running(self, sandbox_id: str | None) -> None:
        for at in self._running.pop(sandbox_id, ()):
            self._commands[at].is_end_unknown = True

    def _is_part_of_a_helper(self, event: Event) -> bool:
        """A system's program that the script itself names. What that starts in turn is shown."""
        take = self._scripts.get if event.error else self._scripts.pop
        script, name = take(event.process, ""), (event.argv or [""])[0]
        is_the_systems = (event.path or "").startswith(("/usr/", "/bin/"))
        if event.error:  # a search along PATH is part of it, and a refusal is not
            is_the_systems = event.error == "ENOENT"
        return is_the_systems and bool(name) and name in re.split(r"[\s;|&()]+", script)

    def _exec(self, event: Event) -> None:
        own, argv = self._own[event.process], event.argv or [event.path or "?"]
        if event.requested:
            argv = ["sh", "-c", event.requested]
        elif event.detail:  # the operation that a helper script performs
            if argv[:2] in (["sh", "-c"], ["/bin/sh", "-c"]) and argv[2:] and not event.error:
                self._scripts[event.process] = argv[2]
            with contextlib.suppress(ValueError):
                argv = shlex.split(event.detail) or argv
        elif argv[:2] in ([COMMAND_IN_SANDBOX, "read"], [COMMAND_IN_SANDBOX, "write"]):
            argv = argv[1:] if event.exe == COMMAND_IN_SANDBOX else argv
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
        if not (own and (last := self._commands[own[-1]]).error and last.argv == argv):
            own.append(len(self._commands))
            self._commands.append(command)
        elif event.error != "ENOENT":
            self._commands[own[-1]] = command
        if not event.error:
            self._nearest[event.process] = own[-1]
            self._running[event.sandbox_id].add(own[-1])
