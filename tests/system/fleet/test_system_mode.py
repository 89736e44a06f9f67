"""One daemon as root, and two plain users."""

import json
import os
import re
import tempfile
from pathlib import Path

import pytest

from sandtrail.sdk.client import Client
from tests.support import (
    PLAIN_USER,
    Sandtrail,
    W,
    assert_one_clear_line,
    matching,
    new_trace,
    otlp_json,
    require_root,
    tool_span,
    wait_for,
)
from tests.system.answers.test_reach import rule, tool_call, writing

CONFIG = """
[policy]
require_record = true
limits = {{ memory = "1G", pids = 200 }}
files = {{ mounts = ["{folder}", "/etc:ro"], hidden = [".env"] }}
network = {{ allow = ["127.0.0.1:9"] }}
rules = {{ kill = ["startup-file-written"], pause = ["ci-file-written"], files = ["rules.toml"] }}
children = {{ count = 1 }}
"""


class System:
    def __init__(self, folder, installed):
        self.folder, self.program = folder, (str(installed / "bin/sandtrail"),)
        self.env = {"SANDTRAIL_SYSTEM": f"{folder}/run", "PATH": os.defpath}
        (folder / "config.toml").write_text(CONFIG.format(folder=folder))
        (folder / "rules.toml").write_text(writing("systems"))
        (folder / "rules.toml").chmod(0o600)
        own = {
            "SANDTRAIL_CONFIG": f"{folder}/config.toml",
            "SANDTRAIL_RUNSC": f"{installed}/runsc",
        }
        self.service = Sandtrail(folder / "state", folder, self.env | own, program=self.program)
        self.ada, self.bob = (
            self._user(name, PLAIN_USER + n) for n, name in enumerate(("ada", "bob"))
        )
        self.root = Sandtrail(folder / "roots-own", folder, self.env, program=self.program)

    def _user(self, name, uid):
        for owned in (self.folder / name, self.folder / name / "project"):
            owned.mkdir(mode=0o700)
            os.chown(owned, uid, uid)
        return Sandtrail(owned.with_name("state"), owned, self.env, program=self.program, user=uid)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.daemon = self.service.start("serve", "--system", stderr=log)

    def stop(self):
        with self.daemon:
            self.daemon.terminate()


@pytest.fixture(scope="module")
def system(installed):
    require_root()
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        system = System(Path(name), installed)
        system.start()
        try:
            wait_for((system.folder / "run/launch.sock").exists)
            yield system
        finally:
            system.stop()
        assert "Traceback" not in (system.folder / "log").read_text()
        system.service.assert_nothing_left()


@pytest.mark.parametrize("backend", ["gvisor", "bubblewrap"])
def test_a_plain_user_is_recorded_and_has_only_their_own_rights(system, backend):
    ada = system.ada.but(backend=backend)
    for name, owner, mode in [
        ("mine", PLAIN_USER, 0o644),
        ("roots", 0, 0o644),
        ("private", 0, 0o600),
        (".env", PLAIN_USER, 0o600),
    ]:
        (ada.workspace / name).write_text(f"content of {name}\n")
        os.chown(ada.workspace / name, owner, owner)
        (ada.workspace / name).chmod(mode)
    script = "id -u; cat .env private /host/shadow; (: > roots); rm -f mine private; echo > new"
    run = ada.shell(script, "--mount=/etc:/host:ro")
    assert run.stdout == f"{PLAIN_USER}\n" and "deleted" in run.stderr
    assert (ada.workspace / "roots").read_text() and (
        ada.workspace / "new"
    ).stat().st_uid == PLAIN_USER
    account = run.account()
    (record,) = account["sandboxes"]
    assert account["complete"] and (record["user"], record["policy"]) == (
        str(PLAIN_USER),
        f"{system.folder}/config.toml",
    )
    assert (
        record["limits"] == {"memory": str(2**30), "pids": "200"}
        and len(record["policy_digest"]) == 64
    )
    patch = ada("diff", run.name).stdout
    assert "content of mine" in patch and "content of private" not in patch
    ada("restore", run.name, "--yes")
    assert (ada.workspace / "mine").stat().st_uid == PLAIN_USER and not (
        ada.workspace / "private"
    ).exists()
    assert ada("verify", run.name).returncode == 0 and not list(ada.home.glob("journals/*"))
    assert ada.shell("echo > ~/.bashrc; sleep 60", status=137).findings()[0]["response"] == "kill"


