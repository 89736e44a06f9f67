"""`blame`: a file's lines, each with the number of the call that wrote it."""

import contextlib
import os
from typing import Final

from sandtrail.changes.blame import Replay, history_of
from sandtrail.changes.patch import is_binary
from sandtrail.changes.selection import Saved, missing_from
from sandtrail.model.answers import Blame, BlamedLine, Revision
from sandtrail.model.changes import Change, Version
from sandtrail.model.errors import NotFoundError
from sandtrail.record.redaction import Redactor
from sandtrail.summary.numbers import NumberedCall
from sandtrail.summary.touched import host_paths_of
from sandtrail_collector.investigation.changes import Changes
from sandtrail_collector.query.scope import Scope
from sandtrail_collector.services import Services

MAX_FILE_BYTES: Final = 16 * 2**20
_WITHHELD: Final = "(left out, as the file holds a secret)"


def blame(services: Services, scope: Scope, path: str, redactor: Redactor) -> Blame:
    changes = Changes(services, scope)
    with contextlib.closing(Saved(services.home)) as saved:
        wanted, found = host_paths_of(path, scope.sandboxes), changes.read(saved, None)
        places = (
            (c.root, c.change.path) for c in found if os.path.join(c.root, c.change.path) in wanted
        )
        if not (place := next(places, None)):
            raise NotFoundError(
                f"{scope.ref} did not change {path}; `sandtrail diff` lists what it did"
            )

        def text_of(version: Version) -> bytes | None:
            is_there = version.is_saved and version.size <= MAX_FILE_BYTES
            content = saved.get(version.digest or "") if is_there else None
            return None if content is None or is_binary(content) else content

        (replay := Replay(text_of)).follow(history_of(found, *place))

    def calls_of(change: Change | None) -> list[NumberedCall]:
        calls = (changes.numbers.of(*cause) for cause in (change.all_causes if change else ()))
        return sorted(set(filter(None, calls)), key=lambda call: -call.number)

    answer = Blame(path=os.path.join(*place), lines=[], history=[])
    answer.notes += missing_from(services.home, scope.sandboxes)
    numbers: dict[int, int | None] = {id(None): None}
    for step in replay.steps:
        calls = calls_of(step.change)
        call, others = calls[0] if calls else None, calls[1:]
        number = numbers[id(step.change)] = call.number if call else None
        about = call.about(scope.sandboxes) if call else f"not by a call of {scope.ref}"
        answer.history.append(
            Revision(
                number=number,
                time_ns=step.time_ns,
                about=about,
                action=step.action,
                added=step.added,
                removed=step.removed,
            )
        )
        if others:
            rivals = ", ".join(str(other.number) for other in others)
            answer.notes.append(
                f"a line of call {number} may be of call {rivals}, which wrote meanwhile"
            )
        elif step.change and step.change.doubt:
            answer.notes.append(f"in call {number}, {step.change.doubt}")
    if replay.lines is None:
        answer.notes.append("it has no lines to show: it is binary, over 16 MiB, or was not saved")
    elif replay.has_blind_spot:
        answer.notes.append(
            "an earlier version was not saved, or is no text, so some lines have no call"
        )
    texts = _texts(replay, redactor)
    answer.lines = [
        BlamedLine(line, numbers.get(id(writer)), text)
        for line, (writer, text) in enumerate(zip(replay.writers, texts, strict=True), 1)
    ]
    return answer


def _texts(replay: Replay, redactor: Redactor) -> list[str]:
    """As in a diff, a file that holds a secret is not shown."""
    texts = [line.decode(errors="replace").removesuffix("\n") for line in replay.lines or ()]
    is_secret = (replay.version and replay.version.holds_secret) or redactor.holds_secret(
        "\n".join(texts)
    )
    return [_WITHHELD] * len(texts) if is_secret else texts
