"""Keeps the records that the receiver will not take, a file for each, until it does."""

import os
from pathlib import Path

from sandtrail.home.locks import sync_folder
from sandtrail_collector.sinks.feed.progress import Shipment, digest


class Refused:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def keep(self, shipment: Shipment) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = self.folder / "draft"
        with draft.open("wb") as file:
            file.write(shipment.line)
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self.folder / f"{digest(shipment.sandbox_id)}-{digest(shipment.line)}.json")
        sync_folder(self.folder)

    def files(self) -> list[Path]:
        return list(self.folder.glob("*.json"))

    def has_any_of(self, sandbox_id: str) -> bool:
        return any(self.folder.glob(f"{digest(sandbox_id)}-*.json"))
