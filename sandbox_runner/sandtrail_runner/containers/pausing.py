"""Whether a sandbox is paused. gVisor pauses all of a pod's containers at once."""

from collections import deque
from typing import Protocol

from sandtrail_runner.backends.backend import Backend, Done


class Container(Protocol):
    def note_the_state(self, paused: bool) -> None: ...

    def withdraw(self, why: str) -> None:
        """Deny its acts that wait for a person."""

    def stop(self, reason: str) -> None: ...


class Pausing:
    """One switch runs at a time: gVisor counts pauses, and would need as many resumes."""

    def __init__(self, first: Backend) -> None:
        """`first` is that of the container which lives as long as the sandbox."""
        self.containers: list[Container] = []
        self.is_unknown_to_the_engine = False
        self._first = first
        self._by: Backend | None = None  # runsc resumes only by the id that paused
        self._held: set[Container] = set()  # those that it was paused for
        self._switches = deque[tuple[bool, Done]]()

    def pause(self, container: Container, done: Done) -> None:
        def paused(failure: str | None) -> None:
            if failure:
                self._held.discard(container)
            done(failure)

        self._held.add(container)
        self._switch(True, paused)

    def resume(self, done: Done) -> None:
        self._held.clear()
        self._switch(False, done)

    def before_a_kill(self, done: Done) -> None:
        """Nothing dies while it is paused, and what it was paused for must not go on."""
        held = [container for container in self.containers if container in self._held]
        self.withdraw("a container of its pod was killed")
        self.resume(done)
        for container in held:
            container.stop("it was paused when a container of its pod was killed")

    def withdraw(self, why: str) -> None:
        """A syscall that waits for a person holds up a pause, and other containers' exits."""
        for container in self.containers:
            container.withdraw(why)

    def note(self, backend: Backend, paused: bool) -> None:
        """The engine has switched it."""
        self._held.clear()
        self._announce(backend if paused else None, is_unknown_to_the_engine=False)

    def _switch(self, paused: bool, done: Done) -> None:
        self._switches.append((paused, done))
        if len(self._switches) == 1:
            self._begin_the_next()

    def _begin_the_next(self) -> None:
        paused, done = self._switches[0]
        is_needed = paused != (self._by is not None)

        def switched(failure: str | None) -> None:
            if is_needed and not failure:
                self._announce(self._first if paused else None, is_unknown_to_the_engine=paused)
            self._switches.popleft()
            has_more = bool(self._switches)
            done(failure)
            if has_more:
                self._begin_the_next()

        if is_needed and paused:
            self.withdraw("the container was paused")
        if is_needed:
            (self._by or self._first).set_paused(paused, switched)
        else:
            switched(None)

    def _announce(self, by: Backend | None, *, is_unknown_to_the_engine: bool) -> None:
        self._by, self.is_unknown_to_the_engine = by, is_unknown_to_the_engine
        for container in self.containers:
            container.note_the_state(by is not None)
