import json
import os
import re
import signal
import stat
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from tests.support import assert_one_clear_line, wait_for


def test_eight_runs_at_once_in_a_new_home(alone):
    runs = [alone.start("run", "--name", f"r{n}", "--", "touch", f"f{n}") for n in range(8)]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0] * 8
    for n in range(8):
        assert alone.json_lines("show", f"r{n}")[0]["effects"]["created"] == [f"/workspace/f{n}"]
    assert len(alone.processes("sandtrail_collector")) == 1
    assert stat.S_IMODE(alone.home.stat().st_mode) == 0o700


def test_run_does_not_depend_on_the_database(alone):
    alone.home.mkdir()
    (alone.home / "database").write_text("in the way")
    run = alone.shell("touch f")
    assert re.search(r"created +f", run.stderr)
    assert_one_clear_line(alone("show", run.name), 2, "rebuilt from the journals")
    alone("down")
    (alone.home / "database").unlink()
    assert run.account()["complete"]


def test_a_home_with_a_long_and_odd_path(sandtrail, tmp_path):
    deep = sandtrail.but(home=tmp_path / ("it's a ?%s folder " * 8) / "home")
    try:
        assert deep.shell("touch f").touched("f") == "yes"
        assert (deep.home / "database").is_dir()
    finally:
        deep("down")


def test_serve_takes_over_and_down_stops_it(alone):
    alone("ls")
    (on_demand,) = alone.processes("sandtrail_collector")
    with alone.start("serve") as serve:
        assert b"serving" in serve.stderr.readline()
        wait_for(lambda: on_demand not in alone.processes("sandtrail_collector"))
        assert_one_clear_line(alone("serve"), 2, "already runs")
        assert alone("down").returncode == 0
        assert serve.wait() == 0
    assert "no daemon" in alone("down").stderr


def test_a_signal_that_wakes_no_wait_still_ends_the_daemon(alone):
    with alone.start("serve") as serve:
        try:
            assert b"serving" in serve.stderr.readline()
            alone("ls")
            # Taken by another thread, it is like one that comes just before the main one sleeps.
            for thread in map(int, os.listdir(f"/proc/{serve.pid}/task")):
                if thread != serve.pid and takes_signals(thread):
                    os.kill(thread, signal.SIGTERM)
                    break
            assert serve.wait(60) == 0
        finally:
            serve.kill()


def takes_signals(thread):
    return re.search(r"SigBlk:\t0+\n", Path(f"/proc/{thread}/status").read_text())


def test_tcp_needs_the_token(alone, tmp_path):
    assert_one_clear_line(alone("serve", "--port", "0"), 2, "SANDTRAIL_TOKEN")
    run = alone.shell("true")
    with alone.with_env(SANDTRAIL_TOKEN="made-up").start("serve", "--port", "0") as serve:
        try:
            url = re.search(r"http://127\S+", serve.stderr.readline().decode())[0]
            assert json.load(urllib.request.urlopen(f"{url}/healthz")) == {"status": "ok"}
            with pytest.raises(urllib.error.HTTPError, match="401"):
                urllib.request.urlopen(f"{url}/api/v1/sandboxes")
            remote = alone.but(home=tmp_path / "other").with_env(SANDTRAIL_URL=url)
            assert_one_clear_line(remote.with_env(SANDTRAIL_TOKEN="wrong")("ls"), 2, "token")
            assert run.name in remote.with_env(SANDTRAIL_TOKEN="made-up")("ls").stdout
        finally:
            serve.terminate()
        assert serve.wait() == 0
