import json

import msgspec
import pytest

from sandtrail.model.events import MAX_ARGV_BYTES, Event, Plain
from sandtrail.record.event_text import TEXT_FIELDS, clean_text, text_fields
from sandtrail.record.redaction import Redactor

TOKEN = "ghp_" + "madeUp0123" * 4


def cleaned(**fields):
    clean_text(event := Event("file.open", 1, **fields), Redactor(b"key", []))
    return event


def holding(name, text):
    return {name: {"argv": [text], "answers": (text,), "data": json.dumps([text])}.get(name, text)}


def test_a_new_text_field_is_cleaned_unless_it_is_declared_plain():
    class Later(msgspec.Struct):
        statement: str | None
        tables: list[str]
        dialect: Plain | None
        rows: int

    assert text_fields(Later) == {"statement": str, "tables": str}


@pytest.mark.parametrize("name", TEXT_FIELDS)
def test_a_secret_leaves_every_text_field(name):
    event = cleaned(**holding(name, f"a {TOKEN} b"))
    assert TOKEN not in msgspec.json.encode(event).decode() and event.flags == ("redacted",)


@pytest.mark.parametrize("name", sorted(TEXT_FIELDS.keys() - {"data"}))
def test_every_text_field_is_bounded(name):
    event = cleaned(**holding(name, "x " * MAX_ARGV_BYTES))
    assert len(msgspec.json.encode(event)) < MAX_ARGV_BYTES + 100 and event.flags == ("truncated",)


@pytest.mark.parametrize("text", [f"to {TOKEN}", "password=madeUpValue1"])
def test_what_is_redacted_already_stays_as_it_is(text):
    once = cleaned(reason=text).reason
    assert once != text and cleaned(reason=once).reason == once


def test_a_stray_byte_is_escaped_in_all_text_but_json():
    event = cleaned(exe="/bin/\udcff", path="/a\\b", data='{"x": "\\""}')
    assert (event.exe, event.path, event.flags) == ("/bin/\\xff", "/a\\\\b", ("escaped",))
    assert event.to_dict()["data"] == {"x": '"'}
