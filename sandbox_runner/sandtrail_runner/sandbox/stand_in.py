"""The client of a call that the recorder makes for itself, or keeps for absent clients."""

from collections.abc import Callable

from sandtrail.model.records import CallRecord
from sandtrail.protocol import control
from sandtrail.protocol.frames import Frame
from sandtrail_runner.host.loop import Channel

Serve = Callable[[Channel, control.Request], None]  # takes a request as if a client had sent it


class StandIn(Channel):
    """Has no connection: it takes a call's frames in `send`, and gives its own to `on_frame`."""

    def __init__(self) -> None:
        self.closed = False
        self.on_frame = lambda frame: None
        self.on_close = self.on_sent = lambda: None

    @property
    def is_activity(self) -> bool:
        """Whether its call keeps the sandbox from being idle."""
        return True

    def spawned(self, record: CallRecord, pid: int) -> None:
        """From now on, its call takes frames."""

    def send(self, frame: Frame) -> None:
        raise NotImplementedError

    @property
    def backlog(self) -> int:
        return 0

    def hold(self) -> None:
        pass

    def release(self) -> None:
        pass

    def close(self, timeout: float = 0) -> None:
        if not self.closed:
            self.closed = True
            self.on_close()
