import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sandtrail import Client
from tests.support import CHECKOUT, Sandtrail, require, runsc_under_test, wait_for

PROGRAMS = Path(__file__).with_name("programs")
ROLES = {"ada": "operator", "bob": "operator", "eve": "viewer"}


class Service:
    """A home with tokens, and a daemon that serves E2B's API from it."""

    def __init__(self, folder):
        self.folder, self.log, self.url, self._daemon = folder, folder / "serve.log", None, None
        (folder / "home/templates").mkdir(parents=True)
        self.sandtrail = Sandtrail(folder / "home", folder, {"SANDTRAIL_RUNSC": runsc_under_test()})
        self.keys = {"root": "made-up"}

    @contextlib.contextmanager
    def serving(self, *options):
        self.start(*options)
        try:
            yield self
        finally:
            for sandbox_id in os.listdir(self.sandtrail.home / "switches"):
                self.sandtrail("stop", sandbox_id)
            self.stop()
        self.sandtrail.assert_nothing_left()

    def start(self, *options):
        port = self.url.rpartition(":")[2] if self.url else 0
        with self.log.open("w") as log:
            self._daemon = self.sandtrail.with_env(SANDTRAIL_TOKEN=self.keys["root"]).start(
                "serve", f"--e2b-port={port}", *options, stderr=log
            )
        self.url = wait_for(lambda: re.search(r"E2B's API on (\S+)\n", self.log.read_text()))[1]

    def stop(self):
        with self._daemon:
            self._daemon.terminate()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()[-3000:]

    @property
    def variables(self):
        # With a domain of ours as well, nothing can lead an SDK to E2B's own hosts.
        urls = {"E2B_API_URL": self.url, "E2B_SANDBOX_URL": self.url}
        return urls | {"E2B_DOMAIN": "localhost:1", "E2B_API_KEY": self.keys.get("ada", "")}

    def run(self, name, variables):
        """Runs a program, which prints its sandbox's id."""
        command = [sys.executable, PROGRAMS / name]
        if name.endswith(".mjs"):
            packages = CHECKOUT / ".tools/e2b/node_modules"
            require(packages.exists() and shutil.which("node"), "needs Node and scripts/fetch-e2b")
            with contextlib.suppress(FileExistsError):
                (self.folder / "node_modules").symlink_to(packages)
            command = ["node", shutil.copy(PROGRAMS / name, self.folder)]
        env = {"PATH": os.environ["PATH"], **variables}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr[-4000:] + self.log.read_text()[-2000:]
        return done.stdout.strip()


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    with Service(tmp_path_factory.mktemp("e2b")).serving() as service:
        client = Client(home=service.sandtrail.home)
        service.keys |= {name: client.create_token(name, ROLES[name]).secret for name in ROLES}
        yield service


@pytest.fixture
def tls_service(tmp_path):
    return Service(tmp_path)
