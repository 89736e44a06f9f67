"""The feed's records, and the folder that keeps those that the receiver refuses."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from sandtrail.home.locks import sync_folder


def digest(text: str | bytes) -> str:
    raw = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return hashlib.sha256(raw).hexdigest()[:15]  # as a number, it fits SQLite's integers


@dataclass(slots=True)
class FeedRecord:
    """A JSON line, and the positions to store once it has arrived. A filtered event has no line."""

    offsets: dict[tuple[str, str], int]  # (kind, subject) -> position
    line: bytes = b""
    sandbox_id: str = ""


class RefusedRecords:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keep(self, record: FeedRecord) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.folder / "draft"
        with draft.open("wb") as file:
            file.write(record.line)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self.folder / f"{digest(record.sandbox_id)}-{digest(record.line)}.json")
        sync_folder(self.folder)

    def files(self) -> list[Path]:
        return list(self.folder.glob("*.json"))

    def has_any_of(self, sandbox_id: str) -> bool:
        return any(self.folder.glob(f"{digest(sandbox_id)}-*.json"))
