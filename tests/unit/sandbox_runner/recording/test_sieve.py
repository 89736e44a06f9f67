"""The sieve's plans and the rules' narrowing save work, and change nothing that is stored."""

import copy
import gc
import random
import sys
from types import SimpleNamespace

import msgspec
import pytest

from sandtrail.record.redaction import Redactor
from sandtrail.rules.candidates import Candidates, Narrowing
from sandtrail.rules.engine import Engine
from sandtrail.rules.files import default_rules
from sandtrail_runner.recording.sieve import Sieve
from sandtrail_runner.workspace.stakes import Stakes
from tests.unit.sandtrail.rules.builders import SANDBOX, connect, event, loaded, rule_from, run

SECRET = "made-up-9f8e7d6c5b4a3210"
FILES = {
    ".env": f"API_KEY={SECRET}\n",
    "x.db": "rows",
    "settings.json": "{}",
    "a.py": "",
    "d.csv": "",
}
FOLDERS = ["/workspace"] * 5 + ["/workspace/new", "/workspace/.git/hooks", "/home/agent", "/lent"]
NAMES = [*FILES, *["a.py", "b.py", "c.py", "new"] * 3, ".bashrc", ".ssh/id_rsa", "\udcff", SECRET]
USERS_RULES = "".join(
    f'[[rule]]\nid = "r{number}"\nseverity = "low"\nsays = "{{path}}"\n{body}\n'
    for number, body in enumerate([
        'when = { kind = "file", written = "/b.py$", was_there = true }',
        'when = { kind = "file", path = "/c.py$", was_there = false, program = "^git$" }',
        'when = { kind = "file.rename", target = "(?<!/new)/a.py$", failed = "any" }',
        'when = { kind = "file", path = "/new$", via = true }',
        'when = { kind = "file.chmod", setuid = true }',
        'when = { kind = "file.delete", lent = true }',
        'when = { kind = "file", destroyed = true }\nunless = { path = "csv" }',
        'when = { kind = "file", path = "REDACTED" }',
        'after = { kind = "file.mkdir", path = "/b.py$" }\nwhen = { kind = "net" }',
    ])
)  # fmt: skip


def any_event(chance):
    choice = chance.choice
    path, other = (f"{choice(FOLDERS)}/{choice(NAMES)}" for _ in range(2))
    kind, fields = choice([
        *[("open", {"access": "read", "created": False})] * 4,
        *[("open", {"access": "write", "created": choice([True, True, False, None])})] * 3,
        ("open", {"access": "write", "created": False, "operation": "read-write"}),
        *[("delete", {})] * 2,
        *[("rename", {"target": other, "created": choice([True, False, None])})] * 2,
        ("rename", {"target": other, "created": False, "operation": "exchange"}),
        ("link", {"target": other}), ("symlink", {"target": other}), ("mkdir", {}),
        ("chmod", {"mode": choice([0o644, 0o4755])}), ("truncate", {}),
    ])  # fmt: skip
    rare = {
        "error": "EACCES", "routine": True, "directory": True, "via": other, "exe": "/bin/git",
        "flags": ("unresolved",), "call": "c2",
    }  # fmt: skip
    fields |= {name: value for name, value in rare.items() if chance.random() < 0.06}
    return choice([event(f"file.{kind}", path, **fields)] * 30 + [run("ls"), connect("a.example")])


class Recorder:
    """A sieve with a real engine, redactor and `Stakes`. It notes each callback."""

    def __init__(self, workspace, rules):
        sandbox, self.redactor, self.told = copy.copy(SANDBOX), Redactor(b"key"), []
        self.engine = Engine(rules, sandbox)
        self.sieve = sieve = Sieve(sandbox, self.redactor, self.engine)
        sieve.on_finding = lambda finding: self.told.append((finding.id, sandbox.events))
        bind = SimpleNamespace(source=workspace, destination="/workspace", read_only=False)
        layout = SimpleNamespace(binds=[bind], root_links=dict, on_the_host=lambda _: workspace)
        options = SimpleNamespace(
            workspace=workspace, mounts=[], project=None, parent=None, caller=None
        )
        launch = SimpleNamespace(options=options, layout=layout)
        Stakes(launch, self, self.redactor, lambda _: False).before_a_change("/workspace/x.db")

    def amend(self, event):
        event.reason = "amended"

    def on_write(self, event):
        self.told.append(("write", event.seq))

    def take_slowly(self, events):
        self.sieve.take([])
        for each in events:
            each.seq = self.sieve.sandbox.events = self.sieve.sandbox.events + 1
            self.sieve.take_slowly(each)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    for name, content in FILES.items():
        (folder / name).write_text(content)
    return str(folder)


