"""Boots the emulated KVM host once, for the suite that needs Firecracker or a second kernel."""

import shutil
import subprocess

from tests.support import CHECKOUT, require, require_root


def test_the_suite_passes_on_an_emulated_kvm_host(tmp_path):
    require_root()
    require(shutil.which("qemu-system-x86_64"), "needs QEMU")
    (tmp_path / "shared").write_text("from the host\n")
    suite = "pytest -q -p no:cacheprovider --tb=short tests/vm/suite"
    script = f"cat {tmp_path}/shared >&2; ls /sys/class/net >&2; {suite} && exit 7"
    command = [CHECKOUT / "tests/vm/run", "--share", tmp_path, "sh", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 7, done.stdout + done.stderr
    assert done.stderr.endswith("from the host\nlo\n")
    assert " passed" in done.stdout and "skipped" not in done.stdout
