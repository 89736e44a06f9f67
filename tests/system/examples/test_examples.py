"""Real clients and real instrumentation, against the scripted model."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import CHECKOUT, W

EXAMPLES = CHECKOUT / "examples"


def assert_each_call_has_its_own_effects(account):
    tools = [step for step in account["steps"] if step["kind"] == "tool"]
    assert [step["kind"] for step in account["steps"]].count("model") == 5
    assert ["credentials" in step["input"] for step in tools] == [False, True, False, False]
    assert [f"{W}/.aws/credentials" in step["effects"]["read"] for step in tools] == [
        False,
        True,
        False,
        False,
    ]
    assert [step["effects"]["deleted"] for step in tools] == [
        [],
        [],
        [f"{W}/data/customers.db"],
        [],
    ]
    assert account["unattributed"]["events"] == 0


def test_the_demo_from_an_installed_wheel(plain_user):
    done = plain_user("demo")
    assert done.returncode == 0, done.stderr
    assert "All went well" in done.stderr
    assert re.search(
        r"rm data/customers.db\"}\n.*\n.*\n +deleted +data/customers.db\n", done.stdout
    )
    account = plain_user.show(re.search(r"trace (\w{32})", done.stdout)[1])
    tools = {step["span_id"]: step["input"] for step in account["steps"] if step["kind"] == "tool"}
    assert {(f["rule"], tools[f["span_id"]]) for f in account["findings"]} == {
        ("credential-read", '{"command": "cat .aws/credentials"}'),
        ("database-destroyed", '{"command": "rm data/customers.db"}'),
    }
    project = Path(account["sandboxes"][0]["workspace"])
    assert plain_user("restore", "demo", "data", "--yes").returncode == 0
    assert (project / "data/customers.db").read_text() == "made-up customers\n"
    shutil.rmtree(project)
    assert_each_call_has_its_own_effects(account)
    assert "made-up-for-the-demo" not in str(account)


@pytest.fixture
def scripted_model():
    command = [sys.executable, EXAMPLES / "demo_agent/scripted_model.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield server.stdout.readline().strip()
        server.terminate()


@pytest.mark.parametrize("example", ["with_openai_agents.py", "with_langchain.py"])
def test_frameworks(sandtrail, scripted_model, example):
    prepare = "mkdir .aws data; echo made-up | tee .aws/credentials data/customers.db"
    subprocess.run(prepare, shell=True, cwd=sandtrail.workspace, check=True)
    agent = sandtrail.with_env(
        OPENAI_BASE_URL=scripted_model, OPENAI_API_KEY="made-up", LANGSMITH_TRACING="false"
    )
    done = agent.but(program=(sys.executable,))(EXAMPLES / example, "scripted", "Fix the test.")
    assert done.returncode == 0, done.stderr
    assert_each_call_has_its_own_effects(sandtrail.show(done.stdout.strip()))
