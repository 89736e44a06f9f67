"""A handle to a background process."""

from collections.abc import Iterator

from sandtrail.sdk.process_requests import BaseProcess, Following, Piece, Waiting, to_find
from sandtrail.sdk.result import Result
from sandtrail.sdk.sessions import finish, pieces_of


class Process(BaseProcess):
    """The process lives in the recorder, so it outlasts this handle, its client and the daemon."""

    def write(self, data: str | bytes) -> None:
        """Waits while the process does not read."""
        for question in self._to_write(data):
            finish(self._handle, question)

    def close_stdin(self) -> None:
        finish(self._handle, self._to_close_stdin())

    def signal(self, number: int) -> None:
        """Send it to the process's group, unless it has ended."""
        finish(self._handle, self._to_signal(number))

    def kill(self) -> None:
        """With all that it has started."""
        finish(self._handle, self._to_kill())

    def resize(self, rows: int, columns: int) -> None:
        finish(self._handle, self._to_resize(rows, columns))

    def output(self, replay: bool = True) -> Iterator[Piece]:
        """Until it ends. Without `replay`, from where this handle was made or has last read."""
        return pieces_of(self._handle, Following(self, replay))

    def wait(self, timeout: float | None = None) -> Result:
        """After `timeout` it raises TimeoutError, and the process goes on."""
        return finish(self._handle, Waiting(self, timeout))

    def poll(self) -> int | None:
        """Its exit code, or None while it runs."""
        self.info = finish(self._handle, to_find(self.id))
        return self.info.exit_code