def test_neither_sees_the_others_runs_or_files(system):
    ada, bob, (trace_id, parent) = system.ada, system.bob, new_trace()
    other_trace = new_trace()[0]
    for user, words in ((bob, "first"), (ada, "second")):
        user("import", "-", stdin=otlp_json(tool_span(other_trace, 1, words)))
        assert [step["input"] for step in user.show(other_trace)["steps"]] == [words]
    ada("import", "-", stdin=otlp_json(tool_span(trace_id, 1, "ada's prompt")))
    hers = ada.shell("echo > adas-file; cat ~/.ssh/id_rsa; :", f"--traceparent={parent(1)}")
    hers_id = hers.account()["sandboxes"][0]["id"]
    assert hers.findings() and "ada's prompt" in ada("show", trace_id).stdout
    for ref in (hers.name, hers_id, trace_id):
        for command in (
            ["show"],
            ["events"],
            ["diff"],
            ["verify"],
            ["restore"],
            ["findings"],
            ["stop"],
            ["export", "-o-"],
        ):
            assert_one_clear_line(bob(*command, ref), 2, "no sandbox")
    bob("run", "--name", trace_id, "--", "true")
    assert system.root("touched", trace_id, "adas-file").stdout.startswith("yes")
    his = bob.shell("true", f"--traceparent={parent(1)}")
    seen = [
        bob.show(trace_id),
        *(bob.json_lines(*words) for words in (["ls"], ["findings"], ["search", "ada"])),
    ]
    assert not any(words in json.dumps(seen) for words in ("ada's", "adas-file", "id_rsa", hers_id))
    assert [s["name"] for s in seen[1]] == [his.name, trace_id]
    assert {hers.name, his.name} <= {s["name"] for s in system.root.json_lines("ls")}
    for words in (["sql", "SELECT 1"], ["token", "ls"], ["hosts"]):
        assert_one_clear_line(bob(*words), 2, "has the role user")
    with ada.created() as name:
        assert_one_clear_line(bob("exec", name, "--", "true"), 125, "no sandbox")
        assert bob("run", "--name", name, "--", "true").returncode == 0


# The command line would refuse these itself. Any program can speak to the socket, though.
RAW = """
import sys
from sandtrail.protocol import control
from sandtrail.home.layout import Home
from sandtrail.model.project import Loan, Project
from sandtrail.options.checks import Mount
from sandtrail.options.sandbox import Caller, checked_options
from sandtrail.model.errors import SandtrailError
from sandtrail.protocol.client import start_sandbox
for change in sys.argv[1:]:
    options = checked_options()
    exec(change)
    try: start_sandbox(Home.open(), control.Start(options)); print("started")
    except SandtrailError as error: print(error)
"""


