"""TOML files as people save them, with errors that give the line and a suggestion."""

import difflib
import re
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any, Final, TypeVar

import msgspec

from sandtrail.model.errors import SandtrailError, describe

T = TypeVar("T")
MAX_BYTES: Final = 1024 * 1024


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise SandtrailError(f"{path} is larger than 1 MiB; is it the right file?")
        encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return re.sub(r"\r\n?", "\n", raw.decode(encoding))
    except OSError as error:
        raise SandtrailError(f"cannot read {describe(error)}") from error
    except UnicodeDecodeError as error:
        raise SandtrailError(f"{path} is not UTF-8; save it in that encoding") from error


def suggestion(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, known, 1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


class SettingsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._text = read_text(path)
        try:
            self.table = tomllib.loads(self._text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise SandtrailError(f"{path} is not valid TOML: {error}") from error

    def error(self, word: str, problem: str) -> SandtrailError:
        """An error that points at the first line with `word` as a key, or else anywhere."""
        plain = re.sub(r"(?m)^[ \t]*#.*", "", self._text)
        exact = re.escape(word)
        found = re.search(rf"(?<![\w-]){exact}[\"']?[ \t]*[=\].]", plain, re.IGNORECASE)
        found = found or re.search(exact, plain, re.IGNORECASE)
        line = f", line {plain.count(chr(10), 0, found.start()) + 1}" if found else ""
        return SandtrailError(f"{self.path}{line}: {problem}")

    def keys_of(self, table: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
        """The table with its keys in lower case, and _ for -. Unknown keys are errors."""
        folded: dict[str, Any] = {}
        for key, value in table.items():
            if (plain := key.lower().replace("-", "_")) not in known:
                raise self.error(key, f"unknown setting {key!r}; {suggestion(plain, known)}")
            if plain in folded:
                raise self.error(key, f"{key} is there twice, in different case; remove one")
            folded[plain] = value
        return folded

    def convert(self, table: dict[str, Any], struct: type[T], version: int | None = None) -> T:
        """With `version`, a table that states another is refused."""
        try:
            converted = msgspec.convert(self._folded(table, struct), struct)
        except msgspec.ValidationError as error:
            key = re.search(r"(\w+)(?:\[[\d.]+\])?`$", str(error))
            raise self.error(key[1] if key else "\0", str(error).replace("$.", "")) from error
        if version and (stated := getattr(converted, "version", version)) != version:
            raise SandtrailError(f"{self.path} has format version {stated}; upgrade Sandtrail")
        return converted

    def _folded(self, table: dict[str, Any], struct: Any) -> dict[str, Any]:
        types = {field.name: field.type for field in msgspec.structs.fields(struct)}
        folded = self.keys_of(table, types)
        for key, value in folded.items():
            if isinstance(value, dict) and hasattr(types[key], "__struct_fields__"):
                folded[key] = self._folded(value, types[key])
            elif isinstance(value, str) and types[key] == list[str]:
                folded[key] = [value]
        return folded
