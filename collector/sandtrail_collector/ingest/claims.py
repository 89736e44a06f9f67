"""Which home loads a journal, where several share a server and may have the same one.

The home that recorded it comes first, then the longest copy, then the earliest. A copy that was
taken from a running sandbox looks like a crash, and must not be laid over the real record.
"""

from collections.abc import Collection
from typing import Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail_collector.ingest.names import is_span_journal
from sandtrail_collector.store.clickhouse import Store, in_batches

_NAMED: Final = "journal IN {names:Array(String)}"


class _Claim(msgspec.Struct):
    journal: str  # a sandbox's id, or the file name of a span journal
    home: str
    is_copy: bool
    bytes: int

    @property
    def rank(self) -> tuple[bool, int]:
        return self.is_copy, -self.bytes


class Claims:
    """The table `holders`: a row for each home that has a journal. Unused without a server."""

    def __init__(self, store: Store, home: Home) -> None:
        self._store, self._home = store, home
        self._id = home.secret("home.id")[:16].hex() if store.server else ""
        self._claims = 0

    def own_journals(self, column: str) -> str:
        """An SQL condition: `column` names a journal that this home has claimed."""
        own = f"{column} IN (SELECT journal FROM holders WHERE home = '{self._id}')"
        return own if self._store.server else "1"

    def have_changed(self) -> bool:
        """Whether the database has lost this home's claims, as when it was made anew."""
        return bool(self._store.server) and self._count() != self._claims

    def superseded(self, names: Collection[str]) -> set[str]:
        """The journals that are new here, and that another home has loaded from a worse copy."""
        return {
            name
            for name, claims in self._of(names).items()
            if all(claim.home != self._id and claim.is_copy for claim in claims)
            and self._own_claim(name).rank < claims[0].rank
        }

    def claim(self, names: Collection[str]) -> None:
        if not self._store.server:
            return
        known = self._of(names)
        if new := [n for n in names if all(c.home != self._id for c in known.get(n, []))]:
            claims = [self._own_claim(name) for name in new]
            self._store.insert("holders", msgspec.json.Encoder().encode_lines(claims))
        self._claims += len(new)

    def recount(self) -> None:
        self._claims = self._count() if self._store.server else 0

    def release(self, names: Collection[str]) -> None:
        if self._store.server:
            self._store.delete("holders", f"home = '{self._id}' AND {_NAMED}", names)

    def loaded_elsewhere(self, names: Collection[str]) -> set[str]:
        return {name for name, claims in self._of(names).items() if claims[0].home != self._id}

    def claimed_elsewhere(self, names: Collection[str]) -> set[str]:
        found = self._of(names).items()
        return {name for name, claims in found if any(c.home != self._id for c in claims)}

    def _count(self) -> int:
        sql = f"SELECT count() AS claims FROM holders WHERE home = '{self._id}'"
        return self._store.select(dict[str, int], sql)[0]["claims"]

    def _of(self, names: Collection[str]) -> dict[str, list[_Claim]]:
        sql = f"SELECT * FROM holders WHERE {_NAMED} ORDER BY is_copy, bytes DESC, since, home"
        found: dict[str, list[_Claim]] = {}
        for batch in in_batches(names if self._store.server else ()):
            for claim in self._store.select(_Claim, sql, {"names": batch}):
                found.setdefault(claim.journal, []).append(claim)
        return found

    def _own_claim(self, name: str) -> _Claim:
        if is_span_journal(name):  # loading one of these twice is harmless
            return _Claim(name, self._id, False, 0)
        path = self._home.journal_of(name)
        size = path.stat().st_size if path.exists() else 0
        return _Claim(name, self._id, self._home.key_of_imported(name).exists(), size)
