import pytest

from sandtrail.rules.facts import FACTS, History
from tests.unit.sandtrail.rules.builders import SANDBOX, connect, event, read, run, write


def fact(name, *events):
    """Of the last event, as a rule would see it."""
    history = History(SANDBOX)
    for each in events:
        history.before(each)
        value = FACTS[name](each, history)
        history.after(each)
    return value


MOVE = event("file.rename", "/w/a", target="/w/b", created=True)
FORK = event("process.fork", process="p2", parent="p1")
IN_CHILD = read("/w/a", process="p2")


@pytest.mark.parametrize(
    ("name", "events", "value"),
    [
        ("written", [read("/w/a")], None),
        ("written", [MOVE], "/w/b"),
        ("reads", [write("/w/a", operation="read-write")], True),
        ("credential", [read("/w/.aws/config")], True),
        ("credential", [read("/w/.aws/sso", directory=True)], False),
        ("was_there", [read("/w/a")], True),
        ("was_there", [write("/w/a", True), read("/w/a")], False),
        ("was_there", [write("/w/a", True, error="EROFS"), read("/w/a")], True),
        ("was_there", [MOVE, read("/w/b")], True),
        ("was_there", [write("/w/a", True), MOVE, read("/w/b")], False),
        ("destroyed", [write("/w/a")], "/w/a"),
        ("destroyed", [write("/w/a", operation="read-write")], None),
        ("destroyed", [MOVE], None),
        ("destroyed", [event("file.rename", "/w/a", target="/w/b", created=False)], "/w/b"),
        ("in_new_folder", [event("file.mkdir", "/workspace/n"), write("/workspace/n/a")], True),
        ("in_new_folder", [write("/workspace/old/a", True)], False),
        ("command", [run("make", "all"), FORK, IN_CHILD], "make all"),
        ("command", [run("make"), run("gone", error="ENOENT"), read("/w/a")], "make"),
        ("parent_command", [run("make"), FORK, run("later"), IN_CHILD], "make"),
        ("lineage", [FORK, IN_CHILD], ["p2", "p1"]),
        ("runs", [run("python3", "-u", "/home/ada/p/a.py")], ["/bin/python3", "/workspace/a.py"]),
        ("runs", [run("cat", "a.py")], ["/bin/cat"]),
        ("host", [connect("203.0.113.1", domain="a.example")], "a.example"),
        ("outbound", [connect("203.0.113.1")], True),
        ("outbound", [connect("127.0.0.1")], False),
        ("outbound", [connect("203.0.113.1", operation="via gateway")], False),  # its close counts
        ("outbound", [connect("/run/a.sock", None, protocol="unix")], False),
    ],
)
def test_a_fact(name, events, value):
    assert fact(name, *events) == value
