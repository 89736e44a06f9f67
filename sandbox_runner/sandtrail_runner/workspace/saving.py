"""Moves the contents that a log holds into the home's store, and tells which of them are secret."""

import contextlib
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Final

import msgspec

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.changes.patch import MAX_FILE_BYTES
from sandtrail.model.changes import Change, Version
from sandtrail.model.text import decode, encode, storable
from sandtrail.options.sandbox import Caller
from sandtrail.record.contents import Contents
from sandtrail.record.redaction import Redactor
from sandtrail.record.undo_log import Logged, Side, UndoLog, with_digest
from sandtrail.summary import noise
from sandtrail_runner.host.rights import acting_as

_MAX_NEW_BYTES: Final = 2**30  # that are read for the patch, in one epoch
_MAX_CREDENTIALS: Final = 200
_MAX_CREDENTIAL_BYTES: Final = 64 * 1024
_MAX_JUDGED_BYTES: Final = 2**20
_MIN_SOUGHT_BYTES: Final = 8  # a shorter one is only recognised as a whole file
_MIN_LINE_BYTES: Final = 12
_MAX_LINES: Final = 100_000
_MAX_TOP_NAMES: Final = 2000


class Saver:
    """Stores each change's old and new contents, within the sandbox's budget."""

    def __init__(
        self, contents: Contents, redactor: Redactor, caller: Caller | None, budget: int
    ) -> None:
        self.room = budget
        self._contents, self._redactor, self._caller = contents, redactor, caller
        self._spared = budget // 2  # what the patch alone needs must leave this much for the undo
        self._epochs_room = 0
        self._credentials: set[bytes] = set()
        self._judged: set[bytes] = set()
        self._lines: set[bytes] = set()  # of the credentials, for a copy that has been edited
        self._mentioned: set[Place] = set()

    def note_credentials(self, place: Place) -> None:
        """A copy of that file is as secret as the file."""
        if len(self._mentioned) < _MAX_CREDENTIALS:
            self._mentioned.add(place)

    def save(self, log: UndoLog, changes: list[tuple[Logged, str, Change]]) -> None:
        """Give each version its digest. Each change comes with its log entry and its root."""
        self._epochs_room = _MAX_NEW_BYTES
        self._learn_credentials(log, changes)
        for logged, root, change in changes:
            path = decode(logged.host_path)
            if change.before and (file := log.file_of(logged)):
                is_secret = self._is_secret_file(file, change.before.size, path)
                digest, is_new = self._contents.adopt(file, is_secret=is_secret)
                change.before = with_digest(change.before, digest, holds_secret=is_secret)
                self.room -= change.before.size * is_new
            elif old := logged.before:
                change.before = self._saved(old.version, log.inline(old), path)
            if (side := logged.after) and not (change.keeps_content or change.doubt):
                change.after = self._after(log, side, Place(root, change.raw_path), path)
            self.hide_a_secret_name(change)
        self._contents.commit()

    def hide_a_secret_name(self, change: Change) -> None:
        raw = change.raw_path
        if (shown := self._redactor.name(decode(raw))) != decode(raw):
            change.secret_path = self._contents.put(raw, is_secret=True)[0]
            change.path = storable(shown)
            self._contents.commit()

    def _after(self, log: UndoLog, side: Side, place: Place, path: str) -> Version:
        version = side.version
        if (content := log.inline(side)) is not None or not stat.S_ISREG(version.mode):
            return self._saved(version, content, path)
        if version.size > MAX_FILE_BYTES:
            why = "it is larger than 64 MiB"
        elif version.size > min(self._epochs_room, self.room - self._spared):
            why = "too much was new to keep all of it"
        elif (content := self._read(place, version)) is None:
            why = "it was gone or edited before it could be read"
        else:
            self._epochs_room -= version.size
            return self._saved(version, content, path)
        return msgspec.structs.replace(version, withheld=why)

    def _saved(self, version: Version, content: bytes | None, path: str) -> Version:
        if content is None:
            return version
        is_secret = self._is_secret(content, path)
        digest, is_new = self._contents.put(content, is_secret=is_secret)
        self.room -= len(content) * is_new
        return with_digest(version, digest, holds_secret=is_secret)

    def _read(self, place: Place, version: Version | None) -> bytes | None:
        """With the caller's rights, or a patch would show what they cannot read."""
        with contextlib.suppress(OSError), acting_as(self._caller), HostTree().open(place) as file:
            content = file.read(version.size if version else _MAX_CREDENTIAL_BYTES)
            if not version or Version.of(os.fstat(file.fileno())).stamp == version.stamp:
                return content
        return None

    def _is_secret_file(self, saved: Path, size: int, path: str) -> bool:
        """A file too large for any patch counts as secret, unread."""
        saved.chmod(0o600)  # it may be the deleted file itself, with its old mode
        return size > MAX_FILE_BYTES or self._is_secret(saved.read_bytes(), path)

    def _is_secret(self, content: bytes, path: str) -> bool:
        if _is_secret_by_itself(content, path):
            return True
        redactor = self._redactor
        for known in self._credentials:
            if known in content if len(known) >= _MIN_SOUGHT_BYTES else known == content.strip():
                return True
        if self._lines and not self._lines.isdisjoint(map(bytes.strip, content.splitlines())):
            return True
        return redactor.has_own_secrets and redactor.holds_own_secret(decode(content))

    def _learn_credentials(self, log: UndoLog, changes: list[tuple[Logged, str, Change]]) -> None:
        places = {*self._mentioned, *self._at_the_top({root for _, root, _ in changes})}
        texts = [self._read(place, None) for place in places]
        texts += (
            log.inline(logged.before)
            for logged, _, _ in changes
            if logged.before and noise.is_sensitive(decode(logged.host_path))
        )
        for text in filter(None, (text and text.strip()[:_MAX_CREDENTIAL_BYTES] for text in texts)):
            if text not in self._judged:
                self._learn(text)

    def _learn(self, text: bytes) -> None:
        from sandtrail.record.secrets import harmless  # start-up time counts

        if len(self._judged) < _MAX_CREDENTIALS:
            self._judged.add(text)
        if harmless.is_harmless(text):
            return
        if len(self._credentials) < _MAX_CREDENTIALS:
            self._credentials.add(text)
        if len(self._lines) < _MAX_LINES:
            lines = map(encode, harmless.doubtful_lines(decode(text)))
            self._lines |= {n for n in lines if len(n) >= _MIN_LINE_BYTES and n[:1] not in b"#-"}

    @staticmethod
    def _at_the_top(roots: set[str]) -> Iterator[Place]:
        for root in roots:
            with contextlib.suppress(OSError), os.scandir(root) as entries:
                for entry in itertools.islice(entries, _MAX_TOP_NAMES):
                    if noise.is_sensitive(entry.path):
                        yield Place(root, encode(entry.name))


def _is_secret_by_itself(content: bytes, path: str) -> bool:
    """With its path, a weak password can be told from a word. A patch checks the rest later."""
    from sandtrail.record.secrets import files, harmless  # start-up time counts

    is_small = len(content) <= _MAX_JUDGED_BYTES
    if noise.is_sensitive(path):
        return not (is_small and harmless.is_harmless(content))
    if files.is_key_store(path, content):
        return True
    place = files.place_of(path)
    is_judged = is_small and place is not files.Place.OTHER
    return is_judged and any(files.secrets_in(files.text_of(content), place))
