"""Follows a session's statements, to tell data that was there before from its own scratch."""

import re
from dataclasses import dataclass, field, replace
from typing import Final

from sandtrail.rules.sql.losses import Loss
from sandtrail.rules.sql.names import UNKNOWN, Name
from sandtrail.rules.sql.tokens import TooComplexError

_MAX_REMEMBERED: Final = 100_000  # beyond it, a new table counts as one that was there before
_MAX_PREPARED: Final = 20_000
_TEST_DATABASE: Final = re.compile(r"test|test_.*|.*_test", re.IGNORECASE)
_TEMPORARY: Final = "\0temporary"  # in place of a database


@dataclass(frozen=True, slots=True)
class Statement:
    text: str  # without its literals
    source: str  # with them
    operation: str
    name: Name = ()
    losses: tuple[Loss, ...] = ()
    is_new: bool = False  # if it succeeds, what it names did not exist before
    is_temporary: bool = False
    is_cut: bool = False
    moves: tuple[Name, ...] = ()  # names that may stand for other tables afterwards
    sets_path: bool = False  # names without a schema may stand for other tables afterwards
    defines: tuple[str, tuple[Loss, ...] | str] | None = None  # a prepared statement, or a variable
    runs: str | None = None  # one of those


@dataclass
class Scope:
    """What a session has made and prepared. Names are kept as (database, schema, table)."""

    dialect: str
    database: str = ""
    path: str = ""  # stands for the schema of a name that has none
    shared: set[Name] = field(default_factory=set)  # committed, by any session with this server
    own: set[Name] = field(default_factory=set)  # temporary, or not committed yet
    prepared: dict[str, tuple[Loss, ...]] = field(default_factory=dict)
    _settled: tuple[str, set[Name]] | None = None  # the path and the temporary tables, at a commit

    def draft(self) -> "Scope":
        """For trying out statements that have yet to succeed."""
        return replace(self, own=set(self.own), shared=set(self.shared), prepared={})

    def losses_of(self, statement: Statement) -> tuple[Loss, ...]:
        """Call it as each statement is sent, since a later one may run what this prepares."""
        if statement.defines:
            name, losses = statement.defines
            self.prepare(name, self.prepared.get(losses, ()) if isinstance(losses, str) else losses)
        return statement.losses + self.prepared.get(statement.runs or "", ())

    def prepare(self, name: str, losses: tuple[Loss, ...]) -> None:
        if losses and (name in self.prepared or len(self.prepared) < _MAX_PREPARED):
            self.prepared[name] = losses
        elif losses:
            raise TooComplexError(f"over {_MAX_PREPARED:,} prepared statements destroy data")

    def is_scratch(self, loss: Loss) -> bool:
        if loss.operation == "DROP OWNED":
            return False
        key = self._key(loss.operation, loss.name)
        if _TEST_DATABASE.fullmatch(key[0]) or key[1:2] == ("pg_temp",):
            return True
        if UNKNOWN in "".join(loss.name):
            key = key[:1] if UNKNOWN not in key[0] else ()
        keys = [key[:size] for size in range(1, len(key) + 1)]
        keys += [(_TEMPORARY, *key)] if len(key) == 3 else []
        return any(key in self.own or key in self.shared for key in keys)

    def follow(self, statement: Statement) -> None:
        """The statement has succeeded."""
        if statement.losses or statement.moves or statement.is_temporary:
            self._forget(statement)
        operation = statement.operation
        self._settled = self._settled or (self.path, {k for k in self.own if k[0] == _TEMPORARY})
        if statement.defines and statement.defines[1] == ():
            self.prepared.pop(statement.defines[0], None)
        elif operation == "DEALLOCATE":
            self.prepared.pop(statement.source.split()[-1].strip('"`').lower(), None)
        if statement.sets_path:
            self.path = statement.source[:256]
        if operation == "USE" and statement.name:
            self.database = statement.name[-1]
        elif operation in ("ROLLBACK", "ABORT", "DISCARD"):
            self.roll_back(keeps_temporary=operation != "DISCARD")
        if statement.is_new and len(self.own) + len(self.shared) < _MAX_REMEMBERED:
            key = self._key(operation, statement.name)
            self.own.add((_TEMPORARY, *key) if statement.is_temporary else key)

    def _forget(self, statement: Statement) -> None:
        """What it drops or renames is no longer known to be scratch."""
        dropped = [loss for loss in statement.losses if loss.operation.startswith("DROP")]
        keys = [
            self._key(loss.operation, loss.name)
            for loss in dropped
            if "COLUMN" not in loss.operation
        ]
        moved = [self._key(statement.operation, name) for name in statement.moves]
        keys += moved
        if moved and not self.is_scratch(Loss(statement.operation, statement.name)):
            keys += [key[:size] for key in moved for size in (1, 2)]  # and what now holds it
        if statement.operation == "DROP TABLE" and statement.is_temporary:
            self.own.discard((_TEMPORARY, *self._key("DROP TABLE", statement.name)))
        for key in keys:
            if (_TEMPORARY, *key) in self.own:
                self.own.remove((_TEMPORARY, *key))
            else:
                self.own.discard(key)
                self.shared.discard(key)

    def commit(self) -> None:
        """No transaction is open any more."""
        if self._settled:
            lasting = {key for key in self.own if key[0] != _TEMPORARY}
            self.shared |= lasting
            self.own -= lasting
            if "LOCAL" in self.path.upper().split():
                self.path = self._settled[0]
            self._settled = None

    def roll_back(self, *, keeps_temporary: bool = True) -> None:
        if self._settled and self.dialect != "mysql":  # whose definitions commit by themselves
            self.path = self._settled[0]
            self.own &= self._settled[1] if keeps_temporary else set()

    def _key(self, operation: str, name: Name) -> Name:
        kind = operation.rpartition(" ")[2]
        if kind == "DATABASE" or (kind == "SCHEMA" and self.dialect == "mysql"):
            return name[-1:] or ("",)
        if kind == "SCHEMA":
            return (self.database, *name[-1:])
        if self.dialect == "mysql":
            return ((self.database, *name)[-2:][0], "", *name[-1:])
        return (
            (self.database, f"\0{self.path}", *name[-1:])
            if len(name) < 2
            else (self.database, *name)[-3:]
        )
