import pytest

from sandtrail_runner.containers.health_checks import HealthChecks


def verdicts(times, *, is_in_a_pod=True, has_a_trace=False, declared=None):
    checks = HealthChecks(declared, is_in_a_pod=is_in_a_pod)
    return [checks.is_one(["cat", "/ready"], now, has_a_trace=has_a_trace) for now in times]


def test_a_probe_is_known_by_its_rhythm():
    assert verdicts([0, 10.05, 19.98, 30.02, 47]) == [False, False, False, True, True]


def test_two_probes_with_one_command_are_known_too():
    assert verdicts([0, 3, 10, 13, 20, 23, 30]) == [False] * 6 + [True]


@pytest.mark.parametrize("times", [[0, 7, 19, 24, 50], [0, 0.2, 0.4, 0.6, 0.8]])
def test_an_agents_repeated_command_is_no_probe(times):
    assert not any(verdicts(times))


def test_a_command_that_is_given_a_trace_by_env_is_no_probe():
    checks, argv = HealthChecks(None, is_in_a_pod=True), ["env", "TRACEPARENT=00-1-2-01", "ls"]
    assert not any(checks.is_one(argv, now, has_a_trace=False) for now in range(9))


def test_only_a_pod_has_undeclared_checks():
    assert not any(verdicts(range(9), is_in_a_pod=False))
    assert all(verdicts([0], is_in_a_pod=False, declared=["cat", "/ready"]))


def test_a_command_with_a_trace_of_its_own_is_never_folded():
    assert not any(verdicts(range(9), has_a_trace=True, declared=["cat", "/ready"]))
