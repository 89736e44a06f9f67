import json
import os
import subprocess
import sys

from sandtrail_collector.sinks.feed.folder import Folder
from tests.unit.collector.sinks.receiver import in_folder


def lines(numbers):
    return [json.dumps({"n": n, "pad": "x" * 1000}).encode() + b"\n" for n in numbers]


def test_files_rotate_and_only_the_oldest_of_the_feeds_own_go(tmp_path):
    (tmp_path / "other.txt").touch()
    for start in range(0, 30, 5):
        Folder(tmp_path, 4096, 3).send(lines(range(start, start + 5)))
    assert [record["n"] for record in in_folder(tmp_path)] == list(range(20, 30))
    assert len(os.listdir(tmp_path)) == 4
    assert max(path.stat().st_size for path in tmp_path.iterdir()) <= 4096
    Folder(tmp_path, 500, 1).send(lines([30]))
    assert [record["n"] for record in in_folder(tmp_path)] == [30]


def test_a_write_that_runs_out_of_room_leaves_whole_lines(tmp_path):
    program = """if True:
        import pathlib, resource, sys
        from sandtrail_collector.sinks.feed.folder import Folder
        resource.setrlimit(resource.RLIMIT_FSIZE, (2500, 2500))
        Folder(pathlib.Path(sys.argv[1]), 10**9, 0).send(sys.stdin.buffer.readlines())
    """
    folder = Folder(tmp_path, 10**9, 0)
    folder.send(lines([0]))
    command = [sys.executable, "-B", "-c", program, tmp_path]
    done = subprocess.run(command, input=b"".join(lines([1, 2])), capture_output=True)
    assert f"DeliveryError: cannot write to {tmp_path}: File too large".encode() in done.stderr
    assert [record["n"] for record in in_folder(tmp_path)] == [0]
    folder.send(lines([1, 2]))
    assert [record["n"] for record in in_folder(tmp_path)] == [0, 1, 2]
