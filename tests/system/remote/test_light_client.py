import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import CHECKOUT, W

PROGRAM = """
import importlib, json, pkgutil, sys
import sandtrail, sandtrail.adapters, sandtrail.browser, sandtrail.sdk

for package in (sandtrail.sdk, sandtrail.browser):
    for module in pkgutil.iter_modules(package.__path__):
        if module.name != "span_exporter":  # which is for programs that have OpenTelemetry
            importlib.import_module(f"{package.__name__}.{module.name}")
options = json.loads(sys.argv[1])
with sandtrail.Sandbox(**options) as box, sandtrail.tool_call(box, "shell", {"command": "x"}) as call:
    result = box.run("touch made; cat /etc/shadow")
steps = sandtrail.Client(**options).account(call.trace_id).steps
print(*result.effects.created, len(result.findings), *(step.name for step in steps))
"""


def test_the_sdk_alone_is_under_50_mb_and_uses_a_sandtrail_here_or_elsewhere(
    daemon, workspace, tmp_path
):
    source, python = tmp_path / "source", tmp_path / "venv/bin/python"
    shutil.copytree(CHECKOUT / "client", source, ignore=shutil.ignore_patterns("build", "__py*"))
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path / "venv"], check=True
    )
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet"]
    subprocess.run([*pip, "--constraint", CHECKOUT / "constraints.txt", source], check=True)
    size = sum(path.lstat().st_blocks * 512 for path in (tmp_path / "venv").rglob("*"))
    assert 10**6 < size < 50 * 10**6

    def run(options, **variables):
        light = daemon.sandtrail.with_env(**{"PATH": os.defpath} | variables)
        light = light.but(program=(python, "-c", PROGRAM), workspace=workspace)
        with light.start(json.dumps(options, default=str), text=True) as program:
            return "".join(program.communicate(timeout=300))

    expected = f"{W}/made 1 shell\n"
    assert run(daemon.as_("ada")) == expected
    assert run({}, PATH=f"{os.defpath}:{Path(sys.executable).parent}") == expected
    assert "only Sandtrail's SDK is installed here" in run({})
