"""Removes journals and their rows, all or nothing.

The actions that say what goes are journaled first, outside the folder that is loaded. While that
file is there, the removal is finished before anything is loaded; it then joins the other journals.
"""

import shutil
import threading
from collections.abc import Collection, Sequence
from typing import Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail.home.locks import sync_folder
from sandtrail.model.records import ActionRecord
from sandtrail.record import journal
from sandtrail.record.journal import JournalDamagedError, JournalWriter, Kind
from sandtrail_collector.ingest.claims import Claims
from sandtrail_collector.ingest.names import path_of
from sandtrail_collector.store.clickhouse import Store

_NAMES: Final = "{names:Array(String)}"
# Deleted first: without a row in one of these, readers ignore a journal's other rows.
_COMMITS: Final = {"sandboxes": f"id IN {_NAMES}", "span_journals": f"journal IN {_NAMES}"}
_DETAILS: Final = {
    "calls": f"sandbox_id IN {_NAMES}",
    "findings": f"if(journal = '', sandbox_id, journal) IN {_NAMES}",
    "spans": f"journal IN {_NAMES}",
    "triage": f"journal IN {_NAMES}",
    "exceptions": f"journal IN {_NAMES}",
    "actions": f"journal IN {_NAMES}",
    "text_index": f"sandbox_id IN {_NAMES}",
    "events": f"sandbox_id IN {_NAMES}",
}


def delete_rows(store: Store, names: Collection[str]) -> None:
    for table, condition in (_COMMITS | _DETAILS).items():
        store.delete(table, condition, names)


class Removal:
    def __init__(self, store: Store, home: Home, claims: Claims) -> None:
        self._store, self._home, self._claims = store, home, claims
        self._intent = home.path / f"pruning{journal.SUFFIX}"
        self._lock = threading.Lock()

    def begin(self, actions: Sequence[ActionRecord]) -> None:
        """The subject of each action is a journal's name."""
        self._intent.with_suffix(".draft").unlink(missing_ok=True)
        JournalWriter(self._intent, Kind.ACTIONS, actions).close()
        sync_folder(self._home.path)

    def finish(self) -> None:
        with self._lock:
            if not self._intent.exists():
                return
            if not (names := self._intended()):
                self._intent.unlink()  # the power failed in `begin`, so nothing was removed
                return
            self._claims.release(names)
            unclaimed = names - self._claims.claimed_elsewhere(names)
            self._store.pruned |= unclaimed
            for table, condition in _COMMITS.items():
                self._store.delete(table, condition, unclaimed)
            # The files come next, because deleting rows takes room before it gives any.
            for name in names:
                path_of(self._home, name).unlink(missing_ok=True)
                self._home.last_seal_of(name).unlink(missing_ok=True)
                self._home.key_of_imported(name).unlink(missing_ok=True)
                shutil.rmtree(self._home.undo_of(name), ignore_errors=True)
            for folder in (self._home.journals, self._home.span_journals):
                sync_folder(folder)
            for table, condition in _DETAILS.items():
                self._store.delete(table, condition, unclaimed)
            self._intent.rename(self._home.new_span_journal())

    def _intended(self) -> set[str]:
        decode = msgspec.json.Decoder(ActionRecord).decode_lines
        try:
            entries = list(journal.read_entries(self._intent))
        except JournalDamagedError:
            return set()
        return {action.subject for entry in entries for action in decode(entry.lines)}
