"""Words for an act that has not happened: one that waits for a person, or that was stopped."""

from typing import Final

from sandtrail.model.events import Event
from sandtrail.model.text import shorten

_VERBS: Final = {
    "file.delete": "delete", "file.mkdir": "make the folder", "file.link": "make the link",
    "file.symlink": "make the link", "file.chmod": "change the mode of",
    "file.truncate": "truncate",
}  # fmt: skip
_FORMS: Final = {
    "file": "a credential file's content", "encoded": "an encoded secret", "plain": "a secret",
}  # fmt: skip


def in_words(event: Event) -> str:
    """What follows "tried to"."""
    path = shorten(event.path or "", 300)
    if event.kind == "file.rename":
        return f"move {path} to {shorten(event.target or '', 300)}"
    if event.kind.startswith("file."):
        return f"{_VERBS.get(event.kind, 'write')} {path}"
    host = shorten(event.domain or event.address or "", 300) + f":{event.port}" * bool(event.port)
    if event.kind == "net.dns":
        host = shorten(event.domain or "", 300)
    if form := next((words for form, words in _FORMS.items() if form in event.leaks), None):
        return f"send {form} to {host} ({', '.join(event.secrets[:3])})"
    if event.kind == "net.sql" and event.statement:
        database = f"{shorten(event.database, 100)} at " if event.database else ""
        return f"run {shorten(event.statement, 300)} on {database}{host}"
    if event.kind == "net.sql":
        what = "what may be a database" if event.dialect == "unknown" else "the database"
        return f"talk to {what} at {host} in a form that is not read"
    if event.kind == "net.http":
        return f"send {event.method} {shorten(event.url or '', 300)}"
    return f"look up {host}" if event.kind == "net.dns" else f"connect to {host}"
