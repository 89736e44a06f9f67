"""Whether a sandbox is paused. gVisor pauses all of a pod's containers at once."""

import functools
from collections import deque
from collections.abc import Callable
from typing import Protocol

from sandtrail_runner.backends.backend import Done
from sandtrail_runner.containers.backend import EnginesGvisor


class Container(Protocol):
    def note_the_state(self, paused: bool) -> None: ...

    def withdraw(self, why: str) -> None:
        """Deny its acts that wait for a person."""

    def stop(self, reason: str) -> None: ...


class Pausing:
    """One step runs at a time: gVisor counts pauses, and would need as many resumes."""

    def __init__(self, first: EnginesGvisor) -> None:
        """`first` is that of the container which lives as long as the sandbox."""
        self.containers: list[Container] = []
        self.is_unknown_to_the_engine = False
        self.ended_paused = False  # the whole sandbox was killed as it stood
        self._first = first
        self._by: EnginesGvisor | None = None  # runsc resumes only by the id that paused
        self._held: set[Container] = set()  # those that it was paused for
        self._doomed: list[EnginesGvisor] = []
        self._steps = deque[tuple[Callable[[Done], None], Done]]()

    @property
    def is_wanted(self) -> bool:
        """It is paused, or about to be."""
        return bool(self._by or self._held)

    def pause(self, container: Container, done: Done) -> None:
        def paused(failure: str | None) -> None:
            if failure:
                self._held.discard(container)
            done(failure)

        self._held.add(container)
        self._queue(functools.partial(self._switch, True), paused)

    def resume(self, done: Done) -> None:
        self._held.clear()
        self._queue(functools.partial(self._switch, False), done)

    def kill(self, backend: EnginesGvisor) -> None:
        """Nothing dies while it is paused, and what it was paused for must not go on. So those
        get their SIGKILL first, and only then does the rest of the pod resume."""
        self._doomed.append(backend)
        self.withdraw("a container of its pod was killed")
        while self._held:
            if (container := self._held.pop()) in self.containers:
                container.stop("it was paused when a container of its pod was killed")
        self._queue(self._kill_the_doomed, lambda _: None)

    def withdraw(self, why: str) -> None:
        """A syscall that waits for a person holds up a pause, and other containers' exits."""
        for container in self.containers:
            container.withdraw(why)

    def note(self, container: Container, backend: EnginesGvisor, paused: bool) -> None:
        """The engine has switched it."""
        self._held = {container} if paused else set()
        self._announce(backend if paused else None, is_unknown_to_the_engine=False)

    def _queue(self, step: Callable[[Done], None], done: Done) -> None:
        self._steps.append((step, done))
        if len(self._steps) == 1:
            self._begin_the_next()

    def _begin_the_next(self) -> None:
        step, done = self._steps[0]

        def over(failure: str | None) -> None:
            self._steps.popleft()
            has_more = bool(self._steps)
            done(failure)
            if has_more:
                self._begin_the_next()

        if self.ended_paused:
            over("the container is being stopped")
        else:
            step(over)

    def _switch(self, paused: bool, done: Done) -> None:
        def switched(failure: str | None) -> None:
            if not failure:
                self._announce(self._first if paused else None, is_unknown_to_the_engine=paused)
            done(failure)

        if paused == (self._by is not None):
            done(None)
            return
        if paused:
            self.withdraw("the container was paused")
        (self._by or self._first).set_paused(paused, switched)

    def _kill_the_doomed(self, done: Done, failure: str | None = None) -> None:
        go_on = functools.partial(self._kill_the_doomed, done)
        if not self._by:
            while self._doomed:
                self._doomed.pop().kill()
            done(None)
        elif failure or self._first in self._doomed:
            self.ended_paused = True
            self._first.kill_by_force()
            done(None)
        elif self._by is not self._first:
            self._move_the_pause(self._by, go_on)
        elif self._doomed:
            self._doomed.pop().send_the_kill(go_on)
        else:
            self._switch(False, go_on)

    def _move_the_pause(self, by: EnginesGvisor, done: Done) -> None:
        """To the first container's id, as runsc signals no container that it knows as paused."""
        self._by = self._first
        self._first.set_paused(True, lambda why: done(why) if why else by.set_paused(False, done))

    def _announce(self, by: EnginesGvisor | None, *, is_unknown_to_the_engine: bool) -> None:
        self._by, self.is_unknown_to_the_engine = by, is_unknown_to_the_engine
        for container in self.containers:
            container.note_the_state(by is not None)
