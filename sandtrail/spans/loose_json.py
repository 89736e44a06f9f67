"""Reads JSON that another program wrote, where any part may have any type."""

import json
from typing import Any


def parsed(raw: bytes | str) -> object:
    """None if it is no JSON."""
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return None


def as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False)
    except RecursionError:  # writing can take more stack than reading did
        return "(nested too deeply to show)"


def as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def dicts_in(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def words_in(content: object) -> str:
    """The text of a message, whose content is text or a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(as_text(part["text"]) or "" for part in dicts_in(content) if "text" in part)
