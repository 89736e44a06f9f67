"""In system mode, a local user's requests see only the rows of that user's own runs."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from sandtrail_collector.store.clickhouse import Store

_user: ContextVar[str | None] = ContextVar("user", default=None)


@contextlib.contextmanager
def seeing_as(user: str | None) -> Iterator[None]:
    """Restrict this context's queries to that user's rows. None lifts the restriction."""
    before = _user.set(user)
    try:
        yield
    finally:
        _user.reset(before)


def restricted_user() -> str | None:
    return _user.get()


def visible_part(store: Store, user: str, host: str) -> Store:
    """The store as that user sees it. A table that is not named here shows no rows."""
    name, here = (f"unhex('{text.encode().hex()}')" for text in (user, host))
    own = f"user = {name} AND host = {here}"
    of_own = f"sandbox_id IN (SELECT id FROM {store.database}.sandboxes WHERE {own})"
    sql = "SELECT name FROM system.tables WHERE database = currentDatabase()"
    conditions = {row["name"]: "0" for row in store.select(dict[str, str], sql)} | {
        "sandboxes": own,
        "events": of_own,
        "text_index": of_own,
        "calls": of_own,
        "findings": of_own,
        "actions": f"journal IN (SELECT id FROM {store.database}.sandboxes WHERE {own})",
        "spans": f"{of_own} OR user = {name}",
        "exceptions": "1",  # for the status of their findings; no route lists them to a user
        "triage": f"finding IN (SELECT id FROM {store.database}.findings WHERE {of_own})",
    }
    return store.filtered(conditions)
