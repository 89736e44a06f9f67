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
    pod.kill(Mock())
    assert (held.stop.called, other.stop.called) == (not failure, False)


@pytest.mark.parametrize("failure", [None, "runsc cannot kill"])
def test_the_pod_resumes_only_when_every_kill_has_been_sent(pod, runsc, failure):
    held, backends = pod.containers[0], [Mock(), Mock()]
    held.stop = lambda reason: pod.kill(backends[0])
    pod.pause(held, Mock())
    pod.kill(backends[1])  # while the pause is under way
    finish(runsc)
    backends[0].send_the_kill.call_args.args[0](None)
    assert runsc.set_paused.call_count == 1
    backends[1].send_the_kill.call_args.args[0](failure)
    assert runsc.set_paused.call_count == (1 if failure else 2)
    assert runsc.kill_by_force.called == pod.ended_paused == bool(failure)
