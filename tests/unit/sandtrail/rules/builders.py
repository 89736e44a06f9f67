"""Events and rule files for the rule engine's tests."""

from sandtrail.model.events import Event
from sandtrail.model.records import SandboxRecord
from sandtrail.rules.engine import Engine
from sandtrail.rules.files import load_rules

SANDBOX = SandboxRecord(
    id="s", name="box", host="h", user="u", started_ns=0, backend="gvisor", host_path="/home/ada/p"
)


def event(kind, path=None, **fields):
    return Event(kind, 1, path=path, **{"process": "p1", "exe": "/bin/tool", "call": "c1"} | fields)


def read(path, **fields):
    return event("file.open", path, access="read", created=False, **fields)


def write(path, created=False, **fields):
    return event("file.open", path, access="write", created=created, **fields)


def run(*argv, **fields):
    exe = argv[0] if "/" in argv[0] else f"/bin/{argv[0]}"
    return event("process.exec", exe, argv=list(argv), **{"exe": exe, "cwd": "/workspace"} | fields)


def connect(address, port=443, **fields):
    return event("net.connect", address=address, port=port, **{"protocol": "tcp"} | fields)


def engine_after(rules, events):
    engine = Engine(rules, SANDBOX)
    for seq, each in enumerate(events, 1):
        each.seq = seq
        engine.see(each)
    return engine


def findings(rules, *events):
    return engine_after(rules, events).new


def loaded(folder, text, name="rules.toml"):
    (folder / name).write_text(text)
    return load_rules([folder / name])


def rule_from(folder, body, says="found"):
    return loaded(folder, f'[[rule]]\nid = "r"\nseverity = "low"\nsays = "{says}"\n{body}').rules
