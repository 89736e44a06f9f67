"""The manifests, unchanged, under a real kubelet. Its name keeps this file out of the suite."""

import json
import os
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import psutil
import pytest
import yaml
from dnslib.server import DNSLogger, DNSServer
from dnslib.zoneresolver import ZoneResolver

from tests.support import CHECKOUT, matching, new_trace
from tests.system.deploy.packed import another_version
from tests.system.deploy.tools import DEPLOY
from tests.vm.kubelet import images
from tests.vm.kubelet.node import ADDRESS, HOME, NAME, Node, eventually

MANIFESTS = DEPLOY / "kubernetes"
RECORD = "default.coder.agent"
OURS = "--namespace=sandtrail"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    """Set up by the manual's steps, with a pod from the warm pool's template."""
    node, packed = Node(tmp_path_factory.mktemp("node")), Path(os.environ["PACKED_RUNTIME"])
    node.boot(lent=["/usr", CHECKOUT, sys.prefix, packed.parent])
    node.load(images.sandtrail("sandtrail:0.1.0", packed))
    node.load(images.sandtrail("sandtrail:next", another_version(packed, packed.with_name("next"))))
    node.load(images.busybox("agent:1"))
    node.kubectl("apply", "-k", MANIFESTS)
    node.kubectl("label", "node", NAME, "sandtrail/record=true")
    await_the_daemon(node)
    node.start_containerd((HOME / "containerd.toml").read_text() + "SystemdCgroup = true\n")
    start_the_pod(node)
    return node


def start_the_pod(node):
    template = next(yaml.safe_load_all((MANIFESTS / "agent-sandbox-pool.yaml").read_text()))
    spec = template["spec"]["podTemplate"]["spec"]
    spec["containers"][0] |= {"image": "agent:1", "command": ["sleep", "inf"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "coder"}, "spec": spec}
    node.kubectl("create", "-f-", stdin=json.dumps(pod))
    node.kubectl("wait", "--for=condition=Ready", "--timeout=10m", "pod/coder")


def await_the_daemon(node):
    node.kubectl(OURS, "rollout", "status", "--timeout=10m", "daemonset/sandtrail")
    eventually(lambda: "serving" in node.kubectl(OURS, "logs", "daemonset/sandtrail"))


def ask(node, *words):
    command = ["exec", "daemonset/sandtrail", "--", "sandtrail", *words, "--json"]
    return [json.loads(line) for line in node.kubectl(OURS, *command).splitlines()]


def in_the_pod(node, *command):
    return node.kubectl("exec", "coder", "--", *command)


def delete_a_database(node, path):
    """One that the pod has made itself would raise no finding."""
    (volume,) = Path("/var/lib/kubelet/pods").glob("*/volumes/*/workspace")
    (volume / Path(path).name).write_text("rows")
    in_the_pod(node, "rm", path)


def assert_it_is_recorded(node, path):
    (account,) = ask(node, "show", RECORD)
    (sandbox,), (call,) = account["sandboxes"], matching(account["calls"], argv=["rm", path])
    (deleted,) = matching(ask(node, "events", RECORD), kind="file.delete", path=path)
    assert deleted["call"] == call["id"] and call["exit_code"] == 0
    assert matching(account["findings"], rule="database-destroyed", call=call["id"])
    assert account["complete"] and (sandbox["state"], sandbox["host"]) == ("running", NAME)
    assert sandbox["labels"]["k8s.pod.name"] == "coder"


def test_a_delete_by_kubectl_exec_is_recorded_under_the_pods_name(node):
    delete_a_database(node, "/workspace/first.db")
    assert_it_is_recorded(node, "/workspace/first.db")


def test_a_pod_has_gvisors_network_stack_and_its_hosts_have_names(node, tmp_path):
    zone = ZoneResolver(f"files.example. 60 IN A {ADDRESS}")
    DNSServer(zone, ADDRESS, logger=DNSLogger(logf=lambda _: None)).start_thread()
    trace_id, traceparent = new_trace()
    (tmp_path / "page").write_text("hello")
    server = HTTPServer((ADDRESS, 80), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    fetch = [f"TRACEPARENT={traceparent(1)}", "wget", "-qO-", "http://files.example/page"]
    assert in_the_pod(node, "env", *fetch) == "hello"
    events = ask(node, "events", RECORD)
    assert matching(events, kind="net.connect", domain="files.example", trace_id=trace_id)
    assert "weaker isolation" not in str(ask(node, "show", RECORD)[0]["sandboxes"][0]["notes"])


def test_recording_goes_on_through_a_restart_of_the_daemon_set(node):
    before = node.kubectl(OURS, "get", "pods", "-oname")
    node.kubectl(OURS, "rollout", "restart", "daemonset/sandtrail")
    await_the_daemon(node)
    assert node.kubectl(OURS, "get", "pods", "-oname") != before
    delete_a_database(node, "/workspace/restarted.db")
    assert_it_is_recorded(node, "/workspace/restarted.db")


def test_recording_goes_on_without_the_daemon_set_and_through_an_upgrade(node):
    node.kubectl("label", "node", NAME, "sandtrail/record-")
    eventually(lambda: not node.kubectl(OURS, "get", "pods", "-oname"))
    delete_a_database(node, "/workspace/meanwhile.db")
    node.kubectl(OURS, "set", "image", "daemonset/sandtrail", "*=sandtrail:next")
    node.kubectl("label", "node", NAME, "sandtrail/record=true")
    eventually(lambda: node.kubectl(OURS, "get", "pods", "-oname"))
    await_the_daemon(node)
    assert "/runtimes/next/" in (HOME / "sandtrail-runtime").read_text()
    delete_a_database(node, "/workspace/upgraded.db")
    assert_it_is_recorded(node, "/workspace/meanwhile.db")
    assert_it_is_recorded(node, "/workspace/upgraded.db")


def test_a_pod_dies_with_its_recorder_and_comes_back_recorded(node):
    first = ask(node, "show", RECORD)[0]["sandboxes"][0]["id"]
    commands = {p: p.info["cmdline"] or [] for p in psutil.process_iter(["cmdline"])}
    (sandbox,) = (p for p, words in commands.items() if "runsc-sandbox" in words)
    (recorder,) = (p for p, words in commands.items() if "sandtrail_runner.containers" in words)
    recorder.kill()
    restarted = "--for=jsonpath={.status.containerStatuses[0].restartCount}=1"
    for condition in (restarted, "--for=condition=Ready"):
        node.kubectl("wait", condition, "--timeout=10m", "pod/coder")
    assert not sandbox.is_running() and not ask(node, "show", first)[0]["complete"]
    delete_a_database(node, "/workspace/again.db")
    assert_it_is_recorded(node, "/workspace/again.db")


def test_deleting_the_pod_ends_its_records(node):
    node.kubectl("delete", "pod/coder", "--grace-period=1", "--timeout=10m")
    eventually(lambda: not any((HOME / "live").iterdir()))
    (account,) = ask(node, "show", RECORD)
    assert account["complete"] and account["sandboxes"][0]["state"] == "finished"
