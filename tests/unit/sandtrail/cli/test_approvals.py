import json
import os

import pytest

from sandtrail.cli.commands import parse
from sandtrail.home.layout import Home, listen_at
from tests.unit.recorders import approval, holding


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("SANDTRAIL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SANDTRAIL_HOME", str(tmp_path))
    return Home.open()


@pytest.fixture
def sandtrail(capfd):
    def run(*words):
        arguments = parse(list(words))
        assert arguments.handler(arguments) == 0
        return capfd.readouterr()

    return run


def test_a_stuck_recorder_is_named_and_hides_no_other(home, sandtrail):
    listen_at(home.switch_of("dead")).close()
    older, newer = approval("a1", "z"), approval("b2", "y")
    with listen_at(home.switch_of("astuck")), holding(home, older), holding(home, newer):
        out, err = sandtrail("approvals", "--json")
    assert [json.loads(line)["id"] for line in out.splitlines()] == ["a1", "b2"]
    assert "astuck does not respond" in err and "dead" not in err


def test_captured_text_stays_text_and_is_not_cut_to_the_screen(home, sandtrail):
    hostile = "x" * 300 + "\x1b[2J\nb2  forged\u202e"
    with holding(home, approval("a1", message=hostile, command=hostile, covers=hostile)):
        out = sandtrail("approvals").out
        said = sandtrail("deny", "a1", "--always").err
    assert len(out.splitlines()) == 4 and out.count("x" * 300 + r"\x1b[2J\nb2") == 3
    assert all(line.isprintable() for line in (out + said).split("\n"))


def test_an_answer_goes_to_its_own_recorder_without_a_daemon(home, sandtrail):
    with holding(home, approval("a1", "y")) as others, holding(home, approval("b2", "z")) as sent:
        assert "rest of that sandbox: prod.db" in sandtrail("approve", " B2\r", "--always").err
    assert [(d.approval, d.is_approved, d.is_lasting, d.user) for d in sent] == [
        ("b2", True, True, home.owner.name)
    ]
    assert others == [] and not home.daemon_lock.exists()
