import os

import pytest

from sandtrail_probes.state.tasks import CLONE_FILES, CLONE_FS, CLONE_NEWNS, Descriptors, Nameless
from tests.unit.probes.state.model import Model


@pytest.mark.parametrize("flags", [0, CLONE_FS, CLONE_FILES, CLONE_FS | CLONE_FILES, CLONE_NEWNS])
def test_a_child_shares_what_its_clone_flags_say_and_copies_the_rest(flags):
    model = Model()
    model.open("/inherited", os.O_CLOEXEC, fd=3)
    child = model.task.clone(3, model.task.process, flags)
    model.chdir("/later")
    model.open("/later", fd=4)
    model.task.location.mounts.altered = True
    assert (child.fds.open[3].path, child.fds.closing_on_exec) == ("/inherited", {3})
    assert (4 in child.fds.open) == bool(flags & CLONE_FILES)
    assert child.location.cwd.path == ("/later" if flags & CLONE_FS else "/")
    assert child.location.mounts.altered != bool(flags & CLONE_NEWNS)


def test_an_exec_closes_only_the_descriptors_that_are_marked_now():
    fds = Descriptors()
    for fd, flags in ((3, os.O_CLOEXEC), (4, 0), (5, os.O_CLOEXEC), (5, 0)):
        fds.put(fd, Nameless(), flags)
    after = fds.copy(for_exec=True)
    assert (set(after.open), after.closing_on_exec) == ({4, 5}, set())


def test_a_descriptor_that_is_reused_for_something_unknown_is_forgotten():
    fds = Descriptors({3: Nameless()})
    fds.put(3, None, 0)
    assert fds.open == {}
