"""What the feed's lines hold, and which events are noise."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandtrail.evidence import ocsf
from sandtrail.model.events import ALL_KINDS, KERNEL_SOCKET, VIA_GATEWAY, Event
from sandtrail.model.findings import SEVERITIES, Finding, origin_of
from sandtrail.model.records import ActionRecord, SandboxRecord
from sandtrail.summary.effects import effects_of
from sandtrail.summary.noise import is_noise
from tests.system.collector.ocsf_schema import violations

FIELDS = {
    "process": ["p1"], "pid": [0, 7], "exe": ["/bin/sh"], "host": ["", "h"], "trace_id": ["a" * 32],
    "argv": [[], ["sh", "-c", "a b"]], "path": ["", "/", "/a/b"], "target": ["/c"],
    "created": [True, False], "directory": [True], "error": ["EACCES"], "exit_code": [0, 1],
    "address": ["", "10.0.0.1", "::1", "fe80::1%" + "x" * 40, "/run/s", "example.test"],
    "port": [0, 65535], "protocol": ["tcp", "unix"], "domain": ["", "example.test"],
    "operation": ["A", "in progress"], "bytes_sent": [0],
    "verdict": ["refused", "blocked", "approved"], "ppid": [0, 6], "parent": ["p0"],
    "detail": ["words"],
    "bytes_received": [3], "url": ["", "http://example.test/"], "status": [0, 200],
    "reason": ["why"], "data": ['{"a": null}'],
}  # fmt: skip
OWN_FIELDS = {
    "file.open": [{"access": "read"}, {"access": "write"}],
    "net.http": [{"method": "GET"}, {"method": "PATCH"}, {"method": "PROPFIND"}],
    "net.dns": [{"answers": ("10.0.0.1",)}],
    "net.sql": [{"dialect": "redis"}, {"dialect": "mysql", "database": "d", "statement": "DO ?"}],
}
SANDBOX = SandboxRecord(
    id="s", name="n", host="ci-7", user="ada", repository="git.test/shop", agent="claude",
    started_ns=1, backend="gvisor",
)  # fmt: skip


def problems(record):
    return violations(json.loads(json.dumps(record)))


@given(st.fixed_dictionaries({k: st.sampled_from([None, *v]) for k, v in FIELDS.items()}))
def test_every_kind_of_event_conforms_whatever_it_lacks(fields):
    for kind in ALL_KINDS:
        for own in [{}, *OWN_FIELDS.get(kind, [])]:
            event = Event(kind, 10**18, seq=1, sandbox_id="s", **fields, **own)
            assert problems(ocsf.of_event(event)) == [], kind
            assert problems(ocsf.of_event(event, SANDBOX)) == [], kind


def test_every_record_says_host_user_repository_and_agent():
    finding = Finding(id="f", rule="r", severity="low", message="", time_ns=1, **origin_of(SANDBOX))
    action = ocsf.of_action(ActionRecord(1, "root", "operator", "approve", "s", ""), SANDBOX)
    records = [ocsf.of_finding(finding), *(ocsf.of_event(Event(k, 1), SANDBOX) for k in ALL_KINDS)]
    for record in (*records, action):
        assert problems(record) == []
        assert record["device"]["hostname"] == "ci-7"
        assert {tag["name"]: tag["value"] for tag in record["metadata"]["tags"]} == {
            "host": "ci-7", "user": "ada", "repository": "git.test/shop", "agent": "claude",
        }  # fmt: skip
    actors = {(r["actor"]["user"]["name"], r["actor"]["app_name"]) for r in records}
    assert (actors, action["actor"]["user"]["name"]) == ({("ada", "claude")}, "root")


@pytest.mark.parametrize("kind", ["process.exec", "process.fork"])
def test_the_actor_of_a_launch_is_the_parent(kind):
    record = ocsf.of_event(Event(kind, 1, "p7", 7, 6, exe="/bin/ls", parent="p6"))
    assert record["actor"]["process"] == {"pid": 6, "uid": "p6"}
    assert record["process"] == {"pid": 7, "uid": "p7", "path": "/bin/ls"}


def test_a_blocked_statement_is_a_denied_delete_in_a_datastore():
    event = Event(
        "net.sql", 1, dialect="postgresql", database="shop", operation="DROP TABLE", target="t",
        statement="DROP TABLE t", verdict="blocked", error="EACCES", address="10.0.0.1", port=5432,
    )  # fmt: skip
    record = ocsf.of_event(event)
    assert problems(record) == []
    assert (record["type_uid"], record["action_id"], record["disposition_id"]) == (600507, 2, 2)
    assert (record["database"]["name"], record["table"]["name"]) == ("shop", "t")
    assert record["query_info"]["query_string"] == "DROP TABLE t"
    event.verdict, event.error = "approved", None
    assert ocsf.of_event(event)["disposition_id"] == 8
    unread = ocsf.of_event(Event("net.sql", 1, operation="unread"))
    assert (problems(unread), unread["status_id"]) == ([], 0)


@pytest.mark.parametrize("status", ["open", "acknowledged", "suppressed"])
def test_findings_conform(status):
    for severity in SEVERITIES:
        for owner, events in (("s", [1]), ("", [])):
            finding = Finding(
                id="f", rule="r", severity=severity, message="m", time_ns=1, sandbox=owner,
                sandbox_id=owner, events=events, status=status, status_reason=owner or None,
            )  # fmt: skip
            assert problems(ocsf.of_finding(finding)) == []
            assert problems(ocsf.of_finding(finding, uid="u", is_update=True, triaged_ns=9)) == []


@pytest.mark.parametrize("action", ["run", "export", "triage", "revoke token", "stop daemon"])
def test_actions_conform(action):
    for subject in ("", "s"):
        assert problems(ocsf.of_action(ActionRecord(1, "u", "operator", action, subject, ""))) == []


@pytest.mark.parametrize(
    "harm",
    [
        {"made_up": 1},
        {"time": "noon"},
        {"severity_id": 42},
        {"type_uid": 400102},
        {"dst_endpoint": {"ip": "nowhere"}},
        {"actor": {"process": {"path": "/bin/sh"}}},
        {"metadata": {"version": ocsf.SCHEMA_VERSION, "profiles": ["host"]}},
    ],
    ids=lambda harm: next(iter(harm)),
)
def test_the_schema_finds_fault_with_a_harmed_record(harm):
    record = ocsf.of_event(Event("net.connect", 1, address="10.0.0.1", port=80))
    assert problems(record) == []
    assert len(problems(record | harm)) == 1


def test_a_connect_whose_outcome_is_unknown_is_no_success():
    events = [Event("net.connect", 1, operation=o) for o in ("in progress", VIA_GATEWAY, None)]
    assert [ocsf.of_event(event)["status_id"] for event in events] == [0, 0, 1]


def test_nothing_that_show_names_is_noise():
    paths = ["/usr/lib/x.so", "/workspace/a", "/w/__pycache__/a.pyc", "/w/.env", "/dev/null"]
    actions = [("file.open", {"access": access}) for access in ("read", "write")]
    actions += [(f"file.{name}", {}) for name in ("delete", "mkdir", "chmod", "symlink")]
    actions += [("file.rename", {"target": "/workspace/b"})]
    events = [
        Event(kind, 1, path=path, error=error, **more)
        for path in paths
        for kind, more in actions
        for error in (None, "ENOENT", "EEXIST", "EACCES", "EPERM", "EROFS", "ENOSPC", "EDQUOT")
    ]
    events += [
        Event("net.connect", 1, address=address, error=error)
        for address in ("10.0.0.1", "/run/nscd/socket", KERNEL_SOCKET)
        for error in (None, "ENOENT")
    ]
    named = ("read", "created", "changed", "deleted", "renamed", "refused", "connections")
    for event in events:
        effects = effects_of([event])
        if any(getattr(effects, name) for name in named):
            assert not is_noise(event), event
        elif (effects.system_reads or effects.failed_lookups) and event.path != "/w/.env":
            assert is_noise(event), event


def test_what_is_in_doubt_is_not_noise():
    library = {"path": "/usr/lib/x.so", "access": "read"}
    assert is_noise(Event("file.open", 1, **library))
    assert not is_noise(Event("file.open", 1, flags=("unresolved",), **library))
    assert not is_noise(Event("file.open", 1, via="/w/.env", **library))
    assert is_noise(Event("process.exec", 1, routine=True))
    assert not is_noise(Event("gap", 1, routine=True))
