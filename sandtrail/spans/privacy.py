"""What of a span is kept: redacted, bounded, and without prompts if the user says so."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from sandtrail.model.records import CUT_MARK, MAX_SHOWN_BYTES, SpanRecord, ToolRequest
from sandtrail.model.text import well_formed
from sandtrail.record.redaction import Redactor

MAX_CONTENT_CHARS: Final = 32 * 1024  # of an attribute
MAX_ASKED_CHARS: Final = 256 * 1024  # of a prompt, which every model call repeats, or of arguments
MAX_NAME_CHARS: Final = 256
_MAX_ATTRIBUTE_CHARS: Final = 128 * 1024  # of one span, together
_NAMES: Final = ("name", "service", "tool", "tool_call_id", "model", "conversation", "subagent")
# Text attributes that say what a span is, and nothing of what was said.
_DESCRIPTIVE: Final = (".kind", ".type", ".name", "_name", "model", ".id", "_id", ".operationId")


@dataclass
class Privacy:
    """Applies the user's settings to each span before it is stored."""

    redactor: Redactor
    store_prompts: bool
    keep_attributes: bool  # they are needed only to pass the span on

    def cleaned(self, span: SpanRecord, attributes: Mapping[str, Any]) -> SpanRecord:
        span.received_ns = time.time_ns()
        for field in _NAMES:
            if text := getattr(span, field):
                setattr(span, field, self._name(text))
        span.input, span.output = (
            self._content(span.input),
            self._content(span.output, MAX_SHOWN_BYTES),
        )
        span.error = span.error and (self._content(span.error) or "error")
        span.requests = [
            ToolRequest(self._name(r.id), self._name(r.tool), self._content(r.arguments) or "")
            for r in span.requests
        ]
        if self.keep_attributes:
            span.attributes = json.dumps(self._attributes(attributes))
        return span

    def _name(self, text: str) -> str:
        return self.redactor.head(well_formed(text), MAX_NAME_CHARS)

    def _content(self, text: str | None, limit: int = MAX_ASKED_CHARS) -> str | None:
        if text is None or not self.store_prompts:
            return None
        kept = self.redactor.head(well_formed(text), limit)
        return kept if len(text) <= limit else f"{kept}\n{CUT_MARK}{len(text):,} characters …]"

    def _attributes(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        room = _MAX_ATTRIBUTE_CHARS
        for key, value in attributes.items():
            if room <= 0:
                break
            if not isinstance(value, bool | int | float):
                if value is None or not (self.store_prompts or key.endswith(_DESCRIPTIVE)):
                    continue
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                value = self.redactor.named(key, self.redactor.head(text, MAX_CONTENT_CHARS))
            kept[self._name(key)] = value
            room -= len(key) + len(str(value))
        return kept
