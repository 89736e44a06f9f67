"""Commands that record what something else launches."""

import argparse
import json
import os
from typing import Final

from sandtrail.cli import output
from sandtrail.cli.arguments import argument, one_of, repeated, switch, takes
from sandtrail.cli.engines import find_container
from sandtrail.cli.running import wake_daemon
from sandtrail.cli.sandbox_flags import flags_of, given_in, labels_in
from sandtrail.home.layout import Home
from sandtrail.home.spawning import become
from sandtrail.model.backends import BACKENDS
from sandtrail.model.errors import SandtrailError
from sandtrail.options.checks import checked_labels
from sandtrail.options.declaration import OPTIONS
from sandtrail.options.resolving import sandbox_options
from sandtrail.protocol import control
from sandtrail.protocol.client import start_sandbox

_MAX_SOCKET_BYTES: Final = 99
_SETTINGS: Final = """\
sandtrail: save what stdout gets as /etc/sandtrail/pod-init.json, and keep `listen` running.
If you can change the runtime's program, `sandtrail runtime` records more.

Plain runsc:
  runsc --pod-init-config=/etc/sandtrail/pod-init.json run ...

Docker (restart it, then `docker run --runtime=runsc-listen ...`):
  runsc install --runtime=runsc-listen -- --pod-init-config=/etc/sandtrail/pod-init.json

containerd, in config.toml (version 2):
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc-listen]
    runtime_type = "io.containerd.runsc.v1"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc-listen.options]
    TypeUrl = "io.containerd.runsc.v1.options"
    ConfigPath = "/etc/sandtrail/runsc.toml"
and in /etc/sandtrail/runsc.toml:
  [runsc_config]
    pod-init-config = "/etc/sandtrail/pod-init.json"
"""


@takes(
    one_of(
        argument("--cgroup PATH", "a version 2 cgroup, and those below it"),
        argument("--pid", "the whole cgroup of this process", type=int),
        argument("--container NAME", "a name or id in Docker, Podman, containerd or runc"),
    ),
    *flags_of(name for name, option in OPTIONS.items() if option.with_attach),
)
def attach(arguments: argparse.Namespace) -> int:
    home, cgroup = Home.open(), arguments.cgroup
    backend = next(name for name, able in BACKENDS.items() if able.takes_probes)  # the same ones
    options = sandbox_options(home, workspace="/", backend=backend, **given_in(arguments))
    if cgroup and os.path.exists(os.path.join(cgroup, "cgroup.procs")):
        cgroup = os.path.realpath(cgroup)
    container = None if arguments.container is None else find_container(arguments.container)
    request = control.Attach(options, cgroup, arguments.pid, container)
    sandbox, link = start_sandbox(home, request)
    with link:
        output.say(f"recording {sandbox.attached_to} until `sandtrail stop {sandbox.name}`")
    print(sandbox.name)
    wake_daemon(home)
    return 0


@takes(
    argument("--socket PATH", "default: seccheck.sock in the home"),
    switch("--config", "print the settings for runsc"),
    argument("--bundles DIR", "pods' OCI bundles; default: containerd's"),
    repeated("--label KEY=VALUE", "keep a label with each record"),
)
def listen(arguments: argparse.Namespace) -> int:
    home = Home.open()
    path = os.path.abspath(arguments.socket or home.path / "seccheck.sock")
    if len(os.fsencode(path)) > _MAX_SOCKET_BYTES:
        raise SandtrailError(f"{path} is too long for a socket; give a shorter one with --socket")
    if arguments.bundles and os.path.isfile(arguments.bundles):  # it may be made only later
        raise SandtrailError(f"{arguments.bundles} is a file; give the folder of all bundles")
    labels = checked_labels(labels_in(arguments.label))
    bundles = os.path.abspath(arguments.bundles or control.CONTAINERD_BUNDLES)
    words = [path, json.dumps(labels), bundles]
    if arguments.config:
        words = ["--config", path]
        output.say_lines(_SETTINGS.splitlines())
    become(home, "sandtrail_runner.attach.listener", *words)
