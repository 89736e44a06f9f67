"""Requests about contexts. A context is one kernel for cells, with a name and a language."""

from typing import Final, Literal, get_args

import msgspec

Language = Literal["python", "javascript", "typescript"]
LANGUAGES: Final[tuple[str, ...]] = get_args(Language)


class CodeContext(msgspec.Struct, frozen=True):
    name: str
    language: str
    cwd: str  # where its kernel starts


class CreateContext(msgspec.Struct, tag=True):
    name: str | None = None
    language: str = "python"
    cwd: bytes = b""


class ListContexts(msgspec.Struct, tag=True):
    pass


class RestartContext(msgspec.Struct, tag=True):
    name: str


class RemoveContext(msgspec.Struct, tag=True):
    name: str


ContextRequest = CreateContext | ListContexts | RestartContext | RemoveContext


class Contexts(msgspec.Struct):
    """The reply: those that the request was about. It is empty if none has that name."""

    contexts: list[CodeContext]
