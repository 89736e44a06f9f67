"""`sandtrail doctor`'s questions about the host. Prints one JSON object a line."""

import json
import os
import tempfile
from pathlib import Path

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.options.sandbox import checked_options
from sandtrail_runner.backends.gvisor.runsc import HOST_STACK_CAUSE, find_runsc
from sandtrail_runner.host.cgroups import Cgroups
from sandtrail_runner.network.access import start_gateway

Finding = tuple[str, str, str]  # subject; ok, limited or broken; detail


def _runsc(home: Home) -> Finding:
    try:
        runsc = find_runsc(load_config(home.config), home)
    except SandtrailError as error:
        return "runsc", "broken", str(error)
    return "runsc", "ok", f"{runsc.path}, version {runsc.version}, platform {runsc.platform}"


def _network(home: Home) -> Finding:
    if os.geteuid():
        return "network", "limited", "without root, only programs that obey $https_proxy get out"
    with tempfile.TemporaryDirectory() as folder:
        try:
            access = start_gateway(checked_options(network="open"), Path(folder), 0, b"")
            access.close()
            runsc = find_runsc(load_config(home.config), home)
        except SandtrailError as error:
            return "network", "limited", str(error)
    if access.looks_like_the_root_namespace and not runsc.knows_namespaces:
        return "network", "limited", f"{HOST_STACK_CAUSE}; the host's is used, which isolates less"
    return "network", "ok", "the gateway takes DNS and TCP transparently"


def _limits() -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        cgroups = Cgroups(f"doctor-{os.getpid()}", Path(folder))
        try:
            cgroups.limit(2**30, 0.5)
        except SandtrailError as error:
            return "limits", "limited", str(error)
        finally:
            cgroups.remove()
    return "limits", "ok", "--memory and --cpus can be enforced"


if __name__ == "__main__":
    own = Home.open()
    for finding in (_runsc(own), _limits(), _network(own)):
        print(json.dumps(finding))
