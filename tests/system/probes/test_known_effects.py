"""One suite for every back end: the record must be the same, and right."""

import subprocess

import pytest

from sandtrail.model.events import EFFECT_KINDS
from tests.support import matching
from tests.system.probes.cases import CASES, PRELUDE


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_record_holds_what_the_program_did(each_backend, case):
    subprocess.run(case.before, shell=True, cwd=each_backend.workspace, check=True)
    events = each_backend.python(PRELUDE + case.program).events()

    assert matching(events, kind="gap") == []
    assert matching(events, flags=lambda flags: "unresolved" in flags) == []
    for pattern in case.once:
        similar = matching(events, kind=pattern["kind"])[-6:]
        assert len(matching(events, **pattern)) == 1, f"{pattern} among {similar}"
    for pattern in case.never:
        assert matching(events, **pattern) == []
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert {event["attribution"] for event in events} == {"launched"}


def test_the_cases_cover_every_kind():
    assert {pattern["kind"] for case in CASES for pattern in case.once} == set(EFFECT_KINDS)


def test_a_burst_just_before_exit_is_whole(each_backend):
    program = """
import os
for n in range(10000): os.close(os.open(f'/tmp/{n}', os.O_CREAT))
for n in range(2000): os.unlink(f'/tmp/{n}')
os._exit(0)
"""
    events = each_backend.python(program).events("--path", "/tmp/*")
    assert [e["path"] for e in events] == [f"/tmp/{n}" for n in [*range(10000), *range(2000)]]


def test_sandtrails_own_steps_are_not_in_the_record(each_backend):
    events = each_backend.run("true").events()
    assert (events[0]["kind"], events[-1]["kind"]) == ("process.exec", "process.exit")
    assert {event["exe"] for event in events} == {"/usr/bin/true"}


def test_a_rename_of_the_working_directory_names_both_ends(each_backend):
    script = """
        mkdir -p a/in b c attic
        (cd a/in && mv ../../a ../../z)
        (cd b && mv ../b ../attic/)
        (cd c && mv "$PWD" ../attic/deeper)"""
    run = each_backend.shell(script)
    renames = [e for e in run.events("--kind", "file.rename") if not e.get("error")]
    assert [(e["path"], e["target"], e["created"], e["flags"]) for e in renames] == [
        (f"/workspace/{old}", f"/workspace/{new}", True, [])
        for old, new in [("a", "z"), ("b", "attic/b"), ("c", "attic/deeper")]
    ]
    assert run.account()["complete"]


def test_an_exchange_that_carries_the_working_directory_is_unresolved_under_ebpf(bubblewrap):
    program = """
import ctypes, os
os.makedirs('a'); os.makedirs('deep/b'); os.chdir('deep/b')
assert ctypes.CDLL(None).renameat2(-100, b'../../a', -100, b'../b', 2) == 0
"""
    (event,) = bubblewrap.python(program).events("--kind", "file.rename")
    assert (event["operation"], event["flags"]) == ("exchange", ["unresolved"])
