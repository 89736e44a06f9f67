"""Triage of many findings, exceptions, and the audit of reads and orders, on one daemon."""

import contextlib
import time

import pytest

from sandtrail.evidence import bundle
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.triage import ExceptionRecord
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail.record.seals import Signer
from sandtrail.sdk.client import Client
from tests.support import (
    Sandtrail,
    assert_one_clear_line,
    raise_findings,
    runsc_under_test,
    wait_for,
)
from tests.unit.collector.sinks.receiver import Receiver

LATER = {"reason": "known", "expires_ns": 2**62}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triage")
    (folder / "home").mkdir(mode=0o700)
    with contextlib.closing(Receiver()) as receiver:
        (folder / "home/config.toml").write_text(
            f'webhook = "{receiver.start().url}"\nkeep_size = "1K"'
        )
        variables = {"SANDTRAIL_RUNSC": runsc_under_test(), "no_proxy": "*"}
        sandtrail = Sandtrail(folder / "home", folder, variables)
        yield sandtrail, receiver
        sandtrail("down")


@pytest.fixture
def sandtrail(served, workspace):
    return served[0].but(workspace=workspace)


@pytest.fixture
def client(sandtrail):
    return Client(home=sandtrail.home)


def statuses(client, ids):
    found = {finding.id: finding.status for finding in client.findings()}
    return [found[id] for id in ids]


def test_many_are_grouped_and_decided_at_once(sandtrail, client):
    ids = raise_findings(
        sandtrail.home, 3500, rule="flood", host="a", repository="shop", severity="low"
    )
    (other,) = raise_findings(sandtrail.home, rule="flood", host="b", severity="medium")
    groups = sandtrail.json_lines("findings", "--rule=flood", "--group=project,host")
    assert [(g["repository"], g["host"], g["severity"], g["findings"]) for g in groups] == [
        ("-", "b", "medium", 1), ("shop", "a", "low", 3500),
    ]  # fmt: skip
    assert client.finding_ids(rule="flood", repository="-") == [other]
    assert_one_clear_line(sandtrail("acknowledge"), 2, "ids")
    assert_one_clear_line(sandtrail("acknowledge", "--rule=flood", "--host="), 2, "empty")
    with pytest.raises(SandtrailError, match="no finding has the id 'zz'"):
        client.triage_many([*ids, "zz"], "acknowledged")
    assert "3,500 findings would be" in sandtrail("acknowledge", "--host=a", "--dry-run").stderr
    assert len(client.finding_ids(rule="flood")) == 3501
    assert "suppressed 3,500 findings" in sandtrail("suppress", "--host=a", "--reason=noise").stderr
    assert client.finding_ids(rule="flood") == [other]
    assert client.sql("SELECT count() AS n FROM actions WHERE action = 'triage'") == [{"n": 3500}]
    with client._http.request("GET", "/metrics") as answer:
        assert b'sandtrail_findings{severity="low",status="suppressed"} 3500.0' in answer.read()


def test_an_exception_covers_only_later_findings_in_its_whole_scope(served, sandtrail, client):
    inside = {
        "rule": "r",
        "host": "h",
        "repository": "p",
        "path": "/workspace/tmp/a",
    }
    (earlier,) = raise_findings(sandtrail.home, **inside)
    end = time.time_ns() + 10**12
    granted = client.add_exception(
        **inside | {"path": "tmp/"}, reason="known", owner="ops", expires_ns=end
    )
    covered = raise_findings(sandtrail.home, 2, **inside)
    outside = [
        {"rule": "s"}, {"host": "i"}, {"host": None}, {"repository": "q"}, {"repository": None},
        {"path": "/workspace/tmp2"}, {"path": "/workspace"}, {"path": None}, {"response": "kill"},
        {"time_ns": end},
    ]  # fmt: skip
    others = [earlier, *(raise_findings(sandtrail.home, **inside | each)[0] for each in outside)]
    assert statuses(client, covered) == ["suppressed"] * 2
    assert set(statuses(client, others)) == {"open"}
    wait_for(lambda: set(others) <= {post["id"] for post in served[1].records})
    assert not set(covered) & {post["id"] for post in served[1].records}

    assert client.triage(covered[0], "open").status == "open"
    wait_for(lambda: covered[0] in {post["id"] for post in served[1].records})
    assert "2 findings" in sandtrail("exception", "revoke", granted.id).stderr
    after = raise_findings(sandtrail.home, **inside)
    before = client.findings(), client.exceptions()
    client.reindex()
    assert (client.findings(), client.exceptions()) == before
    assert statuses(client, [*covered, *after]) == ["open", "suppressed", "open"]
    (listed,) = sandtrail.json_lines("exception", "ls")
    assert (listed["state"], listed["matches"], listed["owner"]) == ("revoked", 2, "ops")