def test_neither_can_widen_the_policy_or_their_rights(system):
    bob, folder = system.bob, system.folder
    (bob.workspace / "wide.toml").write_text("[rules]\ndisable = 'startup-file-written'")
    (bob.workspace / "link").symlink_to(system.ada.workspace)
    for option, words in [
        ("--record=none", "forbids"), ("--allow-git-hooks", "does not have"), ("--memory=2G", "--memory is"), ("--allow=127.0.0.1", "does not have"),
        ("--network=open", "narrower"), ("--mount=/etc:/host", "for writing"), ("--mount=/var:/host:ro", "do not have"),
        ("--policy=wide.toml", "stays as it is"), ("--workspace=/usr/share", "not yours"), ("--image=/usr", "mountable"),
    ]:  # fmt: skip
        assert_one_clear_line(bob("run", option, "--", "true"), 125, words)
    refusals = {
        f"options.workspace = '{folder}/ada/project'": "Permission denied",
        f"options.mounts = [Mount('{folder}/ada', '/m', True)]": "cannot read",
        f"options.mounts = [Mount('{folder}/bob/project/link', '/m', True)]": "Permission denied",
        f"options.mounts = [Mount('{folder}/state/workspaces/x', '/m', True)]": "Permission denied",
        f"options.mounts = [Mount('{folder}/run/daemon.sock', '/m', True)]": "socket",
        "from sandtrail.options.protected import *; options.patterns = [Pattern('/etc', '*', True)]": "not the workspace's",
        "options.mounts = [Mount('/etc', '/m/../..', True)]": "is taken",
        "options.mounts = [Mount('/etc', '/workspace/m', True)]": "another mount",
        "from sandtrail.model.agent import *; options.agent = agent = Agent(name='a', program='a', links={}, runtime=None, installation=[], subcommands=[], files={}, providers=[], habits=Housekeeping(files=['.*']), shares=[])": "with habits",
        "options.agent = agent; agent.habits = Housekeeping(); agent.files = {'/etc/sandtrail/bin/l/f': ''}": "another mount",
        f"options.project = Project(loans=[Loan('a', {{'{folder}/ada/project': 'layered'}})])": "Permission denied",
        f"options.project = Project(loans=[Loan('a', {{'{folder}/bob/project/link': 'read-only'}})])": "Permission denied",
        "options.project = Project(loans=[Loan('a', links={'/x': '/etc'}, files={'/x/f': ''})])": "cannot be lent",
        "options.project = Project(host_path='/opt/x')": "cannot be at that path",
        "options.name = '../x'": "cannot be a name",
        "options.probes = ['/etc/passwd']": "no --probe",
        "options.workspace = '/etc'; options.caller = Caller(0, 0, [], 'root', '/'); options.parent = 'x'": "not yours",
    }
    python = bob.but(program=(bob.program[0].replace("/bin/sandtrail", "/bin/python"),))
    for answer, words in zip(
        python("-c", RAW, *refusals).stdout.splitlines(), refusals.values(), strict=True
    ):
        assert words in answer
    (bob.workspace / "narrow.toml").write_text("[limits]\npids = 50\n[children]\ncount = 1")
    run = bob.shell(
        "sandtrail run --workspace empty -- sh -c 'id -u; : > x'",
        "--policy=narrow.toml",
        "--allow=127.0.0.1:9",
    )
    assert run.stdout == f"{PLAIN_USER + 1}\n"
    assert [s["limits"]["pids"] for s in run.account()["sandboxes"]] == ["50", "50"]


@pytest.mark.parametrize("backend", ["gvisor", "bubblewrap"])
def test_a_user_borrows_their_own_toolchain_if_the_policy_has_it(system, backend):
    bob = system.bob.but(backend=backend)
    with tempfile.TemporaryDirectory() as unlisted:
        for home, is_lent in ((bob.workspace.parent, True), (Path(unlisted), False)):
            for name in ("bin/cargo", "registry/crate", "credentials.toml"):
                (file := home / ".cargo" / name).parent.mkdir(parents=True, exist_ok=True)
                file.write_text(f"{name}\n")
            for path in (home, *home.glob(".cargo/**/*"), home / ".cargo"):
                os.chown(path, bob.user, bob.user)
            script = f"cd {home}/.cargo && echo more >> registry/crate && cat */* *.toml; true"
            run = bob.with_env(HOME=str(home), PATH=f"{home}/.cargo/bin:/usr/bin").shell(script)
            assert run.stdout == "bin/cargo\nregistry/crate\nmore\n" * is_lent
            assert bool(run.account()["sandboxes"][0]["lent"]) == is_lent
            assert (home / ".cargo/registry/crate").read_text() == "registry/crate\n"


