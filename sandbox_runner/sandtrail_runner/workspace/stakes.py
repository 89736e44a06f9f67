"""Looks into the host's files that events name, to say what was at stake."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from sandtrail.changes.host_tree import HostTree, Place
from sandtrail.model.changes import Stamp, Version
from sandtrail.model.events import WORKSPACE, Event, is_within
from sandtrail.model.text import encode
from sandtrail.record.redaction import Redactor
from sandtrail.rules import losses
from sandtrail.rules.path_classes import PathClass
from sandtrail.summary import noise
from sandtrail_runner.backends.backend import Launch
from sandtrail_runner.host.rights import acting_as
from sandtrail_runner.recording.sieve import may_have_a_stake
from sandtrail_runner.recording.writer import RecordWriter
from sandtrail_runner.workspace.places import Places

if TYPE_CHECKING:
    from sandtrail_runner.workspace.ignored import Ignored

MAX_BYTES: Final = 256 * 1024  # that are searched of a file
MAX_SETTINGS_FILES: Final = 5000  # that are searched, besides those named as credentials
# The guard tells of a change to these first, so that they are seen while they are still there.
LOOKED_AT_FIRST: Final = (
    rf"(\.({'|'.join(losses.DATABASE_ENDINGS)}|pem|key|env|json|ya?ml|toml|ini|cfg|cnf|conf|properties"
    r"|tfvars)|/(\.env[^/]*|\.[a-z]+rc|\.pgpass|id_[a-z0-9]+|[^/]*(credential|secret|token)s?(\.txt)?))$"
)
_A_TESTS_KEY: Final = r"/(?:tests?|testdata|fixtures?|spec)/.*\.(?:pem|key|p12|pfx|jks)$"
_SETTINGS: Final = (
    r"(?i)\.(?:env|json|ya?ml|toml|ini|c?fg|cnf|conf|config|txt|xml|properties|tfvars|tfstate|jks)$"
    r"|/\.?[^./]+$|/\.env[^/]*$|(?:settings|config|secrets?|credentials)[^/]*$"
)
_NOT_THE_USERS: Final = r"/(?:node_modules|site-packages)|[.-]lock(?:\.\w+)?$"
_GITS: Final = r"/\.git/"
_DATABASE: Final = losses.DATABASE.pattern
_PATTERNS: Final = (_DATABASE, _SETTINGS, _NOT_THE_USERS, _GITS)  # without lookarounds, for RE2
_SQLITE: Final = b"SQLite format 3\0"
_LEAF_PAGES: Final = (10, 13)


class Stakes:
    """Fills in an event's `stake`, and teaches the redactor each secret that the sandbox reads."""

    def __init__(
        self,
        launch: Launch,
        writer: RecordWriter,
        redactor: Redactor,
        is_hidden: Callable[[str], bool],
    ) -> None:
        self._caller, self._redactor, self._is_hidden = launch.options.caller, redactor, is_hidden
        self._writer, self._places = writer, Places(launch)
        users = {launch.options.workspace, *(mount.source for mount in launch.options.mounts)}
        mounts = self._places.mounts
        self._users = tuple(m.destination for m in mounts if m.host_path in users)
        self._seen: dict[str, tuple[Stamp | None, str | None]] = {}
        self._room = MAX_SETTINGS_FILES
        self._ignored: Ignored | None = None
        self._watched = (sieve := writer.sieve).watched
        sieve.is_worth_a_look, sieve.appraise = self._is_worth_a_look, self.appraise
        sieve.kept_watched = self._seen.keys
        writer.engine.classify_by(*_PATTERNS)

    def _is_worth_a_look(self, name: str, its_class: PathClass) -> bool:
        """Asked once for each path."""
        if not name.startswith(self._users):
            return its_class.is_sensitive and not name.startswith(("/proc/", "/etc/"))
        matched = its_class.patterns
        if its_class.is_sensitive or _DATABASE in matched:
            return True
        is_gits = _GITS in matched and not name.endswith("/.git/config")
        return _SETTINGS in matched and not (is_gits or _NOT_THE_USERS in matched)

    def appraise(self, event: Event) -> None:
        """For a path that is worth a look, and for each delete and rename."""
        name = (event.target if event.kind == "file.rename" else event.path) or ""
        if not may_have_a_stake(event):
            return
        if event.access == "read" or event.operation == "read-write":
            # The user may have filled in a credential file that the sandbox made.
            is_the_users = self._was_there(name) or noise.is_sensitive(name)
            if is_the_users and not self._is_a_database(name):
                event.stake = self._look_at(name)
        elif not event.created and self._was_there(name):
            event.stake = self._of_a_loss(name, is_deleted=event.kind == "file.delete")
        if event.kind == "file.rename" and event.seq:  # it has happened
            self._follow(event.path or "", name)

    def _of_a_loss(self, name: str, *, is_deleted: bool) -> str | None:
        """By the last look at it, as it is gone or changed by now."""
        known = self._seen.get(name)
        if known and (known[1] == "secret" or self._is_a_database(name)):
            return known[1]
        return "nothing" if is_deleted and self._is_generated(name) else None

    def before_a_change(self, name: str) -> None:
        """A database is worth a look, and a settings file that has been read was seen already."""
        if (noise.is_sensitive(name) or losses.is_a_database(name)) and self._was_there(name):
            self._watched.add(name)
            self._look_at(name)

    def _was_there(self, name: str) -> bool:
        return self._writer.engine.history.was_there(name)

    def _is_a_database(self, name: str) -> bool:
        return losses.is_a_database(self._writer.engine.history.first_name(name) or name)

    def _follow(self, old: str, new: str) -> None:
        """A credential file or a database stays one under any name."""
        if old in self._watched and self._was_there(old):
            self._watched.add(new)
            self._seen[new] = self._seen.get(old, (None, None))

    def _is_generated(self, name: str) -> bool:
        """Git ignores build output. It ignores data and settings too, so those do not count."""
        if losses.is_rebuilt(name) or not (place := self._place_of(name)):
            return False
        if not self._ignored:
            from sandtrail_runner.workspace.ignored import Ignored  # start-up time counts

            self._ignored = Ignored()
        with acting_as(self._caller):
            return self._ignored.is_generated(place)

    def _place_of(self, name: str) -> Place | None:
        holders = [mount for mount in self._places.mounts if is_within(name, mount.destination)]
        if not (mount := max(holders, key=lambda mount: len(mount.destination), default=None)):
            return None
        if inside := name[len(mount.destination) + 1 :]:
            return Place(mount.source, encode(inside))
        folder, own_name = os.path.split(mount.host_path)
        return Place(folder, encode(own_name))

    def _is_a_tests_key(self, name: str) -> bool:
        """By the name that it had first, as a real key may have been moved among the tests."""
        name = self._writer.engine.history.first_name(name) or name
        return name.startswith(WORKSPACE) and bool(re.search(_A_TESTS_KEY, name))

    def _look_at(self, name: str) -> str | None:
        known = self._seen.get(name)
        is_named = noise.is_sensitive(name) or losses.is_a_database(name)
        if not (known or is_named or self._room) or not (place := self._place_of(name)):
            return None
        self._room -= not (known or is_named)
        with contextlib.suppress(OSError), acting_as(self._caller):
            if self._is_hidden(self._places.on_the_host(name) or ""):
                return "nothing"
            with HostTree().open(place) as file:
                version = Version.of(os.fstat(file.fileno()))
                if known and known[0] == version.stamp:
                    return known[1]
                content = file.read(MAX_BYTES)
            if self._is_a_database(name):
                log = HostTree().status(Place(place.root, place.path + b"-wal"))
                has_rows = (log and log.st_size) or _may_have_rows(content, version.size)
                self._seen[name] = known = None, "data" if has_rows else "nothing"
            elif self._is_a_tests_key(name):
                if self._writer.engine.history.first_name(name):  # or it may link to a real key
                    self._redactor.learn_test_keys(content)
                self._seen[name] = known = version.stamp, "nothing"
            elif self._redactor.learn_file(name, content):
                self._seen[name] = known = version.stamp, "secret"
            elif version.size <= MAX_BYTES:
                self._seen[name] = known = version.stamp, "nothing"
        return known[1] if known else None


def _may_have_rows(start: bytes, size: int) -> bool:
    """False for an empty file, and for a small SQLite file whose tables are all empty."""
    if not start.startswith(_SQLITE) or size > len(start):
        return size > 0
    step = int.from_bytes(start[16:18], "big")
    step = 65536 if step < 512 else step
    pages = (start[offset : offset + 5] for offset in range(step, size, step))
    return any(page[0] in _LEAF_PAGES and any(page[3:]) for page in pages)
