"""One program's execs and mounts, live on the runsc under test."""

import pytest

from tests.support import require_root, runsc_under_test
from tests.system.probes.streams import make_root, record
from tests.unit.probes.seccheck import expected_streams as expected


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    require_root()
    return make_root(tmp_path_factory.mktemp("streams") / "root")


def test_every_exec_has_its_program_and_its_result(root):
    expected.check_every_exec(record(runsc_under_test(), root, with_log=True), root)


def test_a_refused_attach_is_not_taken_for_one_that_worked(root):
    expected.check_the_refused_attach(record(runsc_under_test(), root, with_log=True), root)


def test_listen_takes_no_failed_exec_for_a_command(root):
    expected.check_every_exec_of_a_pod(record(runsc_under_test(), root, with_log=False))
