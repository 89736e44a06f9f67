"""What is refused before a microVM boots. tests/vm boots real ones."""

import pytest

from tests.support import assert_one_clear_line


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"#!/bin/sh", "no x86-64 Linux kernel"),
        (b"\x7fELF Linux version 5.10.0 ", "5.17 or later"),
        (b"\x7fELF Linux version 6.1.0 ", "no BTF"),
        (b"\x7fELF Linux version 6.1.0 \x9f\xeb\x01\x00\x18\x00\x00\x00", "CONFIG_BPF_EVENTS"),
    ],
)
def test_a_kernel_that_cannot_run_the_probes_is_refused(sandtrail, tmp_path, content, words):
    (tmp_path / "kernel").write_bytes(content)
    assert_one_clear_line(sandtrail("guest", "--kernel", tmp_path / "kernel"), 2, words)


def test_a_missing_guest_is_explained(sandtrail):
    done = sandtrail("run", "--backend=firecracker", "--", "true")
    assert_one_clear_line(done, 125, "sandtrail guest")
