"""Whether a sandbox is paused. gVisor pauses all of a pod's containers at once."""

from collections.abc import Callable

from sandtrail_runner.backends.backend import Backend, Done


class Pausing:
    def __init__(self) -> None:
        self.listeners: list[Callable[[bool], None]] = []  # one for each record
        self.is_unknown_to_the_engine = False
        self._by: Backend | None = None  # runsc resumes only by the id that paused

    @property
    def is_paused(self) -> bool:
        return self._by is not None

    def set(self, backend: Backend, paused: bool, done: Done) -> None:
        def switched(failure: str | None) -> None:
            if not failure:
                self.note(backend, paused)
                self.is_unknown_to_the_engine = paused
            done(failure)

        if paused == self.is_paused:
            done(None)
        else:
            (self._by or backend).set_paused(paused, switched)

    def note(self, backend: Backend, paused: bool) -> None:
        self._by, self.is_unknown_to_the_engine = backend if paused else None, False
        for listener in self.listeners:
            listener(paused)
