"""RE2 on bytes, whose time is linear in the text. It is imported when it is first needed."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, Final

Found = tuple[int, int, str]  # start, end, type

_MAX_MEMORY: Final = 32 * 2**20  # of one pattern or set, with the states that it caches


def _options() -> Any:
    import re2

    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem, options.log_errors = _MAX_MEMORY, False
    return options


@functools.lru_cache(1024)
def compiled(pattern: str) -> Any:
    import re2

    return re2.compile(pattern.encode(), _options())


class PatternSet:
    """Tells in one pass which of many patterns occur."""

    def __init__(self, patterns: Iterable[str], *, may_leave_out: bool = False) -> None:
        import re2

        self.members: list[str] = []  # without those that RE2 does not understand
        self._set = re2.Set.SearchSet(_options())
        for pattern in patterns:
            try:
                self._set.Add(pattern.encode())
                self.members.append(pattern)
            except re2.error:
                if not may_leave_out:
                    raise
        try:
            self._set.Compile()
        except re2.error as error:
            raise ValueError("the patterns are too large for one set") from error

    def matching(self, data: bytes) -> Sequence[int]:
        return self._set.Match(data) or ()


def literal(data: bytes) -> str:
    return data.decode() if data.isalnum() else "".join(f"\\x{byte:02x}" for byte in data)


def byte_for_character(text: str) -> bytes:
    """The text for patterns of ASCII, with each character in its place."""
    return text.encode("ascii", "replace")
