"""Runs a page's blocks in order, in a small project, as a reader would."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

from sandtrail.cli.commands import parse as parse_command
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.options.agents.preset import load_preset
from sandtrail.options.policy import system_policy
from sandtrail.options.resolving import sandbox_options
from sandtrail.options.templates import load_template
from sandtrail.rules.files import load_rules
from tests.support import require
from tests.system.just_bash.installing import install_just_bash

# Examples name fixed ports and may be wrong, so each has only a loopback of its own, and cannot
# write to the system's folders.
_APART = ("unshare", "--net", "--mount", "bash", "-c")
_PRELUDE = """set -e -o pipefail
ip link set lo up
for folder in /etc /opt /usr; do mount --rbind -o ro $folder $folder; done
sudo() { "$@"; }
trap : TERM
trap 'for job in $(jobs -p); do kill $job; done; wait' EXIT
"""
_ENDS_IN_A_SERVER = re.compile(r"(?m)^sandtrail (serve|dashboard|listen)\b[^&\n]*\n?\Z")
_READY = {"serve": "serving ", "dashboard": "log in with", "listen": "listening on"}
_PATIENCE_SECONDS = 300
_ONE_DASHBOARD = threading.Lock()  # a home has one token for each port
_CHANGING = re.compile(r"\b[0-9a-f]{8,}\b|\d+(?=[-:.]\d)[-:.\d]+|\b\d{2,}\b|(?<=\d\d\d) +\d+ ")
_PROJECT = {
    "test_sum.py": "import unittest\nclass Sum(unittest.TestCase):\n def test(self): assert 1 + 1 == 2\n",
}
# What the example of a policy names.
_FOR_A_POLICY = ("data/kept", ".git/hooks/kept", ".env")
_RULE = '[[rule]]\nid = "own"\nseverity = "low"\nsays = "a gap"\nwhen = { kind = "gap" }'
_CERTIFICATE = "openssl req -x509 -newkey ed25519 -noenc -subj /CN=localhost -keyout key.pem -out fullchain.pem"


def assert_shows(output, shown):
    """Each line is there, in that order, but for ids, times and counts. `…` stands for more."""

    def plain(text):
        return [" ".join(_CHANGING.sub(" # ", line).split()) for line in text.splitlines()]

    rest = iter(plain(output))
    for line in plain(shown):
        assert line == "…" or line in rest, f"{line!r} is not in:\n{output}"


class Stage:
    def __init__(self, sandtrail):
        self._sandtrail, self._folder = sandtrail, sandtrail.workspace
        (self._folder / ".venv/bin").mkdir(parents=True)
        (self._folder / ".venv/bin/activate").symlink_to(Path(sys.prefix, "bin/activate"))
        for name, text in _PROJECT.items():
            (self._folder / name).write_text(text)

    def play(self, block):
        getattr(self, f"_{block.language}")(block.text)

    def shell(self, script):
        """Its status and output. A server in the last line is stopped once it is ready."""
        server, output = _ENDS_IN_A_SERVER.search(script), ""
        environment = {
            name: value
            for name, value in self._sandtrail.environment.items()
            if not (name.startswith("SANDTRAIL_CLICKHOUSE") or name.lower().endswith("_proxy"))
        }
        environment["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}:/usr/sbin"
        with (
            _ONE_DASHBOARD if server and server[1] == "dashboard" else contextlib.nullcontext(),
            subprocess.Popen(
                [*_APART, _PRELUDE + script], cwd=self._folder, env=environment, text=True,
                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                start_new_session=True,
            ) as shell,
        ):  # fmt: skip
            guard = threading.Timer(_PATIENCE_SECONDS, os.killpg, (shell.pid, signal.SIGKILL))
            guard.start()
            for line in shell.stdout:
                output += line
                if server and _READY[server[1]] in line:
                    os.killpg(shell.pid, signal.SIGTERM)
            guard.cancel()
        assert not server or _READY[server[1]] in output, output
        return shell.returncode, output

    def _sh(self, script):
        if "fullchain.pem" in script:
            script = f"{_CERTIFICATE}\n{script}"
        status, output = self.shell(script)
        assert status == 0, output

    def _console(self, text):
        """A command that is shown without output must succeed."""
        for step in re.split(r"(?m)^\$ ", text)[1:]:
            command, _, shown = step.partition("\n")
            if shown:
                assert_shows(self.shell(command)[1], shown)
            else:
                self._sh(command)

    def _python(self, program):
        self._sh(shlex.join([sys.executable, "-c", program]))

    def _js(self, program):
        node = shutil.which("node")
        require(node, "needs node")
        install_just_bash(self._folder)
        self._sh(shlex.join([node, "--input-type=module", "-e", program]))

    def _json(self, text):
        for server in json.loads(text)["mcpServers"].values():
            assert server["command"] == "sandtrail"
            assert parse_command(server["args"]).subcommand == "mcp"

    def _toml(self, text):
        """Its first line names its file, which decides the loader. Later blocks find it there."""
        named = re.match(r"# (?:/etc/sandtrail/)?([\w/-]+\.toml)", text)
        assert named, "start a TOML block with a comment that names its file"
        home = Home.open(self._folder.with_name(f"{self._folder.name}-settings"))
        for path in (home.path / named[1], self._folder / named[1]):
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        match Path(named[1]).parts:
            case ["config.toml"]:
                load_config(home.config)
                system_policy(home)
            case ["policy.toml"]:
                for name in _FOR_A_POLICY:
                    (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (self._folder / name).touch()
                (self._folder / "rules").mkdir(exist_ok=True)
                (self._folder / "rules/own.toml").write_text(_RULE)
                sandbox_options(home, workspace=self._folder, policy=path)
            case ["rules", _]:
                assert load_rules([path]).rules
            case ["templates", _]:
                load_template(path.stem, home)
            case ["agents", _]:
                load_preset(path.stem, home)
            case _:
                raise AssertionError(f"no loader is known for {named[1]}")
