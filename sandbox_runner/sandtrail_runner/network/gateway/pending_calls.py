"""The tool calls that models have asked for, until their results are seen."""

import os
from typing import Final

from sandtrail.model.records import ToolRequest
from sandtrail_runner.network.gateway.model_request import ToolResult, signature_of

_MAX_PENDING: Final = 1024
_MAX_REMEMBERED: Final = 65536
_MAX_ID_CHARS: Final = 200


class PendingCalls:
    """Each request repeats all earlier results, and some servers omit or reuse a call's id."""

    def __init__(self) -> None:
        self._keys: dict[str, str] = {}  # a call's id on record -> the model's, or its signature
        self._used: dict[str, None] = {}

    def add(self, call: ToolRequest) -> str:
        """Returns an id for the record, which no other call has."""
        own = given = call.id[:_MAX_ID_CHARS]
        if not given or given in self._used:
            own = f"{given or 'call'}-{os.urandom(6).hex()}"
        self._keys[own], self._used[own] = given or signature_of(call), None
        for table, most in ((self._keys, _MAX_PENDING), (self._used, _MAX_REMEMBERED)):
            if len(table) > most:
                del table[next(iter(table))]
        return own

    def answered_by(self, results: list[ToolResult]) -> list[tuple[str, ToolResult]]:
        """Where a key was used twice, the newest result is the newest call's."""
        waiting: dict[str | None, list[str]] = {}
        for own, key in self._keys.items():
            waiting.setdefault(key, []).append(own)
        pairs = []
        for result in reversed(results):
            if calls := waiting.get(result.id[:_MAX_ID_CHARS]) or waiting.get(result.signature):
                del self._keys[own := calls.pop()]
                pairs.append((own, result))
        return pairs[::-1]
