"""Tells an agent's own housekeeping from what it was asked to do, by its preset and by lineage."""

import enum
import posixpath
import re
import shlex
from collections import OrderedDict
from collections.abc import Iterable
from typing import Final

from sandtrail.model.agent import Agent
from sandtrail.model.events import COMMAND_IN_SANDBOX, Event, is_within
from sandtrail.summary import noise
from sandtrail_probes.attribution.tool_calls import ToolCalls

_HOOK: Final = rf"^(\S*sh -l?c )?{re.escape(COMMAND_IN_SANDBOX)} hook$"
_REMEMBERED_ENDS: Final = 10_000  # the gateway may report on a process that has ended
_MAX_COMMAND_CHARS: Final = 512 * 1024


class _Role(enum.Enum):
    AGENT = enum.auto()
    HELPER = enum.auto()  # started by the agent for itself, such as `git status`
    COMMAND = enum.auto()  # anything else below the agent; it never gets another role


def _as_asked(event: Event) -> list[str]:
    """The arguments without the interpreter that eBPF reports in front of a script."""
    argv = event.argv or [""]
    if event.error or event.exe == event.path:
        return argv
    return next(
        (argv[n:] for n, word in enumerate(argv[:3]) if word in (event.via, event.path)), argv
    )


class _AnyOf:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]

    def __contains__(self, text: str) -> bool:
        return any(pattern.search(text) for pattern in self._patterns)


class AgentHousekeeping:
    """Follows each process's role below the agent, and sets `routine` and `requested`."""

    def __init__(self, agent: Agent, tool_calls: ToolCalls) -> None:
        routine = agent.habits
        self._agent = agent
        self._tool_calls = tool_calls
        self._files = _AnyOf(routine.files)
        self._reads = _AnyOf(routine.reads)
        self._helpers = _AnyOf([_HOOK, *routine.helpers])
        self._wrapper = re.compile(routine.wrapper) if routine.wrapper else None
        self._wrapper_files = _AnyOf(routine.wrapper_files)
        self._wrapper_commands = _AnyOf(routine.wrapper_commands)
        self._roles: dict[str | None, _Role] = {}
        self._ended: OrderedDict[str | None, None] = OrderedDict()
        self._requested: dict[str | None, str] = {}  # by the process that is a wrapper

    def see(self, event: Event) -> None:
        if event.kind == "process.fork" and not event.error and event.parent in self._roles:
            self._roles[event.process] = self._roles[event.parent]
        elif event.kind == "process.exec":
            self._exec(event)
            return
        role = self._roles.get(event.process)
        if event.kind.startswith("file."):
            event.routine = self._is_routine_file(event, role) or None
        elif event.kind.startswith("net."):
            event.routine = self._is_routine_traffic(event, role) or None
        elif event.kind == "process.exit":
            self._forget(event.process)

    def _exec(self, event: Event) -> None:
        role, command = self._roles.get(event.process), " ".join(_as_asked(event))
        if role in (None, _Role.AGENT) and self._is_the_agent(event, role):
            event.routine, role = role is not None or None, _Role.AGENT
        elif role is _Role.AGENT:
            event.requested = self._unwrapped(command)
            is_own = event.attribution == "launched" and not event.requested
            role = _Role.HELPER if is_own and command in self._helpers else _Role.COMMAND
        elif requested := self._requested.get(event.process):  # a wrapper may take several steps
            is_a_step = requested in (self._unwrapped(command), (event.argv or [""])[-1])
            event.routine = is_a_step or None
        if role is _Role.HELPER or (role and command in self._wrapper_commands):
            event.routine = True
        if role and not event.error:
            self._roles[event.process] = role
            if event.requested:
                self._requested[event.process] = event.requested

    def _is_the_agent(self, event: Event, role: _Role | None) -> bool:
        """Whether this starts the agent. By another name, its binary acts as ripgrep, say."""
        agent, argv = self._agent, _as_asked(event)
        own_path = agent.links[agent.program]
        names = [agent.program, posixpath.basename(own_path), *agent.habits.programs]
        if event.attribution != "launched":
            return False
        if role is None:
            return event.path == own_path and posixpath.basename(argv[0]) in names
        if event.path == agent.runtime or (event.error and argv[0] in agent.links):
            script = argv[1] if len(argv) > 1 else ""
            return script == own_path or script.endswith(f"/bin/{agent.program}")
        is_installed = any(is_within(event.path or "", folder) for folder in agent.installation)
        return is_installed and posixpath.basename(argv[0]) in names

    def _unwrapped(self, command: str) -> str | None:
        found = self._wrapper and self._wrapper.search(command[:_MAX_COMMAND_CHARS])
        try:
            words = shlex.split(found[1]) if found else []
        except ValueError:
            return None
        return words[0] if len(words) == 1 else None

    def _is_routine_file(self, event: Event, role: _Role | None) -> bool:
        names = [name for name in (event.path, event.target) if name]
        names = names[:1] if event.kind == "file.symlink" else names
        only_looks = event.access == "read" or event.error is not None
        if role is _Role.COMMAND:
            path = event.path or ""
            return path in self._wrapper_files and (
                only_looks or path.startswith(("/tmp/", "/proc/"))
            )
        if role is None or (role is _Role.AGENT and self._tool_calls.attribute(event)):
            return False
        is_sensitive = any(map(noise.is_sensitive, names))
        if all(name in self._files for name in names):
            return role is _Role.AGENT or not is_sensitive
        if event.error == "ENOENT":
            return True
        if is_sensitive or not only_looks:
            return False
        return role is _Role.HELPER or any(
            name in self._reads or any(is_within(name, top) for top in self._agent.installation)
            for name in names
        )

    def _is_routine_traffic(self, event: Event, role: _Role | None) -> bool:
        if role not in (_Role.AGENT, _Role.HELPER):
            return False
        if event.verdict == "refused":
            return event.domain in self._agent.habits.hosts
        if role is not _Role.AGENT:
            return False
        if event.protocol == "unix":
            return event.error == "ENOENT" or (event.address or "") in self._files
        if event.address in ("127.0.0.1", "::1") and not event.verdict:
            return True  # it stays in the sandbox, or the gateway says where it went
        if event.kind == "net.bind":
            return event.protocol == "udp"  # for its own lookups
        return (event.domain or event.address) in self._agent.providers

    def _forget(self, process: str | None) -> None:
        self._requested.pop(process, None)
        self._ended[process] = None
        if len(self._ended) > _REMEMBERED_ENDS:
            self._roles.pop(self._ended.popitem(last=False)[0], None)
