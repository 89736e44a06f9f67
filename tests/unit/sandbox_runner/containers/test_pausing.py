from unittest.mock import Mock, call

import pytest

from sandtrail_runner.containers.pausing import Pausing


@pytest.fixture
def runsc():
    return Mock()


@pytest.fixture
def pod(runsc):
    pausing = Pausing(runsc)
    pausing.containers += [Mock(), Mock()]
    return pausing


def finish(runsc, failure=None):
    runsc.set_paused.call_args.args[1](failure)


def test_two_pauses_at_once_need_one_resume(pod, runsc):
    outcomes = []
    for container in pod.containers:
        pod.pause(container, outcomes.append)
    pod.resume(outcomes.append)
    finish(runsc)
    finish(runsc)
    assert [each.args[0] for each in runsc.set_paused.call_args_list] == [True, False]
    assert outcomes == [None] * 3
    assert pod.containers[1].note_the_state.call_args_list == [call(True), call(False)]


@pytest.mark.parametrize("failure", [None, "runsc cannot pause"])
def test_a_kill_does_not_free_the_container_that_was_paused(pod, runsc, failure):
    held, other = pod.containers
    pod.pause(held, Mock())
    finish(runsc, failure)
    pod.before_a_kill(Mock())
    assert (held.stop.called, other.stop.called) == (not failure, False)
