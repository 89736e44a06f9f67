"""`sandtrail runtime --config`: writes the runtime's launcher, and prints an engine's settings."""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Final

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.home.spawning import python_module
from sandtrail.model.errors import SandtrailError, describe
from sandtrail.model.text import printable
from sandtrail_runner import containers
from sandtrail_runner.backends.gvisor.runsc import find_runsc
from sandtrail_runner.containers.engine_link import FOLDER

NAME: Final = "sandtrail"
_PASSED_ON: Final = ("SANDTRAIL_CONFIG", "SANDTRAIL_HOST_NAME", "SUDO_UID", "SUDO_GID")
_CONTAINERD: Final = """\
# In a file of version 3, the plugin is named "io.containerd.cri.v1.runtime".
version = 2

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]
runtime_type = "io.containerd.runc.v2"
pod_annotations = ["sandtrail.*"]

# If the options of runc have SystemdCgroup = true, add that to these.
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}.options]
BinaryName = {launcher}"""
# An engine deletes each container a second time, which need not cost a start of Python.
_LAUNCHER: Final = """\
#!/bin/sh
export {exports}
for id; do :; done
case "$*" in *" delete --force $id")
    [ -e "$SANDTRAIL_HOME/{folder}/$id" ] || exec "$SANDTRAIL_RUNSC" "$@"
esac
exec {command} "$@"
"""
_NEXT_STEPS: Final = {
    "docker": "merge this into /etc/docker/daemon.json, and reload Docker. "
    f"Then: docker run --runtime {NAME} ...",
    "containerd": "merge this into /etc/containerd/config.toml, and restart containerd. "
    f"Then give pods a RuntimeClass whose handler is {NAME}",
}


def write_launcher(home: Home) -> Path:
    """An engine passes on neither our variables, nor in all cases any arguments."""
    runsc = find_runsc(load_config(home.config), home).path
    variables = {name: os.environ.get(name, "") for name in _PASSED_ON}
    variables |= {"SANDTRAIL_HOME": str(home.path), "SANDTRAIL_RUNSC": os.path.abspath(runsc)}
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())
    command = shlex.join(python_module(containers.__name__))
    launcher, draft = home.path / f"{NAME}-runtime", home.path / f"{NAME}-runtime.new"
    draft.write_text(_LAUNCHER.format(exports=exports, folder=FOLDER, command=command))
    draft.chmod(0o700)
    return draft.replace(launcher)


def main(engine: str) -> None:
    if os.geteuid():
        raise SandtrailError("an engine runs its runtime as root; run this with sudo")
    launcher = str(write_launcher(Home.open()))
    if engine == "docker":
        print(json.dumps({"runtimes": {NAME: {"path": launcher}}}, indent=2))
    else:
        print(_CONTAINERD.format(name=NAME, launcher=json.dumps(launcher, ensure_ascii=False)))
    print(f"sandtrail: {_NEXT_STEPS[engine]}", file=sys.stderr)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except (SandtrailError, OSError) as failure:
        print(f"sandtrail: {printable(describe(failure))}", file=sys.stderr)
        sys.exit(2)
