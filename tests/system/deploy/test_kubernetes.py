"""The manifests on a real API server, and the runtime as they install it. See also tests/vm/kubelet."""

import json
import shutil
import sys
import tomllib

import grimp
import pytest
import yaml

from tests.support import CHECKOUT, matching, new_name, require_root, wait_for
from tests.system.deploy.cluster import api_server
from tests.system.deploy.packed import another_version, pack
from tests.system.deploy.pods import Pod
from tests.system.deploy.tools import DEPLOY, run

MANIFESTS = DEPLOY / "kubernetes"
DAEMON_SET = (MANIFESTS / "daemonset.yaml").read_text()
# Nothing is left of this machine's Python, its libraries or Sandtrail's installation.
ON_A_BARE_NODE = f"""
mount --bind "$0" /usr
for folder in {sys.prefix} {CHECKOUT}/sandtrail; do /bin/busybox mount -t tmpfs tmpfs $folder; done
exec "$@"
"""


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("cluster")) as kubectl:
        done = kubectl("apply", "--validate=strict", "--warnings-as-errors", "-k", MANIFESTS)
        assert done.returncode == 0, done.stderr
        for namespace in ("default", "sandtrail"):  # a controller would
            kubectl("create", "serviceaccount", "default", "-n", namespace).check_returncode()
        yield kubectl


def admit(kubectl, namespace, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": new_name()}, "spec": spec}
    return kubectl("create", "-n", namespace, "-ojson", "-f-", stdin=json.dumps(pod))


@pytest.mark.parametrize("example", ["agent-sandbox.yaml", "agent-sandbox-pool.yaml"])
def test_recorded_pods_go_only_where_the_runtime_goes(kubectl, example):
    stored = json.loads(kubectl("get", "daemonset/sandtrail", "-nsandtrail", "-ojson").stdout)
    sandbox = next(yaml.safe_load_all((MANIFESTS / example).read_text()))
    admitted = [
        admit(kubectl, "sandtrail", stored["spec"]["template"]["spec"]),
        admit(kubectl, "default", sandbox["spec"]["podTemplate"]["spec"]),
    ]
    assert [done.stderr for done in admitted] == ["", ""]
    recorder, agent = (json.loads(done.stdout)["spec"] for done in admitted)
    assert agent["nodeSelector"] == recorder["nodeSelector"] == {"sandtrail/record": "true"}
    assert "runtimeClassName" not in recorder  # it would wait for itself


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("maxSurge: 0", "maxsurge: 0", "unknown field"),
        ("name: home, mountPath", "name: absent, mountPath", "Not found"),
    ],
)
def test_the_server_refuses_a_wrong_manifest(kubectl, right, wrong, complaint):
    done = kubectl("apply", "--dry-run=server", "-f-", stdin=DAEMON_SET.replace(right, wrong))
    assert done.returncode == 1 and complaint in done.stderr


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    yield pack(folder := tmp_path_factory.mktemp("image") / "packed")
    shutil.rmtree(folder)


def test_the_packed_runtime_has_every_library_that_it_may_import(packed):
    """Many are imported late, so that a missing one would end a recorder in mid-run."""
    own = ("sandtrail", "sandtrail_probes", "sandtrail_runner")
    graph = grimp.build_graph(*own, include_external_packages=True, cache_dir=None)
    for unused in ("sandtrail_runner.sandbox.lifecycle", "sandtrail.options.images.pulling"):
        graph.remove_module(unused)  # only for the sandboxes that Sandtrail launches
    starts = ("sandtrail_runner.containers", "sandtrail.rules", "sandtrail.changes")
    needed = set().union(*(graph.find_upstream_modules(s, as_package=True) for s in starts))
    libraries = {name for name in needed if name.partition(".")[0] not in own}
    assert {"dnslib", "sigma"} < libraries
    done = run(packed / "python", "-c", f"import {', '.join(libraries)}")
    assert done.returncode == 0, done.stderr


def test_a_node_without_python_records_a_pod_through_upgrades(sandtrail, packed, tmp_path):
    require_root()
    (tmp_path / "usr/bin").mkdir(parents=True)
    for name in ("busybox", "sh"):
        shutil.copy("/bin/busybox", tmp_path / "usr/bin" / name)
    home, name = sandtrail.home, new_name()
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(f'feed = "{tmp_path}/feed"')  # which needs a daemon

    def install(version):
        variables = {"SANDTRAIL_HOME": home, "SANDTRAIL_HOST_NAME": "node-1", "PATH": "/usr/bin"}
        image = another_version(packed, tmp_path / version)
        done = run(MANIFESTS / "install-runtime", image, env=variables)
        assert done.returncode == 0, done.stderr
        return {path.name for path in (home / "runtimes").iterdir()} - {"current"}

    install("1")
    handler = yaml.safe_load((MANIFESTS / "runtimeclass.yaml").read_text())["handler"]
    (cri,) = tomllib.loads((home / "containerd.toml").read_text())["plugins"].values()
    launcher = cri["containerd"]["runtimes"][handler]["options"]["BinaryName"]
    node = ["env", "-i", "PATH=/usr/bin", "unshare", "-m", "sh", "-ec", ON_A_BARE_NODE]
    flags = [f"--root={tmp_path}/state", "--network=none", "--ignore-cgroups"]
    with Pod([*node, tmp_path / "usr", launcher, *flags], tmp_path, "default", name) as pod:
        assert [*map(install, "234")][-1] == {"1", "3", "4"}  # in use, the previous one, the newest
        pod.runsc("wait", pod.start("agent", ": > made; rm made"))
    wait_for(lambda: not sandtrail.processes("sandtrail_runner.containers"))
    assert install("5") == {"4", "5"} and not (home / "daemon.log").exists()
    account = sandtrail.show(record := f"default.{name}.agent")
    assert account["complete"] and account["sandboxes"][0]["host"] == "node-1"
    assert matching(sandtrail.json_lines("events", record), kind="file.delete", path="/data/made")
    sandtrail.assert_nothing_left()
