"""Hosts and a hub, each with a home of its own, in network namespaces with no route out."""

import contextlib
import json
import shutil
import subprocess
from dataclasses import dataclass

import msgspec
import pytest

from sandtrail.record import journal
from sandtrail.record.journal import JournalWriter, Kind
from tests.support import (
    Sandtrail,
    assert_one_clear_line,
    matching,
    new_trace,
    otlp_json,
    require_root,
    runsc_under_test,
    tool_span,
    wait_for,
)
from tests.system.network.world import started

HOSTS, ADDRESS = ("one", "two", "three"), "203.0.113.1"
COUNTS = (
    "SELECT sandbox_id, count() AS rows, uniqExact(seq) AS unique FROM events GROUP BY 1 ORDER BY 1"
)


@dataclass
class Fleet:
    hub: Sandtrail
    hosts: dict
    hub_namespace: int
    serving: subprocess.Popen = None

    def start_the_hub(self):
        tls = ("--tls-cert=hub.pem", "--tls-key=hub.key")
        with (self.hub.workspace / "hub.log").open("a") as log:
            self.serving = self.hub.start(
                "serve", f"--host={ADDRESS}", "--port=8443", *tls, stderr=log
            )
        wait_for(lambda: self.hub.processes("sandtrail_collector") == [self.serving.pid])

    def kill_the_hub(self):
        with self.serving:
            self.serving.kill()

    def set_link(self, name, state):
        inside(self.hub_namespace, f"ip link set to-{name} {state}")

    def state_of(self, name):
        return next(iter(matching(self.hub.json_lines("hosts"), name=name)), {})


def inside(namespace, script):
    subprocess.run(["nsenter", f"--net=/proc/{namespace}/ns/net", "sh", "-ec", script], check=True)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    require_root()
    folder = tmp_path_factory.mktemp("fleet")
    new = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=hub -addext subjectAltName=IP:{ADDRESS}"
    subprocess.run(
        f"openssl req -x509 {new} -keyout hub.key -out hub.pem".split(),
        cwd=folder,
        check=True,
        capture_output=True,
    )
    with contextlib.ExitStack() as stack:

        def machine(name, config):
            namespace = stack.enter_context(
                started("unshare", "--net", "sh", "-c", "echo; exec cat")
            )
            (folder / name / "work").mkdir(parents=True)
            (folder / name / "home").mkdir()
            (folder / name / "home/config.toml").write_text(config)
            program = ("nsenter", f"--net=/proc/{namespace}/ns/net", *Sandtrail.program)
            variables = {"SANDTRAIL_RUNSC": runsc_under_test()}
            sandtrail = Sandtrail(
                folder / name / "home", folder / name / "work", variables, program=program
            )
            stack.callback(sandtrail, "down")
            return namespace, sandtrail

        namespace, hub = machine("hub", "silence_seconds = 8")
        fleet = Fleet(hub.but(workspace=folder), {}, namespace)
        inside(
            namespace,
            f"ip link add hosts type bridge; ip addr add {ADDRESS}/24 dev hosts; ip link set hosts up",
        )
        for number, name in enumerate(HOSTS, 2):
            token = hub("token", "create", name, "--role=ingest").stdout.strip()
            settings = {
                "host_name": name,
                "hub": f"https://{ADDRESS}:8443",
                "hub_token": token,
                "hub_certificate": f"{folder}/hub.pem",
            }
            own, fleet.hosts[name] = machine(
                name, "".join(f"{k} = {json.dumps(v)}\n" for k, v in settings.items())
            )
            inside(
                namespace,
                f"ip link add to-{name} type veth peer name out netns {own}; ip link set to-{name} master hosts up",
            )
            inside(own, f"ip addr add 203.0.113.{number}/24 dev out; ip link set out up")
        fleet.start_the_hub()
        stack.callback(fleet.kill_the_hub)
        yield fleet
    assert "Traceback" not in (folder / "hub.log").read_text()


def test_the_hub_has_every_event_once_through_a_cut_link_and_its_own_death(fleet):
    hub, (trace_id, parent) = fleet.hub, new_trace()
    burst = "for n in $(seq 1500); do : > /tmp/$0-$n; done"
    with contextlib.ExitStack() as stack:
        boxes = {name: stack.enter_context(host.created()) for name, host in fleet.hosts.items()}

        def work(stage):
            for number, (name, host) in enumerate(fleet.hosts.items(), 1):
                host(
                    "exec",
                    boxes[name],
                    f"--traceparent={parent(number)}",
                    "--",
                    "sh",
                    "-c",
                    burst,
                    f"{name}-{stage}",
                )

        work("first")
        wait_for(lambda: len(hub.json_lines("ls")) == 3)
        assert "is paused" in hub("pause", boxes["one"]).stderr
        assert "is paused" in fleet.hosts["one"]("exec", boxes["one"], "--", "true").stderr
        hub("resume", boxes["one"])
        fleet.set_link("two", "down")
        work("cut")
        fleet.kill_the_hub()
        fleet.set_link("two", "up")
        work("killed")
        fleet.hosts["three"](
            "import", "-", stdin=otlp_json(tool_span(trace_id, 3, "the third's call"))
        )
        fleet.start_the_hub()
        wait_for(lambda: "is finished" in hub("stop", boxes["three"]).stderr)
    theirs = sorted(
        (r for host in fleet.hosts.values() for r in host.json_lines("sql", COUNTS)),
        key=lambda r: r["sandbox_id"],
    )
    assert len(theirs) == 3 and all(row["rows"] == row["unique"] > 4500 for row in theirs)
    wait_for(
        lambda: (
            hub.json_lines("sql", COUNTS) == theirs
            and all(s["ended_ns"] for s in hub.json_lines("ls"))
        )
    )
    account = hub.show(trace_id)
    assert account["complete"] and {s["host"] for s in account["sandboxes"]} == set(HOSTS)
    assert matching(
        account["steps"], input="the third's call", effects=lambda e: e["events"] > 4500
    )
    assert [hit["sandbox"] for hit in hub.json_lines("search", "/tmp/two-cut-1500")] == [
        boxes["two"]
    ]
    assert {(h["name"], h["state"], h["sandboxes"]) for h in hub.json_lines("hosts")} == {
        (n, "reporting", 1) for n in HOSTS
    }


