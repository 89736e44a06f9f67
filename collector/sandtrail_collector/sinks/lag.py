"""How long a sender has had something that it has not delivered."""

import time


class Lag:
    def __init__(self) -> None:
        self._since: float | None = time.monotonic()

    @property
    def is_behind(self) -> bool:
        return self._since is not None

    @is_behind.setter
    def is_behind(self, is_behind: bool) -> None:
        self._since = (self._since or time.monotonic()) if is_behind else None

    @property
    def seconds(self) -> float:
        since = self._since
        return time.monotonic() - since if since else 0
