"""Redacts and bounds an event's text. The types of its fields say what each one needs."""

from collections.abc import Container
from typing import Any, Final, get_args

from sandtrail.model.events import MAX_ARGV_BYTES, Event, Json, Name, Plain
from sandtrail.model.text import encode, escape_bytes, has_undecodable_bytes
from sandtrail.record.redaction import Redactor

_MAX_CHARS: Final = {Name: 64 * 1024, str: MAX_ARGV_BYTES, Json: 8 * 1024 * 1024}
_MAX_ITEMS: Final = 4096


def text_fields(struct: type) -> dict[str, Any]:
    """The fields that hold text and are not `Plain`, each with its kind of text."""

    def kind_of(annotation: Any) -> Any:
        if annotation in (str, Name, Json, Plain):
            return annotation
        return next(filter(None, map(kind_of, get_args(annotation))), None)

    kinds = {name: kind_of(annotation) for name, annotation in struct.__annotations__.items()}
    return {name: kind for name, kind in kinds.items() if kind not in (None, Plain)}


TEXT_FIELDS: Final = text_fields(Event)


def clean_text(event: Event, redactor: Redactor, clean_names: Container[str] = ()) -> int:
    """Make all of the event's text fit to store, and return how long it is."""
    cleaned: dict[str, list[str]] = {}
    for name, kind in TEXT_FIELDS.items():
        if not (value := getattr(event, name)):
            continue
        if kind is Name and value in clean_names:
            cleaned[name] = [value]
            continue
        texts, limit = [value] if isinstance(value, str) else list(value), _MAX_CHARS[kind]
        if name == "argv":
            redacted = redactor.argv(texts)
            kept = bounded_argv(redacted)
        else:
            redact = redactor.name if kind == Name else redactor.document
            redacted = [redact(text) for text in texts]
            kept = [text[:limit] for text in redacted[:_MAX_ITEMS]]
        if redacted != texts:
            event.flag("redacted")
        if kept != redacted:
            event.flag("truncated")
        cleaned[name] = kept
    everything = " ".join(text for texts in cleaned.values() for text in texts)
    if is_escaped := has_undecodable_bytes(everything):
        event.flag("escaped")
    for name, texts in cleaned.items():
        if is_escaped and TEXT_FIELDS[name] != Json:
            texts = [escape_bytes(text) for text in texts]
        value = getattr(event, name)
        setattr(event, name, texts[0] if isinstance(value, str) else type(value)(texts))
    return len(everything)


def bounded_argv(argv: list[str], room: int = MAX_ARGV_BYTES) -> list[str]:
    for index, argument in enumerate(argv):
        raw = encode(argument)
        if max(len(raw), 1) > room:
            return [*argv[:index], raw[:room].decode("utf-8", "ignore")]
        room -= max(len(raw), 1)
    return argv
