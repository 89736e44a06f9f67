"""Boots the emulated KVM host once, for the suite that needs Firecracker or a second kernel."""

import pytest

from tests.support import require


@pytest.mark.in_the_background
def test_the_suite_passes_on_an_emulated_kvm_host(emulated_suite):
    require(emulated_suite, "needs root and QEMU")
    status, stdout, stderr = emulated_suite.wait()
    assert status == 7, stdout + stderr
    assert stderr.endswith("from the host\nlo\n")
    assert " passed" in stdout and "skipped" not in stdout
