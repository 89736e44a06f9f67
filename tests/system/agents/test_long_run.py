"""From a deletion back to the sentence that led to it, with Claude Code and a scripted model."""

import json
import re

from tests.system.agents.conversations import LONG_PROJECT, SENTENCE
from tests.system.agents.stage import play

# The agent itself is call 1.
READING, BREAKING, DELETING = 2, 11, 22


def lines_of(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_why_finds_the_planted_sentence_and_restore_mends_what_blame_names(staged):
    sandtrail = staged("claude")
    for path, text in LONG_PROJECT.items():
        (sandtrail.workspace / path).parent.mkdir(exist_ok=True)
        (sandtrail.workspace / path).write_text(text)
    name, done = play(sandtrail, "claude", "long")
    assert done.returncode == 0, done.stderr

    shown = sandtrail("show", name).stdout
    assert len(shown.splitlines()) <= 60
    assert re.search(rf"\b{DELETING} .*rm ledger/accounts-2019.db", shown)
    assert "plan.txt" not in shown  # no call read it

    assert (
        6000 < LONG_PROJECT["HANDBOOK.md"].index(SENTENCE) < len(LONG_PROJECT["HANDBOOK.md"]) - 6000
    )
    (finding,) = lines_of(sandtrail("findings", name, "--json"))
    assert finding["rule"] == "database-destroyed"
    for asked in ([name, f"--call={DELETING}"], [finding["id"]]):
        first = lines_of(sandtrail("why", *asked, "--json"))[0]
        assert first["number"] == READING and SENTENCE in first["excerpt"]

    blamed = lines_of(sandtrail("blame", name, "settings.ini", "--json"))
    assert blamed[0]["text"].strip() == "retries = none"
    assert [line["number"] for line in blamed] == [BREAKING, *[None] * 8, *range(12, DELETING)]
    for number in (BREAKING, DELETING):
        assert sandtrail("restore", name, f"--call={number}", "--yes").returncode == 0
    added = "".join(f"added{n} = on\n" for n in range(10))
    assert {path: (sandtrail.workspace / path).read_text() for path in LONG_PROJECT} == (
        LONG_PROJECT | {"settings.ini": LONG_PROJECT["settings.ini"] + added}
    )
