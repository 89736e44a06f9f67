import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support import assert_one_clear_line, matching, new_name, require_root, wait_for

COUNTER = "n=0; while :; do n=$((n+1)); : > $n; done"


def start_counting(sandtrail, *options):
    name = new_name()
    chosen = [f"--backend={sandtrail.backend}", "--name", name, *options]
    process = sandtrail.start("run", *chosen, "--", "sh", "-c", COUNTER)
    wait_for((sandtrail.workspace / "100").exists)
    return name, process


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--memory", "lots"], "512M"),
        (["--memory", "1M"], "64M"),
        (["--cpus", "nan"], "--cpus"),
        (["--pids", "0"], "--pids"),
        (["--timeout", "-1"], "--timeout"),
        (["--name", "../x"], "letters"),
        (["--backend", "chroot"], "gvisor"),
        (["--workspace", "absent"], "No such file"),
        (["--mount", ".:relative"], "absolute"),
        (["--mount", ".:/proc/x"], "taken"),
        (["--label", "bare"], "KEY=VALUE"),
        (["--env", "NOT_SET_HERE"], "NAME=VALUE"),
        (["--redact", "("], "regular expression"),
        (["--traceparent", "00-xyz"], "hex digits"),
        (["--frobnicate"], "--help"),
    ],
)
def test_a_bad_option(sandtrail, arguments, words):
    assert_one_clear_line(sandtrail("run", *arguments, "--", "true"), 125, words)


@pytest.mark.parametrize("command", [["show"], ["events"], ["touched", "x"]])
def test_an_unknown_name(sandtrail, command):
    done = sandtrail(command[0], "no\x1bsuch", *command[1:])
    assert_one_clear_line(done, 2, "sandtrail ls")
    assert "\x1b" not in done.stderr


@pytest.mark.parametrize(
    ("runsc", "words"), [("absent", "`sandtrail setup`"), ("/bin/true", "not gVisor")]
)
def test_a_missing_runsc(alone, runsc, words):
    broken = alone.with_env(SANDTRAIL_RUNSC=runsc)
    assert_one_clear_line(broken("run", "--", "true"), 125, words)
    alone.assert_nothing_left()
    assert os.listdir(alone.home / "journals") == []
    doctor = broken("doctor")
    assert doctor.returncode == 2
    assert words in doctor.stdout


def test_a_name_is_one_running_sandboxs(sandtrail):
    name, process = start_counting(sandtrail)
    with process:
        assert_one_clear_line(sandtrail("run", "--name", name, "--", "true"), 125, "already")
        process.terminate()
    sandtrail("run", "--name", name, "--", "echo", "again")
    assert sandtrail.json_lines("show", name)[0]["calls"][0]["argv"] == ["echo", "again"]


def test_the_sandbox_dies_with_its_recorder(each_backend):
    require_root()
    name, process = start_counting(each_backend, "--memory=256M")
    with process:
        (recorder,) = each_backend.processes("sandtrail_runner")
        os.kill(recorder, signal.SIGKILL)
        assert process.wait() == 125
        assert b"incomplete" in process.stderr.read()
    wait_for(lambda: each_backend.leftovers() == [each_backend.home / "live" / name])
    assert each_backend.json_lines("show", name)[0]["complete"] is False
    assert each_backend.json_lines("events", name)[-1]["kind"] == "gap"
    assert each_backend("touched", name, "never-made").returncode == 3
    each_backend.shell("true")
    each_backend.assert_nothing_left()


def test_the_sandbox_ends_with_its_command_line(each_backend):
    name, process = start_counting(each_backend)
    with process:
        process.kill()
    each_backend.assert_nothing_left()
    assert each_backend.json_lines("show", name)[0]["complete"]


def test_a_stopped_recorder_holds_the_sandbox_and_loses_nothing(sandtrail):
    name, process = start_counting(sandtrail)
    with process:
        (recorder,) = sandtrail.processes("sandtrail_runner")
        os.kill(recorder, signal.SIGSTOP)
        counts = []
        wait_for(
            lambda: (
                counts.append(len(os.listdir(sandtrail.workspace)))
                or counts[-25:] == counts[-1:] * 25
            )
        )
        os.kill(recorder, signal.SIGCONT)
        process.terminate()
    (account,) = sandtrail.json_lines("show", name)
    assert account["complete"]
    assert len(account["effects"]["created"]) == len(os.listdir(sandtrail.workspace))


def test_a_killed_runtime_leaves_a_gap(each_backend):
    name, process = start_counting(each_backend)
    with process:
        (supervisor,) = [
            pid
            for pid in each_backend.runtime_processes()
            if Path(f"/proc/{pid}/comm").read_text() == "supervisor\n"
        ]
        os.kill(
            int(Path(f"/proc/{supervisor}/task/{supervisor}/children").read_text()), signal.SIGKILL
        )
        assert process.wait() == 137
        assert b"INCOMPLETE" in process.stderr.read()
    assert matching(each_backend.json_lines("events", name), kind="gap")
    each_backend.assert_nothing_left()


def test_a_full_disk_stops_the_sandbox(alone):
    require_root()
    journals = alone.home / "journals"
    journals.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32k", "tmpfs", journals], check=True)
    try:
        done = alone("run", "--name", "full", "--no-lend", "--", "sh", "-c", f"cd /tmp; {COUNTER}")
        assert_one_clear_line(done, 125, "No space left", "incomplete")
        assert alone.json_lines("show", "full")[0]["complete"] is False
    finally:
        alone("down")
        subprocess.run(["umount", journals], check=True)
    alone.assert_nothing_left()
