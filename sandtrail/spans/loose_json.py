"""Reads JSON of another's making, where any part may have any type."""

from typing import Any

from sandtrail.spans.conventions import as_text


def as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def dicts_in(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def words_in(content: object) -> str:
    """Of a message, whose content is text or a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(as_text(part["text"]) or "" for part in dicts_in(content) if "text" in part)
