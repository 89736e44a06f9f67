import pytest

from sandtrail_runner.sandbox.states import TRANSITIONS, State, StateMachine


class Machine(StateMachine):
    """With a loop that turns when the test says so."""

    def __init__(self, *states):
        self.deferred, self.done = [], []
        super().__init__(self.deferred.append)
        for state in states:
            self.enter(state)

    def ask(self, name, enters=None):
        def action():
            self.done.append((name, self.state))
            if enters:
                self.enter(enters)

        self.when_steady(action)

    def turn(self):
        while self.deferred:
            self.deferred.pop(0)()


def test_a_request_to_a_steady_sandbox_runs_at_once():
    machine = Machine()
    machine.ask("exec")
    assert (machine.done, machine.deferred) == ([("exec", State.RUNNING)], [])


@pytest.mark.parametrize("busy", [State.PAUSING, State.SYNCING, State.SAVING])
def test_a_request_waits_for_the_transition_and_the_loops_next_turn(busy):
    machine = Machine(busy)
    machine.ask("exec")
    machine.turn()
    machine.enter(State.RUNNING)
    assert machine.done == []
    machine.turn()
    assert machine.done == [("exec", State.RUNNING)]


def test_a_waiting_request_that_begins_a_transition_holds_back_the_rest():
    machine = Machine(State.PAUSING)
    machine.ask("resume", enters=State.RESUMING)
    machine.ask("exec")
    machine.enter(State.PAUSED)
    machine.turn()
    assert machine.done == [("resume", State.PAUSED)]
    machine.enter(State.RUNNING)
    machine.turn()
    assert machine.done[1:] == [("exec", State.RUNNING)]


def test_a_new_request_does_not_overtake_those_that_wait():
    machine = Machine(State.SYNCING)
    machine.ask("first")
    machine.enter(State.RUNNING)
    machine.ask("second")
    machine.turn()
    assert [name for name, _ in machine.done] == ["first", "second"]
    assert not machine.is_busy


def test_a_stop_releases_the_waiting_requests_so_that_they_can_be_refused():
    machine = Machine(State.PAUSING)
    machine.ask("exec")
    machine.enter(State.STOPPING)
    machine.turn()
    assert machine.is_ending and machine.done == [("exec", State.STOPPING)]


@pytest.mark.parametrize(
    "path",
    [
        (State.PAUSED,),
        (State.SAVING, State.STOPPING),
        (State.PAUSING, State.PAUSED, State.SAVING),
        (State.STOPPING, State.RUNNING),
    ],
)
def test_a_transition_that_is_not_in_the_table_is_refused(path):
    machine = Machine(*path[:-1])
    before = machine.state
    with pytest.raises(RuntimeError, match=f"from {before.name} to {path[-1].name}"):
        machine.enter(path[-1])
    assert machine.state is before


def test_every_state_is_reachable_and_only_a_snapshot_delays_the_end():
    assert set().union(*TRANSITIONS.values()) == set(TRANSITIONS) == set(State)
    assert {s for s in State if State.ENDED not in TRANSITIONS[s]} == {State.SAVING, State.ENDED}
