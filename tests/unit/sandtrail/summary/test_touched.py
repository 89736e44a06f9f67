import pytest

from sandtrail.model.events import FILE_KINDS, NET_KINDS, VIA_GATEWAY, gap
from sandtrail.summary.touched import MAX_EVIDENCE, Subject, judge
from tests.unit.sandtrail.summary.builders import event, net, read, sandbox

BOX = sandbox(
    workspace="/home/me/project",
    mounts={"/data": "/srv/data", "/m": "/home/me/project/sub"},
    network=["--network open"],
)
FILE = read("/workspace/d/a")
HOST = net("close", domain="api.example.test")
CONNECT = net("connect", operation=VIA_GATEWAY, connection=1)
FILE_GAP, NET_GAP = (gap("journal", "torn", kinds) for kinds in (FILE_KINDS, NET_KINDS))


def verdict(text, events, sandboxes=(BOX,)):
    return judge(Subject.parse(text, sandboxes), list(sandboxes), events)


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("d/a", [FILE]), ("d", [FILE]), ("./x/../d/a", [FILE]), ("/home/me/project/d", [FILE]),
        ("/home/me", [FILE]), ("d/a", [FILE_GAP, FILE]), ("/srv/data/x", [read("/data/x")]),
        ("~/x", [read("/home/agent/x")]), ("link", [read("/x", via="/workspace/link")]),
        ("d/a", [event("file.rename", "/workspace/d", target="/e", directory=True)]),
        ("curl", [event("process.exec", "/usr/bin/curl")]),
        ("example.test", [HOST]), ("https://me@API.example.test:443/x", [HOST]),
        ("::ffff:192.0.2.1", [HOST]), ("localhost", [net("connect", "::1")]),
        ("@abstract", [net("connect", "@abstract", None, protocol="unix")]),
        ("sub/x", [read("/m/x")]), ("/m/x", [read("/workspace/sub/x")]),
        ("d/a", [event("file.rename", "/workspace/d", target="/e", operation="exchange")]),
        ("bin/sh", [event("process.exec", "/s", interpreter="/workspace/bin/sh")]),
        ("bin/sh", [event("process.exec", "/s", exe="/workspace/bin/sh")]),
    ],
)  # fmt: skip
def test_yes(text, events):
    found = verdict(text, events)
    assert (found.answer, found.evidence) == ("yes", events[-1:])


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("d/ab", [FILE]), ("ample.test", [HOST]), ("example.test:80", [HOST]),
        ("d/b", [NET_GAP]), ("192.0.2.9", [FILE_GAP]), ("example.com", [FILE_GAP]),
        ("example.com", [gap("gateway", "not inspected", ("net.http",))]),
        ("d/a", [event("file.symlink", "/workspace/l", target="/workspace/d/a")]),
        ("example.test", [net("connect", "127.0.0.1")]),
    ],
)  # fmt: skip
def test_no(text, events):
    assert verdict(text, events).answer == "no"


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("d/a", [read("/workspace/d/a", error="ENOENT")]),
        ("example.test", [net("dns", domain="example.test")]),
        ("192.0.2.1", [CONNECT, net("close", connection=1, verdict="refused", error="EACCES")]),
    ],
)
def test_an_attempt_is_listed_but_is_no_touch(text, events):
    found = verdict(text, events)
    assert (found.answer, found.attempts) == ("no", events[-1:])


@pytest.mark.parametrize(
    ("text", "events"),
    [
        ("d/a", [FILE_GAP]), ("192.0.2.9", [NET_GAP]), ("d/*", []), ("192.0.2.1", [CONNECT]),
        ("192.0.2.1", [net("connect", operation="in progress")]),
        ("d/a", [read("/workspace/d/a", flags=("unconfirmed",))]),
        ("bin/sh", [event("process.exec", "/tmp/s", interpreter="unknown")]),
        ("/lib64/ld-linux-x86-64.so.2", [event("process.exec", "/usr/bin/ls")]),
        ("d/a", [read("/workspace/d/a", flags=("unresolved",))]),
        ("d/a", [read("/workspace/[REDACTED:token]")]),
        ("example.test", [net("close")]),
        ("example.test", [net("close", domain="other.test", via="other.test")]),
        ("192.0.2.9", [net("close", None, domain="behind-a-proxy.test")]),
    ],
)  # fmt: skip
def test_unknown(text, events):
    found = verdict(text, events)
    assert (found.answer, len(found.doubts)) == ("unknown", 1)


@pytest.mark.parametrize("sandboxes", [(), (BOX, sandbox("blind", recorded=False))])
def test_without_a_record_it_is_unknown(sandboxes):
    assert verdict("d/a", [], sandboxes).answer == "unknown"


def test_a_sandbox_without_a_network_reached_no_host():
    answers = [
        verdict(text, [NET_GAP], [sandbox()]).answer for text in ("a.com", "192.0.2.9", "localhost")
    ]
    assert answers == ["no", "no", "unknown"]


def test_evidence_is_bounded_but_all_is_counted():
    found = verdict("d", [FILE] * (MAX_EVIDENCE + 1))
    assert (found.matches, len(found.evidence)) == (MAX_EVIDENCE + 1, MAX_EVIDENCE)