def test_changed_rules_are_read_with_their_owners_rights(system):
    ada, own = system.ada, system.ada.workspace.with_name("own.toml")
    own.write_text(rule("deploys", '{ kind = "tool", tool = "deploy" }'))
    (roots := system.folder / "roots.toml").write_text(writing("private"))
    roots.chmod(0o600)
    with ada.created(f"--rules={own}") as name:

        def noted(words):
            wait_for(lambda: any(words in n for n in ada.show(name)["sandboxes"][0]["notes"]))

        own.unlink()
        own.symlink_to(roots)
        (system.folder / "rules.toml").write_text(writing("systems") + writing("newer"))
        noted("Permission denied")
        noted("(added newer)")
        script = f"touch newer private; {tool_call('deploy', {})}"
        done = ada("exec", "-q", "--fail-on=high", name, "--", "sh", "-c", script)
        assert (done.returncode, re.findall(r"(\w+) met", done.stderr)) == (
            122,
            ["newer", "deploys"],
        )
        own.unlink()
        own.write_text(writing("newer", severity="info"))
        noted("newer is the system's")


def test_sandboxes_go_on_through_a_restart(system):
    ada = system.ada
    with ada.created() as name:
        ada("exec", "-q", name, "--", "sh", "-c", "echo kept > /tmp/state")
        system.stop()
        assert ada("exec", "-q", name, "--", "cat", "/tmp/state").stdout == "kept\n"
        system.start()
        assert ada("exec", name, "--", "touch", "later").returncode == 0
    events = ada.json_lines("events", name)
    assert matching(events, path="/tmp/state", access="read") and matching(
        events, path=f"{W}/later"
    )
    assert ada.show(name)["complete"]


def test_a_user_cannot_approve_what_the_systems_policy_holds(system):
    ada, config = system.ada, system.folder / "config.toml"
    (ada.workspace / "prod.db").write_text("rows")
    os.chown(ada.workspace / "prod.db", ada.user, ada.user)
    usual = config.read_text()
    config.write_text('[policy.rules]\nask = ["database-destroyed"]')
    try:
        with ada.start("run", "--", "rm", "prod.db") as run:
            (held,) = wait_for(lambda: ada.json_lines("approvals"))
            assert system.bob.json_lines("approvals") == []
            assert_one_clear_line(system.bob("deny", held["id"]), 2, "no approval has the id")
            assert_one_clear_line(ada("approve", held["id"]), 2, "the system's policy holds")
            assert system.root("approve", held["id"]).returncode == 0
            assert run.wait() == 0 and not (ada.workspace / "prod.db").exists()
    finally:
        config.write_text(usual)
    assert_one_clear_line(ada("deny", held["id"]), 2, "already approved by root")


def test_a_user_resumes_what_they_paused_but_not_what_the_policy_did(system):
    ada = system.ada.but(backend="bubblewrap")

    def state():
        return matching(ada.json_lines("ls"), name=name)[0]["state"]

    with ada.created() as name:
        assert [ada(verb, name).returncode for verb in ("pause", "resume")] == [0, 0]
        with ada.start("exec", name, "--", "sh", "-c", "echo > .gitlab-ci.yml") as command:
            wait_for(lambda: state() == "paused")
            assert_one_clear_line(ada("resume", name), 2, "an operator or root")
            assert state() == "paused" and system.root("resume", name).returncode == 0
            assert command.wait() == 0
        assert [ada(verb, name).returncode for verb in ("pause", "resume")] == [0, 0]
    sql = f"""SELECT DISTINCT user, role FROM actions WHERE action = 'resume'
              AND subject IN (SELECT id FROM sandboxes WHERE name = '{name}') ORDER BY user"""
    assert system.root.json_lines("sql", sql) == [
        {"user": str(PLAIN_USER), "role": "user"}, {"user": "root", "role": "administrator"},
    ]  # fmt: skip
    (finding,) = ada.json_lines("findings", name)
    preview = Client(home=system.service.home).undo_preview(finding["id"])
    assert preview.steps == [("remove", ".gitlab-ci.yml", "created")]
    assert "by the record alone" in preview.caveats[0]  # root does not open a user's files
