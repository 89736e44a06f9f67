"""Matches the tool calls that an agent's hooks announce to what then happens."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from sandtrail.model.events import WORKSPACE, Event, recorded_path

MAX_OPEN: Final = 256
MAX_COMMAND_CHARS: Final = 256 * 1024
# Agents wrap a command in layers of quoting and add a redirect. Without these, it is as announced.
_WRAPPING: Final = re.compile(r"""\\?<\s*/dev/null|[\s'"\\]""")


@dataclass
class ToolCall:
    trace_id: str
    span_id: str
    call_id: str  # only that call's processes can match
    command: str | list[str] | None = None
    files: Sequence[str] = ()
    model_id: str | None = None  # the model's own id for it
    has_begun: bool = True  # and has not only been asked for

    def __post_init__(self) -> None:
        self.bare_command = _bare(self.command) if isinstance(self.command, str) else ""

    def is_run_by(self, argv: list[str], bare_arguments: list[str]) -> bool:
        wanted = self.bare_command
        if not wanted:
            return self.command == argv
        return (
            "".join(bare_arguments) == wanted
            or any(
                argument == wanted
                or argument.endswith((f"eval{wanted}", f"sh-c{wanted}", f"sh-lc{wanted}"))
                or f"eval{wanted}&&pwd" in argument
                or f"_bgpids_fileEXIT{wanted})__code" in argument  # Gemini CLI's
                for argument, before in zip(bare_arguments[1:], argv, strict=False)
                if before.startswith("-")
            )
        )

    def is_about(self, event: Event) -> bool:
        """Whether it touches one of its files, a draft of one, or a folder made for one."""
        names = [name for name in (event.path, event.via, event.target) if name]
        return any(
            name == path
            or (name.startswith(f"{path}.") and ".tmp" in name[len(path) :])
            or (event.kind == "file.mkdir" and path.startswith(f"{name}/"))
            for path in self.files
            for name in names
        )


class ToolCalls:
    """The tool calls that are open now."""

    def __init__(self) -> None:
        self._open: dict[str, ToolCall] = {}
        self.on_boundary: Callable[[], None] = lambda: None  # before one begins or ends

    def __bool__(self) -> bool:
        return bool(self._open)

    def begin(self, tool_call: ToolCall) -> None:
        self.on_boundary()
        for other in list(self._open.values()):  # the gateway and a hook may both announce it
            if tool_call.model_id and other.model_id == tool_call.model_id:
                del self._open[other.span_id]
        if len(self._open) >= MAX_OPEN:
            del self._open[next(iter(self._open))]
        self._open[tool_call.span_id] = tool_call

    def end(self, span_id: str) -> None:
        self.on_boundary()
        self._open.pop(span_id, None)

    def match(self, call_id: str, argv: list[str], *, take: bool) -> ToolCall | None:
        """The one open tool call that this exec starts. Between two alike, it does not guess."""
        bare_arguments = [_bare(argument) for argument in argv]
        found = _likeliest(
            tool_call
            for tool_call in self._open.values()
            if tool_call.call_id == call_id and tool_call.is_run_by(argv, bare_arguments)
        )
        if len(found) != 1:
            return None
        if take:
            found[0].command, found[0].bare_command = None, ""
        return found[0]

    def attribute(self, event: Event) -> bool:
        """Give a file event to the tool call that names its file: a file tool starts no process.

        Returns whether any open tool call names it, even if it cannot be told which.
        """
        found = _likeliest(
            tool_call
            for tool_call in self._open.values()
            if tool_call.call_id == event.call and tool_call.is_about(event)
        )
        if len(found) == 1:
            event.trace_id, event.span_id = found[0].trace_id, found[0].span_id
            event.attribution = "window"
        return bool(found)


def _likeliest(found: Iterable[ToolCall]) -> list[ToolCall]:
    """Prefer those that have begun: a model may ask for several that then run in turn."""
    listed = list(found)
    return [tool_call for tool_call in listed if tool_call.has_begun] or listed


def absolute(path: str, cwd: object, host_path: str | None) -> str:
    """A tool call's path, as events name it."""
    folder = cwd if isinstance(cwd, str) else host_path or WORKSPACE
    return recorded_path(posixpath.normpath(posixpath.join(folder, path)), host_path)


def _bare(text: str) -> str:
    return _WRAPPING.sub("", text) if len(text) <= MAX_COMMAND_CHARS else ""
