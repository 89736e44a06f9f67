import functools
from types import SimpleNamespace
from unittest.mock import Mock

from sandtrail.model.records import SandboxRecord
from sandtrail.model.rules import RuleSet
from sandtrail.protocol import control
from sandtrail_runner.host.loop import Loop
from sandtrail_runner.sandbox.lifecycle import RunningSandbox
from sandtrail_runner.sandbox.states import State, StateMachine


class Sandbox(RunningSandbox):
    """With nothing launched. Each finding pauses it."""

    def __init__(self):
        record = SandboxRecord(id="s", name="s", host="h", user="u", started_ns=1, backend="gvisor")
        record.state = "running"
        self._loop = Loop()
        self._states = StateMachine(functools.partial(self._loop.after, 0))
        self._writer = Mock(sandbox=record, write_state=functools.partial(setattr, record, "state"))
        self._backend = Mock(set_paused=lambda paused, done: done(None))
        self._launch, self._calls, self._processes = Mock(), Mock(), Mock()
        self._launch.options.rules.response_to.return_value = "pause"
        self._enforcement = Mock()
        self._systems_rules, self._is_held = RuleSet(), False
        self._guard = self._children = self._paused_by = None


def test_a_resume_that_was_waiting_does_not_cancel_the_pause_for_a_later_finding():
    sandbox = Sandbox()
    sandbox._states.enter(State.SYNCING)
    sandbox._serve(Mock(), control.Resume())
    sandbox._respond(
        SimpleNamespace(message="it read a key", rule="credential-read", severity="low")
    )
    sandbox._states.enter(State.RUNNING)
    sandbox._loop.turn_until(lambda: sandbox._states.state is State.PAUSED, 1)
    assert sandbox._states.state is State.PAUSED

    sandbox._serve(Mock(), control.Resume(is_with_its_parent=True))
    assert sandbox._states.state is State.PAUSED


def test_a_stop_during_a_pause_does_not_undo_it():
    sandbox = Sandbox()
    sandbox._backend, sandbox._init = Mock(stop_seconds=600), Mock()
    sandbox._set_paused(True)
    sandbox._stop("stopped")
    sandbox._backend.set_paused.call_args.args[1](None)
    assert sandbox._loop.turn_until(lambda: sandbox._init.close.called, 5)
    assert sandbox._backend.set_paused.call_count == 1
