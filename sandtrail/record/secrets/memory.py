"""The secrets that a sandbox is known to have, from its environment and the files that it read."""

import itertools
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Final

from sandtrail.model.text import encode, well_formed
from sandtrail.record.secrets import context, values

if TYPE_CHECKING:
    from sandtrail.record.secrets.excerpts import Excerpt
    from sandtrail.record.secrets.known import Known

MAX_FILE_VALUES: Final = 512
MAX_VALUES_OF_A_FILE: Final = 128  # so that one file of test data cannot take all the room
_MAX_EXCERPTS: Final = 4  # of one value
_KEY_STORE_BYTES: Final = 48
_FILE_KEY: Final = "file.private-key"

_SECRET_VARIABLE: Final = (
    r"(?i)PASS(?:WORD|WD|PHRASE)|SECRET|CREDENTIAL|APIKEY|TOKEN(?!S|IZ)"
    r"|(?:^|_)(?:KEY|PASS|AUTH|PAT|DSN|COOKIE)(?:$|_)|_PWD$"
)
_NAMES_A_FILE: Final = r"\w*(?:_FILE|_PATH|_DIR|CREDENTIALS)=[/~.]\S*|\w+=/\S*\.\w+"
# Types that are redacted to be safe, but name a setting or an id, or are only a guess.
_NO_LEAK: Final = (
    r"(?i)^supplied\.|^(?:cookie|url-secret)$|^env\.(?:\w*PUBLI(?:C|SHABLE)\w*|\w*SENTRY_DSN"
    r"|\w*_(?:ID|MODE|TTL|TYPE|METHOD|NAME|USER|USERNAME|EMAIL|URL|URI|HOST|DOMAIN|ENDPOINT|HEADER"
    r"|PREFIX|PROVIDER|SCOPES?|AUDIENCE|ISSUER|REGION|ALGORITHM|EXPIRY|TIMEOUT|SOCK|ARN|VERSION))$"
)


class Memory:
    """`kinds` is the truth, and others add to it. The index catches up when it is next used."""

    def __init__(self) -> None:
        self.kinds: dict[str, str] = {}
        self.origins: dict[bytes, list[Excerpt] | None] = {}
        self.test_keys: set[bytes] = set()
        self._weak: list[str] = []
        self._strong: Known | None = None
        self._texts: dict[bytes, str] = {}
        self._key_stores: set[bytes] = set()  # parts of binary files, which are not carried over
        self._indexed = self._from_files = 0

    def __bool__(self) -> bool:
        return bool(self.kinds or self._key_stores)

    def learn_environment(self, environment: Mapping[str, str]) -> None:
        for name, value in environment.items():
            if (
                _can_be_sought(value)
                and re.search(_SECRET_VARIABLE, name)
                and not re.fullmatch(_NAMES_A_FILE, f"{name}={value[:4096]}")
            ):
                self.kinds[value] = kind_of("env", name)
            for start, end, kind in context.in_context(value):
                if _can_be_sought(value[start:end]):
                    self.kinds[value[start:end]] = kind

    def learn_file(self, path: str, content: bytes) -> bool:
        from sandtrail.record.secrets import excerpts, files  # start-up time counts

        if files.is_key_store(path, content):
            self._learn_key_store(content[len(content) // 2 :][:_KEY_STORE_BYTES])
            return True
        text, place = files.text_of(content), files.place_of(path)
        # Half of the room is kept for files that are named like credentials.
        room = MAX_FILE_VALUES // (1 if place is files.Place.CREDENTIALS else 2)
        found = list(itertools.islice(files.secrets_in(text, place), 4 * MAX_VALUES_OF_A_FILE))
        strong: dict[str, files.Secret] = {}
        for secret in found:
            is_key = (
                secret.key == files.PRIVATE_KEY and len(secret.value) <= values.MAX_SECRET_LENGTH
            )
            if (is_key or values.is_strong(secret.value)) and len(strong) < MAX_VALUES_OF_A_FILE:
                strong.setdefault(secret.value, secret)
        for value, secret in strong.items():
            is_key = secret.key == files.PRIVATE_KEY
            if value not in self.kinds:
                if self._from_files >= room:
                    continue
                self.kinds[value] = _FILE_KEY if is_key else kind_of("file", secret.key)
                self._from_files += 1
            origin = self.origins.setdefault(encode(value), None if is_key else [])
            if origin is not None and len(origin) < _MAX_EXCERPTS:
                excerpt = excerpts.excerpt_of(text, secret, place)
                origin += [excerpt] * (excerpt not in origin)
        return bool(found)

    def learn_test_keys(self, content: bytes) -> None:
        from sandtrail.record.secrets import leaks  # start-up time counts

        keys = (key for key in leaks.keys_in(content) if len(key) <= values.MAX_SECRET_LENGTH)
        self.test_keys.update(itertools.islice(keys, MAX_FILE_VALUES - len(self.test_keys)))

    def _learn_key_store(self, part: bytes) -> None:
        is_new = part not in self._key_stores and self._from_files < MAX_FILE_VALUES
        if is_new and len(set(part)) > _KEY_STORE_BYTES // 2:  # or it may be only padding
            self._key_stores.add(part)
            self._index().add(part)
            self.origins[part] = None
            self._from_files += 1

    def indexed(self) -> "tuple[list[str], Known | None]":
        """The values that are sought only as they are, and the index of the others."""
        if self._indexed != len(self.kinds):
            for value, kind in itertools.islice(self.kinds.items(), self._indexed, None):
                if value == well_formed(value) and (kind == _FILE_KEY or values.is_strong(value)):
                    self._texts[raw := encode(value)] = value
                    self._index().add(raw)
                    if kind == _FILE_KEY:
                        self.origins[raw] = None
                elif value:
                    self._weak.append(value)
            self._indexed = len(self.kinds)
        return self._weak, self._strong

    def _index(self) -> "Known":
        from sandtrail.record.secrets.known import Known  # start-up time counts

        self._strong = self._strong or Known()
        return self._strong

    def kind_of(self, value: bytes) -> str:
        return self.kinds[self._texts[value]] if value in self._texts else "file.key-store"

    def is_a_leak(self, value: bytes) -> bool:
        kind = self.kinds.get(value.decode(errors="replace"))
        return kind is None or not re.search(_NO_LEAK, kind)


def kind_of(origin: str, name: str) -> str:
    return f"{origin}." + re.sub(r"\W", "_", name, flags=re.ASCII)[:64]


def _can_be_sought(value: str) -> bool:
    return len(value) >= values.MIN_SECRET_LENGTH and value.lower() not in values.ORDINARY
