"""The emulated machine keeps one core busy for minutes, so it runs beside the other tests."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support import CHECKOUT


class EmulatedSuite:
    def __init__(self, folder):
        self._folder = folder
        (folder / "shared").write_text("from the host\n")
        suite = "pytest -q --disable-plugin-autoload -p no:cacheprovider --tb=short tests/vm/suite"
        script = f"cat {folder}/shared >&2; ls /sys/class/net >&2; {suite} && exit 7"
        with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
            command = [CHECKOUT / "tests/vm/run", "--share", folder, "sh", "-c", script]
            self.process = subprocess.Popen(command, stdout=stdout, stderr=stderr)

    def wait(self):
        status = self.process.wait(timeout=1800)
        return status, *((self._folder / name).read_text() for name in ("stdout", "stderr"))


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: bool(item.get_closest_marker("in_the_background")))


@pytest.fixture(scope="session", autouse=True)
def emulated_suite(request):
    is_wanted = any(item.get_closest_marker("in_the_background") for item in request.session.items)
    if not is_wanted or os.geteuid() or not shutil.which("qemu-system-x86_64"):
        yield None
        return
    with tempfile.TemporaryDirectory() as folder:
        suite = EmulatedSuite(Path(folder))
        yield suite
        suite.process.send_signal(signal.SIGINT)
        suite.process.wait()
