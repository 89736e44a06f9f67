"""A launched sandbox's states, and the queue of requests that wait for a transition to end."""

import enum
from collections import deque
from collections.abc import Callable
from typing import Final

Action = Callable[[], None]


class State(enum.Enum):
    RUNNING = enum.auto()
    PAUSING = enum.auto()
    PAUSED = enum.auto()
    RESUMING = enum.auto()
    SYNCING = enum.auto()  # its changes are being copied to the host
    SAVING = enum.auto()  # a snapshot is being taken
    STOPPING = enum.auto()
    ENDED = enum.auto()


_ENDING: Final = {State.STOPPING, State.ENDED}
# A stop does not wait for the runtime, which may hang. It must wait for a snapshot, which replaces
# the connection to the init.
TRANSITIONS: Final[dict[State, set[State]]] = {
    State.RUNNING: {State.PAUSING, State.SYNCING, State.SAVING, *_ENDING},
    State.PAUSING: {State.PAUSED, State.RUNNING, *_ENDING},
    State.PAUSED: {State.RESUMING, *_ENDING},
    State.RESUMING: {State.RUNNING, State.PAUSED, *_ENDING},
    State.SYNCING: {State.RUNNING, *_ENDING},
    State.SAVING: {State.RUNNING},
    State.STOPPING: {State.ENDED},
    State.ENDED: set(),
}
_TRANSIENT: Final = {State.PAUSING, State.RESUMING, State.SYNCING, State.SAVING}


class StateMachine:
    def __init__(self, defer: Callable[[Action], object]) -> None:
        """`defer` runs an action on the loop's next turn, outside the back end's callbacks."""
        self.state = State.RUNNING
        self._defer = defer
        self._waiting: deque[Action] = deque()

    @property
    def is_ending(self) -> bool:
        return self.state in _ENDING

    @property
    def is_busy(self) -> bool:
        return self.state in _TRANSIENT or bool(self._waiting)

    def enter(self, state: State) -> None:
        if state not in TRANSITIONS[self.state]:
            raise RuntimeError(f"a sandbox cannot go from {self.state.name} to {state.name}")
        self.state = state
        if self._waiting:
            self._defer(self._run_waiting)

    def when_steady(self, action: Action) -> None:
        """Run `action` now, or after the current transition and all earlier requests."""
        if self.is_busy:
            self._waiting.append(action)
        else:
            action()

    def _run_waiting(self) -> None:
        while self._waiting and self.state not in _TRANSIENT:
            self._waiting.popleft()()
