"""What E2B's API knows of a sandbox and its recorder does not. It outlasts the daemon."""

from typing import Final

import msgspec

from sandtrail.home.layout import Home
from sandtrail_collector.store.state_files import StateFile

VERSION: Final = 1
_SCHEMA: Final = "CREATE TABLE IF NOT EXISTS sandboxes (id TEXT PRIMARY KEY, entry BLOB);"


class Entry(msgspec.Struct, kw_only=True):
    id: str
    owner: str
    template: str  # as it was asked for
    metadata: dict[str, str]
    traceparent: str | None  # for the calls that bring none
    request_key: str | None  # a request that repeats it gets this sandbox again
    is_public: bool | None  # whether its ports need no token, if its creator has said
    pauses_at_timeout: bool
    resumes_on_use: bool
    paused_seconds: int  # how long it is kept while it is paused
    ends_ns: int = 0  # its timeout; while it is paused, when it is removed
    is_paused: bool = False  # by this API, which resumes no other pause
    cells_run: dict[str, int] = {}  # in each context


class Registry:
    """Only the event loop of E2B's port uses it."""

    def __init__(self, home: Home) -> None:
        self._file = StateFile(home.path / "e2b.sqlite", VERSION, _SCHEMA)
        rows = self._file.read("SELECT id, entry FROM sandboxes")
        self.entries = {name: msgspec.json.decode(entry, type=Entry) for name, entry in rows}

    def save(self, entry: Entry) -> None:
        self.entries[entry.id] = entry
        row = (entry.id, msgspec.json.encode(entry))
        self._file.write("INSERT OR REPLACE INTO sandboxes VALUES (?, ?)", row)

    def forget(self, sandbox_id: str) -> None:
        if self.entries.pop(sandbox_id, None):
            self._file.write("DELETE FROM sandboxes WHERE id = ?", [sandbox_id])

    def close(self) -> None:
        self._file.close()
