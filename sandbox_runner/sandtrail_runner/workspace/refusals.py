"""Adds what the guard knows to the events of the syscalls that it refused, or held."""

from typing import Final

from sandtrail.model.events import Event

ALLOW_GIT: Final = "--allow-git-hooks"
_MAX_NAMES: Final = 10_000


class Refusals:
    def __init__(self) -> None:
        self._reasons: dict[str | None, str] = {}
        self._unalterable: dict[str | None, str] = {}
        self._judged: dict[tuple[str, str | None], Event] = {}  # by a rule: its act's event

    def note(self, names: list[str], act: str, error: str, reason: str | None) -> None:
        for table, text in ((self._reasons, reason), (self._unalterable, act == "alter" and error)):
            if len(table) > _MAX_NAMES:
                table.clear()
            if text:
                table.update(dict.fromkeys(names, text))

    def note_a_verdict(self, names: list[str], act: Event) -> None:
        if len(self._judged) > _MAX_NAMES:
            self._judged.clear()
        self._judged.update(((act.kind, name), act) for name in names)

    def amend(self, event: Event) -> None:
        name = event.target if event.kind == "file.rename" else event.path
        if event.kind in ("file.chmod", "file.chown") and name in self._unalterable:
            event.error = self._unalterable.pop(name)  # gVisor reports these as done all the same
        if event.error == "EACCES" and name in self._reasons:
            explain(event, self._reasons.pop(name))
        act = self._judged.pop((event.kind, name), None)
        if act and act.verdict == "blocked" and "unconfirmed" in event.flags:
            # It was killed while the guard held it, so the outcome is known after all.
            event.error, event.flags = "EINTR", tuple({*event.flags} - {"unconfirmed"})
        if act and (act.verdict == "blocked") == (event.error in ("EACCES", "EINTR")):
            event.verdict, event.reason, event.stake = act.verdict, act.reason, act.stake
            event.created = act.created if event.error else event.created


def explain(event: Event, reason: str) -> None:
    event.verdict, event.reason, event.allow = "refused", reason, ALLOW_GIT