def test_a_hub_from_a_backup_gets_what_it_lacks(fleet):
    fleet.kill_the_hub()
    backup = fleet.hub.home.with_name("backup")
    subprocess.run(["cp", "-a", fleet.hub.home, backup], check=True)
    fleet.start_the_hub()
    run = fleet.hosts["one"].shell("true")
    wait_for(lambda: "still running" not in (said := fleet.hub("verify", run.name).stdout) and said)
    fleet.kill_the_hub()
    shutil.rmtree(fleet.hub.home)
    backup.rename(fleet.hub.home)
    fleet.start_the_hub()
    wait_for(lambda: fleet.hub("verify", run.name).returncode == 0)


def test_a_lost_hosts_record_verifies_and_its_silence_is_a_finding(fleet):
    hub, host = fleet.hub, fleet.hosts["three"]
    done = host.shell("echo > made")
    with host.created() as unfinished:
        wait_for(lambda: hub("touched", unfinished, "/etc/shadow").returncode == 1)
        wait_for(lambda: hub.show(done.name)["sandboxes"][0]["ended_ns"])
        fleet.set_link("three", "down")
    host("down")
    shutil.rmtree(host.home)
    assert (
        hub("verify", done.name).stdout.startswith("intact")
        and hub("touched", done.name, "made").returncode == 0
    )
    wait_for(lambda: matching(hub.json_lines("findings"), rule="host-silent", sandbox="three"))
    assert fleet.state_of("three")["state"] == "silent"
    wait_for(lambda: hub("touched", unfinished, "/etc/shadow").stdout.startswith("unknown"))
    assert not hub.show(unfinished)["complete"]


def rewritten(path, change):
    """With a sound chain, as anyone without the key could make it."""
    entries, writer = list(journal.read_entries(path)), None
    path.unlink()
    for entry in entries:
        lines = [msgspec.Raw(line) for line in change(entry.lines).splitlines()]
        if writer:
            writer.append(entry.kind, lines)
        else:
            writer = JournalWriter(path, Kind.SANDBOX, lines)
    writer.close()


def test_an_altered_journal_a_posing_host_and_a_revoked_token_are_refused(fleet):
    hub, host, other = fleet.hub, fleet.hosts["one"], fleet.hosts["two"]

    def refused(words):
        return wait_for(
            lambda: matching(
                hub.json_lines("findings"), rule="delivery-refused", message=lambda m: words in m
            )
        )

    def logged(sandtrail, words):
        wait_for(lambda: words in (sandtrail.home / "daemon.log").read_text())

    fleet.set_link("one", "down")
    altered, posing = (
        host.shell("echo > guilty"),
        host.with_env(SANDTRAIL_HOST_NAME="two").shell("true"),
    )
    path = host.home / "journals" / f"{altered.account()['sandboxes'][0]['id']}.journal"
    host("down")
    rewritten(path, lambda lines: lines.replace(b"guilty", b"benign"))
    fleet.set_link("one", "up")
    honest = host.shell("true")
    refused("it was rewritten")
    refused("it is a record of the host 'two'")
    logged(host, "the hub refused")
    wait_for(lambda: hub("verify", honest.name).returncode == 0)
    assert hub("show", posing.name).returncode == 2 and hub.json_lines("search", "benign") == []

    token = (other.home / "config.toml").read_text().split('hub_token = "')[1].split('"')[0]
    for variables, words in [
        ({}, "used by the host 'one'"),
        ({"SANDTRAIL_HOST_NAME": "two"}, "with another key"),
    ]:
        host("down")
        host.with_env(SANDTRAIL_HUB_TOKEN=token, **variables)("ls")
        refused(words)
    host("down")
    reader = other.with_env(
        SANDTRAIL_URL=f"https://{ADDRESS}:8443",
        SANDTRAIL_TOKEN=token,
        SSL_CERT_FILE=f"{hub.workspace}/hub.pem",
    )
    assert_one_clear_line(reader("ls"), 2, "has the role ingest")
    hub("token", "revoke", "two")
    logged(other, "unknown or revoked")
    assert fleet.state_of("two")["state"] == "revoked"
