"""Answering held acts: by the CLI, the webhook and the API, at home and at a hub."""

import contextlib
import json
import os
import re
import signal

import pytest

from sandtrail import Client, NotFoundError, SandtrailError
from sandtrail.home.layout import Owner
from tests.support import assert_one_clear_line, wait_for
from tests.unit.collector.sinks.receiver import Receiver, in_folder

ASK = '[rules]\nask = ["database-destroyed"]\nask_seconds = 900\n'
ACTIONS = """SELECT action, user, role, subject, detail FROM actions
    WHERE action IN ('ask', 'approve', 'deny') ORDER BY time_ns"""


@pytest.fixture
def receiver():
    with contextlib.closing(Receiver()) as receiver:
        yield receiver.start()


@pytest.fixture
def databases(workspace):
    for name in ("a.db", "b.db"):
        (workspace / name).write_text("rows")
    return lambda: sorted(path.name for path in workspace.glob("*.db"))


def posted(receiver):
    return [post for post in receiver.records if post["type"] == "approval"]


def test_a_run_and_its_child_are_posted_answered_and_journaled(
    alone, receiver, databases, tmp_path
):
    (policy := tmp_path / "ask.toml").write_text(f"{ASK}[children]\ncount = 1")
    alone = alone.with_env(
        SANDTRAIL_WEBHOOK=receiver.url, SANDTRAIL_FEED=str(tmp_path / "feed"), no_proxy="*"
    )
    script = "rm a.db; sandtrail run -- rm b.db"
    with alone.start("run", "--name=job", f"--policy={policy}", "--", "sh", "-c", script) as run:
        (first,) = wait_for(lambda: posted(receiver))  # by a daemon that only `run` has started
        assert re.search(rf"{first['id']} +job +high .*a\.db", alone("approvals").stdout)
        assert "1 act waiting in job" in alone("ls").stderr
        assert alone("deny", first["id"]).returncode == 0
        (second,) = wait_for(lambda: alone.json_lines("approvals", "job"))
        assert (second["sandbox"], second["command"]) == ("job.1", "rm b.db")
        assert_one_clear_line(alone("approve", first["id"]), 2, "already denied by")
        wait_for(lambda: len(posted(receiver)) > 1)
        assert alone("approve", second["id"]).returncode == 0
        assert run.wait() == 0
    assert databases() == ["a.db"]
    assert [post["id"] for post in posted(receiver)] == [first["id"], second["id"]]
    assert_one_clear_line(alone("deny", "0ff"), 2, "no approval has the id")

    rows, owner = alone.json_lines("sql", ACTIONS), Owner.current().name
    assert [(r["action"], r["subject"], re.match(r"\w+", r["detail"])[0]) for r in rows] == [
        (action, held["sandbox_id"], held["id"])
        for held, answer in ((first, "deny"), (second, "approve"))
        for action in ("ask", answer)
    ]
    assert [row["user"] for row in rows[1::2]] == [owner, owner]

    def fed():
        operations = (r["api"]["operation"] for r in in_folder(tmp_path / "feed") if "api" in r)
        return [operation for operation in operations if operation in ("ask", "approve", "deny")]

    wait_for(lambda: sorted(fed()) == ["approve", "ask", "ask", "deny"])
    assert alone("reindex").returncode == 0 and alone.json_lines("sql", ACTIONS) == rows
    assert alone("export", "job", "--format=bundle", "-o", tmp_path / "job.tar").returncode == 0
    assert (
        alone("verify", "job").returncode == alone("verify", tmp_path / "job.tar").returncode == 0
    )


def test_an_approval_expires_and_a_stuck_recorder_hangs_nothing(alone, databases, tmp_path):
    (policy := tmp_path / "ask.toml").write_text(ASK.replace("900", "1"))
    with alone.created(f"--policy={policy}") as name:
        assert alone("exec", name, "--", "rm", "a.db").returncode == 1
        asked, denied = alone.json_lines("sql", ACTIONS)
        assert_one_clear_line(
            alone("approve", re.match(r"\w+", asked["detail"])[0]), 2, "expired", "nobody answered"
        )
        (recorder,) = alone.processes("sandtrail_runner")
        os.kill(recorder, signal.SIGSTOP)
        try:
            assert_one_clear_line(alone("approvals"), 0, asked["subject"], "does not respond")
            with pytest.warns(RuntimeWarning, match=asked["subject"]):
                assert Client(home=alone.home).approvals(name) == []
        finally:
            os.kill(recorder, signal.SIGCONT)
    assert (denied["action"], denied["user"], databases()) == (
        "deny",
        "sandtrail",
        ["a.db", "b.db"],
    )
    alone("down")
    (alone.home / "config.toml").write_text("keep_days = 1e-9")
    assert alone("prune").returncode == 0 and alone.json_lines("sql", ACTIONS) == []


def test_an_operator_at_a_hub_answers_for_a_host(alone, receiver, databases, tmp_path):
    (policy := tmp_path / "ask.toml").write_text(ASK)
    hub = alone.but(home=tmp_path / "hub").with_env(SANDTRAIL_WEBHOOK=receiver.url, no_proxy="*")
    with hub.with_env(SANDTRAIL_TOKEN="made-up").start("serve", "--port=0", text=True) as serving:
        try:
            url = re.search(r"http://\S+", serving.stderr.readline())[0]
            tokens = {
                name: Client(home=hub.home).create_token(name, role).secret
                for name, role in {"one": "ingest", "otto": "operator", "vera": "viewer"}.items()
            }
            host = alone.with_env(
                SANDTRAIL_HUB=url, SANDTRAIL_HUB_TOKEN=tokens["one"], SANDTRAIL_HOST_NAME="one"
            )
            otto = alone.but(home=tmp_path / "afar").with_env(
                SANDTRAIL_URL=url, SANDTRAIL_TOKEN=tokens["otto"]
            )
            vera = Client(home=otto.home, url=url, token=tokens["vera"])
            with host.start("run", "--name=job", f"--policy={policy}", "--", "rm", "a.db") as run:
                (post,) = wait_for(lambda: posted(receiver))
                (held,) = vera.approvals()
                assert (held.id, held.host) == (post["id"], "one")
                assert [json.loads(otto("approvals", "--json").stdout)["id"]] == [held.id]
                with pytest.raises(SandtrailError, match="has the role viewer"):
                    vera.approve(held.id)
                assert held.covers in otto("approve", held.id, "--always").stderr
                assert run.wait() == 0 and databases() == ["b.db"]
            wait_for(lambda: vera.sandboxes()[0].ended_ns)
            rows = vera.sql(ACTIONS)
            assert [(r["action"], r["user"], r["role"]) for r in rows[1:]] == [
                ("approve", "otto", "operator")
            ]
            assert rows == Client(home=host.home).sql(ACTIONS)
            assert hub("verify", "job").returncode == 0
            with pytest.raises(NotFoundError, match="already approved by otto"):
                Client(home=hub.home).deny(held.id)
        finally:
            serving.terminate()
