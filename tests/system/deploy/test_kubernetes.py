"""The manifests, on a real API server. With no kubelet, no pod runs there."""

import json
import re
import tempfile
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.support import matching, new_name, require_root, wait_for
from tests.system.deploy.cluster import api_server
from tests.system.deploy.pods import Pod, listening, runsc_command
from tests.system.deploy.tools import DEPLOY, run

MANIFESTS = DEPLOY / "kubernetes"
DAEMON_SET = (MANIFESTS / "daemonset.yaml").read_text()
NODE_POD = yaml.safe_load(DAEMON_SET)["spec"]["template"]["spec"]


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


def test_recorded_pods_go_only_where_the_recorder_goes(kubectl):
    stored = json.loads(kubectl("get", "daemonset/sandtrail", "-nsandtrail", "-ojson").stdout)
    sandbox = yaml.safe_load((MANIFESTS / "agent-sandbox.yaml").read_text())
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
        ("readOnly: true", "readonly: true", "unknown field"),
        ("name: bundles, mountPath", "name: absent, mountPath", "Not found"),
    ],
)
def test_the_server_refuses_a_wrong_manifest(kubectl, right, wrong, complaint):
    done = kubectl("apply", "--dry-run=server", "-f-", stdin=DAEMON_SET.replace(right, wrong))
    assert done.returncode == 1 and complaint in done.stderr


def test_the_daemon_sets_commands_record_a_pod(sandtrail):
    """A folder stands for the node, and each container's paths are put where its mounts lead."""
    require_root()
    with tempfile.TemporaryDirectory() as node:
        volumes = {v["name"]: v["hostPath"]["path"] for v in NODE_POD["volumes"] if "hostPath" in v}
        for path in volumes.values():
            Path(node + path).mkdir(parents=True)

        def on_the_node(words, mounts):
            leads_to = {m["mountPath"]: node + volumes[m["name"]] for m in mounts}
            return [re.sub("|".join(leads_to), lambda m: leads_to[m[0]], word) for word in words]

        (settings,), (listen, _) = NODE_POD["initContainers"], NODE_POD["containers"]
        # What it writes is read by the node's runsc, so its paths must be the node's own.
        unmoved = [{"name": name, "mountPath": path} for name, path in volumes.items()]
        path = {"PATH": f"{Path(sandtrail.program[0]).parent}:/usr/bin:/bin"}
        done = run(*on_the_node(settings["command"], unmoved), env=sandtrail.environment | path)
        assert done.returncode == 0, done.stderr

        handler = yaml.safe_load((MANIFESTS / "runtimeclass.yaml").read_text())["handler"]
        (cri,) = tomllib.loads((MANIFESTS / "containerd.toml").read_text())["plugins"].values()
        shim = Path(node + cri["containerd"]["runtimes"][handler]["options"]["ConfigPath"])
        flags = tomllib.loads(shim.read_text())["runsc_config"]
        runsc = runsc_command(sandtrail, f"{node}/state", flags["pod-init-config"])
        bundles, name = (
            Path(node, "run/containerd/io.containerd.runtime.v2.task/k8s.io"),
            new_name(),
        )
        with (
            listening(sandtrail, *on_the_node(listen["args"], listen["volumeMounts"])),
            Pod(runsc, bundles, "default", name) as pod,
        ):
            pod.runsc("wait", pod.start("agent", ": > made"))
        wait_for(lambda: not sandtrail.processes("sandtrail_runner"))
    assert matching(sandtrail.json_lines("events", f"default.{name}.agent"), path="/data/made")
    sandtrail.assert_nothing_left()
