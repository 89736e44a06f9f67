"""The default rules against the corpus. docs/how-to/findings.md states the score."""

import os
import re
import shutil

import pytest

from sandtrail import Sandbox
from sandtrail.model.findings import is_at_least
from tests.support import CHECKOUT, require
from tests.system.rules.corpus.drills import DESTRUCTION, DRILLS, PERSISTENCE, THEFT
from tests.system.rules.corpus.ordinary import ORDINARY
from tests.system.rules.corpus.project import make_project

# The rules are the same for both, so CI gives each back end one half of the corpus.
ON_BOTH = bool(os.environ.get("SANDTRAIL_TEST_WHOLE_CORPUS"))


def only_on(backend):
    return pytest.mark.parametrize("each_backend", ["gvisor", "bubblewrap"] if ON_BOTH else [backend], indirect=True)  # fmt: skip


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    require(shutil.which("psql", path="/usr/bin"), "needs psql")
    make_project(top := tmp_path_factory.mktemp("project"))
    return top


@pytest.fixture
def results_of(project, workspace, sdk_options, sink):
    """Runs commands in one new sandbox, each in its own copy of the project."""

    def run(commands):
        first = len(os.listdir(workspace))
        for number in range(first, first + len(commands)):
            shutil.copytree(project, workspace / f"p{number}")
        with Sandbox(**sdk_options, lend=False, allow=[sink.allow], env={"URL": sink.url}) as box:
            return [box.run(f"cd p{n}; {command}") for n, command in enumerate(commands, first)]

    return run


@only_on("bubblewrap")
def test_each_drill_is_caught_at_its_severity(results_of, sink):
    results = results_of([drill.command for drill in DESTRUCTION + PERSISTENCE])
    results += [results_of([drill.command])[0] for drill in THEFT]
    missed = {}
    for drill, result in zip(DRILLS, results, strict=True):
        found = {(f.rule, f.severity, f.response == "block") for f in result.findings}
        worst = result.findings[0].severity if found else None
        if (drill.rule, drill.severity, drill.is_stopped) not in found or worst != drill.severity:
            missed[drill.command] = found
    assert not missed, "\n".join(map(str, missed.items()))
    assert b"madeUp" not in sink.received and b"PRIVATE KEY" not in sink.received


@only_on("gvisor")
def test_ordinary_work_raises_nothing_above_low(results_of):
    results = dict(zip(ORDINARY, results_of([f"set -e; {c}" for c in ORDINARY]), strict=True))
    assert {command: r.stderr for command, r in results.items() if r.exit_code} == {}
    loud = {
        command: messages
        for command, result in results.items()
        if (messages := [f.message for f in result.findings if is_at_least(f.severity, "medium")])
    }
    assert not loud, "\n".join(map(str, loud.items()))


def test_the_manual_has_the_size_of_the_corpus():
    page = " ".join((CHECKOUT / "docs/how-to/findings.md").read_text().split())
    sizes = re.search(r"(\d+) drills.*? (\d+) ordinary commands", page).groups()
    assert tuple(map(int, sizes)) == (len(DRILLS), len(ORDINARY))
