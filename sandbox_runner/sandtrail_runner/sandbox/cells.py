"""A sandbox's contexts: finds or makes the one for each cell, and answers requests about them."""

import os
import re
from typing import Final

from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import WORKSPACE
from sandtrail.model.text import decode, shorten, storable
from sandtrail.protocol import contexts, control
from sandtrail.protocol.contexts import LANGUAGES, CodeContext, Contexts
from sandtrail_runner.host.loop import Channel
from sandtrail_runner.sandbox.calls import Calls
from sandtrail_runner.sandbox.context import Context
from sandtrail_runner.sandbox.parts import Parts

_MAX_CONTEXTS: Final = 32
_NAME: Final = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


class Cells:
    """Each context runs one cell at a time, and all run side by side."""

    def __init__(self, parts: Parts, calls: Calls) -> None:
        self._parts, self._calls = parts, calls
        self._workspace = parts.launch.layout.host_path or WORKSPACE
        restored = Context.restored(parts, calls, self._workspace)
        self._contexts = {context.about.name: context for context in restored}

    @property
    def is_busy(self) -> bool:
        return any(context.is_busy for context in self._contexts.values())

    def add(self, client: Channel, request: control.Exec) -> None:
        name, language = request.context or request.language or "python", request.language
        try:
            if not (context := self._contexts.get(name)):
                context = self._make(name, language or (name if name in LANGUAGES else "python"))
            elif language not in (None, its := context.about.language):
                raise SandtrailError(f"the context {name} runs {its}; name another, or none")
            context.add(client, request)
        except SandtrailError as error:
            client.send(control.error_frame(str(error)))

    def serve(self, client: Channel, request: contexts.ContextRequest) -> None:
        try:
            if isinstance(request, contexts.CreateContext):
                name = request.name or os.urandom(8).hex()
                self._make(name, request.language, decode(request.cwd)).add(client, None)
            elif isinstance(request, contexts.ListContexts):
                _reply(client, *self._contexts.values())
            elif not (context := self._contexts.get(request.name)):
                _reply(client)
            elif isinstance(request, contexts.RestartContext):
                context.restart(client)
            else:
                self._contexts.pop(request.name).close("its context was removed")
                _reply(client, context)
        except SandtrailError as error:
            client.send(control.error_frame(str(error)))

    def _make(self, name: str, language: str, cwd: str = "") -> Context:
        if language not in LANGUAGES:
            known = ", ".join(LANGUAGES)
            raise SandtrailError(f"cells are in {known}, not {shorten(language, 40)!r}")
        if not _NAME.fullmatch(name):
            raise SandtrailError("a context's name is up to 64 letters, digits, `_`, `.` and `-`")
        if name in LANGUAGES and name != language:
            raise SandtrailError(f"the context {name} is for that language; choose another name")
        if name in self._contexts:
            raise SandtrailError(f"there is a context {name} already; choose another name")
        if len(self._contexts) >= _MAX_CONTEXTS:
            raise SandtrailError(f"there are {_MAX_CONTEXTS} contexts already; remove one")
        folder = storable(os.path.normpath(os.path.join(self._workspace, cwd)))
        context = Context(self._parts, self._calls, CodeContext(name, language, folder))
        context.on_failed_creation = lambda: self._forget(context)
        self._contexts[name] = context
        return context

    def _forget(self, context: Context) -> None:
        if self._contexts.get(context.about.name) is context:
            del self._contexts[context.about.name]


def _reply(client: Channel, *found: Context) -> None:
    client.send(control.reply_frame(Contexts([context.about for context in found])))