@pytest.fixture(scope="module")
def users_rules(tmp_path_factory):
    return loaded(tmp_path_factory.mktemp("rules"), USERS_RULES).rules


def recorded(seed, recorder, take, users_rules):
    chance, sieve = random.Random(seed), recorder.sieve
    changes = [
        lambda: recorder.engine.set_rules([*default_rules(), *users_rules]),
        lambda: recorder.engine.set_rules([*default_rules(), *users_rules[::2]]),
        lambda: recorder.redactor.learn_secret("PASSWORD", "d.csv"),
        lambda: setattr(sieve, "on_write", recorder.on_write),
        lambda: setattr(sieve, "lent", ("/lent/",)),
    ]
    chance.shuffle(changes)
    changes += [lambda: setattr(sieve, "amend", recorder.amend), lambda: None]
    for change in changes:
        for _ in range(2):
            take([any_event(chance) for _ in range(60)])
        change()
    findings = [msgspec.to_builtins(finding) for finding in recorder.engine.take_changed()]
    return sieve.batch, findings, recorder.told


@pytest.mark.parametrize("seed", range(6))
def test_plans_give_what_every_step_and_every_rule_give(seed, workspace, users_rules, monkeypatch):
    quick, slow = (Recorder(workspace, default_rules()) for _ in range(2))
    taken_slowly, take_slowly = [], quick.sieve.take_slowly
    quick.sieve.take_slowly = lambda event: taken_slowly.append(take_slowly(event))
    events, findings, told = recorded(seed, quick, quick.sieve.take, users_rules)

    monkeypatch.setattr(Narrowing, "candidates_for", lambda n, *_: Candidates(n._rules, n._rules))
    assert (events, findings, told) == recorded(seed, slow, slow.take_slowly, users_rules)
    assert len(taken_slowly) < 0.8 * len(events)
    assert len({finding["rule"] for finding in findings}) > 5
    assert {"secret", "data"} & {event.stake for event in events}


@pytest.mark.parametrize(
    ("wanted", "difference"),
    [
        ('path = "hit"', {"path": "/hit"}),
        ('target = "hit"', {"target": "/hit"}),
        ('program = "hit"', {"exe": "/bin/hit"}),
        ('operation = "hit"', {"operation": "hit"}),
        ('access = "write"', {"access": "write"}),
        ('error = "EROFS"', {"error": "EROFS"}),
        ("created = true", {"created": True}),
        ("directory = true", {"directory": True}),
        ("setuid = true", {"mode": 0o4000}),
        ('via = "hit"', {"via": "/hit"}),
        ('reason = "hit"', {"reason": "hit"}),
        ("uid = 7", {"uid": 7}),
    ],
)
def test_an_event_takes_no_plan_of_one_that_a_rule_tells_apart(wanted, difference, tmp_path):
    rules = rule_from(tmp_path, f'when = {{ kind = "file", {wanted} }}')
    sieve, plain = Recorder(str(tmp_path), rules).sieve, {"path": "/a", "target": "/b"}
    sieve.on_finding = (found := []).append
    sieve.take([event("file.link", **fields) for fields in (plain, plain | difference, plain)])
    assert [finding.events for finding in found] == [[2]]


def test_a_secret_is_redacted_from_the_event_after_its_file_was_read(workspace):
    sieve = Recorder(workspace, default_rules()).sieve
    paths = [f"/tmp/{SECRET}", f"/tmp/{SECRET}", "/workspace/.env", f"/tmp/{SECRET}"]
    sieve.take([event("file.open", path, access="read") for path in paths])
    assert [SECRET in each.path for each in sieve.batch] == [True, True, False, False]


def test_many_batches_leak_no_object_and_no_reference(workspace):
    recorder, chance = Recorder(workspace, []), random.Random(1)
    events = [any_event(chance) for _ in range(200)]
    events = [each for each in events if each.kind != "file.rename"]

    def counts_after(batches):
        for _ in range(batches):
            recorder.sieve.take([*map(copy.copy, events)])
            recorder.sieve.batch.clear()
        gc.collect()
        held = (None, True, False, recorder.sieve, recorder.sieve.plans, events[0].path)
        return sys.getallocatedblocks(), *map(sys.getrefcount, held)

    batches, before = 50, counts_after(10)
    for earlier, later in zip(before, counts_after(batches), strict=True):
        assert abs(later - earlier) < batches