@pytest.mark.parametrize("name", ["rule", "repository", "path", "host"])
def test_any_one_part_is_a_scope(sandtrail, client, name):
    client.add_exception(**{name: f"/only-{name}"}, **LATER)
    ids = raise_findings(sandtrail.home, **{name: f"/only-{name}"}) + raise_findings(sandtrail.home)
    assert statuses(client, ids) == ["suppressed", "open"]


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({}, "needs a scope"), ({"rule": "r", "host": ""}, "exactly"), ({"path": "*.db"}, "exactly"),
        ({"path": ".."}, "everything"), ({"rule": "r", "reason": " "}, "needs a reason"),
        ({"rule": "r", "expires_ns": 1}, "expired already"),
    ],
)  # fmt: skip
def test_a_doubtful_exception_is_refused(client, asked, words):
    with pytest.raises(SandtrailError, match=words):
        client.add_exception(**LATER | asked)


def test_a_bundle_cannot_bring_an_exception(sandtrail, client, tmp_path):
    home = Home.open(sandtrail.home)
    planted = ExceptionRecord(id="x", rule="r", owner="e", created_by="e", created_ns=0, **LATER)
    JournalWriter(
        path := tmp_path / home.new_span_journal().name, Kind.EXCEPTIONS, [planted]
    ).close()
    with (tmp_path / "bundle").open("wb") as file:
        bundle.write_bundle(file, "x", {f"spans/{path.name}": path}, Signer(home))
    assert_one_clear_line(sandtrail("import", tmp_path / "bundle"), 2, "exceptions")
    assert "x" not in {record.id for record in client.exceptions()}


def test_reads_and_the_commands_own_orders_are_actions(sandtrail, client):
    vera = Client(home=sandtrail.home, token=client.create_token("vera", "viewer").secret)
    with sandtrail.created() as name:
        sandtrail("exec", name, "--", "sh", "-c", "echo said; echo > made")
        assert [sandtrail(verb, name).returncode for verb in ("pause", "resume")] == [0, 0]
    for _ in range(2):
        assert b"made" in vera.diff(name) and vera.call(name, 1)
    (sandbox,) = client.account(name).sandboxes
    rows = client.sql(
        f"SELECT user, action, detail FROM actions WHERE subject = '{sandbox.id}' ORDER BY time"
    )
    assert [tuple(row.values()) for row in rows] == [
        *((sandbox.user, verb, "") for verb in ("pause", "resume", "stop")),
        ("vera", "read diff", ""), ("vera", "read output", "call 1"), ("vera", "read diff", "call 1"),
    ]  # fmt: skip
    assert sandbox.complete and sandtrail("verify", name).returncode == 0


def test_an_exception_spares_no_run_from_fail_on_and_lets_no_evidence_go(sandtrail, client):
    (sandtrail.workspace / "orders").mkdir()
    (sandtrail.workspace / "orders/a.db").write_text("rows")
    terms = ["--rule=database-destroyed", "--path=orders", "--reason=rebuilt", "--expires=1d"]
    granted = sandtrail("exception", "add", *terms).stdout.strip()
    run = sandtrail.run("rm", "orders/a.db", options=["--fail-on=high"], status=122)
    (finding,) = client.findings(run.name)
    assert (finding.status, finding.exception, finding.status_reason) == (
        "suppressed",
        granted,
        "rebuilt",
    )
    assert client.undo_preview(finding.id).steps == [("restore", "orders/a.db", "deleted")]
    assert not (sandtrail.workspace / "orders/a.db").exists()

    pruned = client.prune(dry_run=False)
    assert pruned.spared[finding.sandbox_id] == "evidence of an open high finding"
    assert granted in {record.id for record in client.exceptions()}
    sandtrail("suppress", f"--exception={granted}", "--reason=looked at")
    assert finding.sandbox_id in {each.id for each in client.prune(dry_run=True).removed}
