"""What PostgreSQL and MySQL share: turning the text of a request into events."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Final

from sandtrail.rules.sql.names import shown
from sandtrail.rules.sql.scratch import Scope, Statement
from sandtrail.rules.sql.tokens import Syntax, TooComplexError
from sandtrail.rules.statements import statements_in
from sandtrail_runner.network.gateway.databases.ledger import Entry
from sandtrail_runner.network.gateway.databases.link import Link
from sandtrail_runner.network.gateway.databases.relay import Relay

MAX_PREPARED: Final = 10_000  # on one connection
TOO_MANY_PREPARED: Final = f"it keeps over {MAX_PREPARED:,} prepared statements; close some"
_QUICK_CHARS: Final = 32 * 1024  # more is read in a thread, so that other connections go on
_MAX_TARGETS: Final = 20

Reading = Sequence[Statement] | str  # or why there are none


class SqlRelay(Relay):
    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.scope = Scope(self.dialect, shared=link.memory.created)

    @property
    def database(self) -> str:
        return self.scope.database

    async def read(self, text: str, *, has_escapes: bool) -> Reading:
        syntax = Syntax(self.dialect, has_escapes)
        try:
            if len(text) <= _QUICK_CHARS:
                return statements_in(text, syntax)
            return await asyncio.to_thread(statements_in, text, syntax)
        except TooComplexError as error:
            return f"a request is too complex: {error}; send it in smaller pieces"

    def entries(self, reading: Reading, earlier: Iterable[Statement] = ()) -> list[Entry]:
        """Each statement runs only if those before it, and the `earlier` ones, succeed."""
        if isinstance(reading, str):
            return [self.unread(reading)]
        draft, entries = self.scope, []
        all_losses = [self.scope.losses_of(statement) for statement in reading]
        if any(all_losses) or len(reading) > 1:
            draft = self.scope.draft()
            for statement in earlier:
                draft.follow(statement)
        for statement, losses in zip(reading, all_losses, strict=True):
            event = self.event(statement.operation)
            event.statement = statement.source if self.link.keeps_literals else statement.text
            event.database, event.target = (
                draft.database[:256] or None,
                shown(statement.name) or None,
            )
            if statement.is_cut:
                event.flag("truncated")
            if losses:
                real = [loss for loss in losses if not draft.is_scratch(loss)]
                names = [*dict.fromkeys(shown(loss.name) for loss in real or losses)]
                event.operation = (real or losses)[0].operation
                event.target = ", ".join(names[:_MAX_TARGETS]) + ", …" * (len(names) > _MAX_TARGETS)
                event.stake = "data" if real else "nothing"
            if draft is not self.scope:
                draft.follow(statement)
            entries.append(Entry(event, statement))
        return entries

    def note_rejected(self, reading: Reading, error: str) -> None:
        """The server would not prepare it."""
        for entry in self.entries(reading):
            self.ledger.add(entry)
            self.ledger.settle(entry, error)


def unknown(operation: str, name: str = "") -> Reading:
    """For running something whose text did not pass this way."""
    text = f"{operation} {name}".rstrip()
    return [Statement(text, text, operation, runs=name)]


def may_destroy(reading: Reading) -> bool:
    return not isinstance(reading, str) and any(s.losses or s.runs for s in reading)
