"""`sandtrail setup` gets a runsc. Its release server is a stand-in on loopback, with a real runsc."""

import functools
import hashlib
import http.server
import io
import os
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

from sandtrail.cli.installing import debian, upstream
from sandtrail.model.errors import SandtrailError
from tests.support import require, runsc_under_test


@pytest.fixture
def release(tmp_path):
    """Publishes the members that it is given, and returns the release's address."""
    (folder := tmp_path / "release" / os.uname().machine).mkdir(parents=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)

    def publish(members, checksum=None):
        with tarfile.open(folder / "gvisor.tar.bz2", "w:bz2") as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        digest = hashlib.sha512((folder / "gvisor.tar.bz2").read_bytes()).hexdigest()
        (folder / "gvisor.tar.bz2.sha512").write_text(f"{checksum or digest}  gvisor.tar.bz2\n")
        return f"http://127.0.0.1:{server.server_port}"

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield publish
        server.shutdown()


def test_only_runsc_and_its_helpers_are_unpacked(release, workspace):
    names = ["runsc", "./gvisor-bin/helper", "containerd-shim-runsc-v1", "gvisor-bin/../../out"]
    upstream.fetch_runsc(release(dict.fromkeys(names, b"x")), workspace)
    unpacked = sorted(str(path.relative_to(workspace)) for path in workspace.rglob("*"))
    assert unpacked == ["gvisor-bin", "gvisor-bin/helper", "runsc"]
    assert not (workspace.parent / "out").exists()


@pytest.mark.parametrize(
    ("members", "checksum", "path", "words"),
    [
        ({"runsc": b"x"}, "0" * 128, "", "does not match its checksum"),
        ({"other": b"x"}, None, "", "holds no runsc"),
        ({"runsc": b"x"}, None, "/other", "404"),
    ],
)
def test_a_bad_release_leaves_nothing(release, workspace, members, checksum, path, words):
    with pytest.raises(SandtrailError, match=words):
        upstream.fetch_runsc(release(members, checksum) + path, workspace)
    assert os.listdir(workspace) == []


def test_debians_runsc_comes_without_a_change_to_apt(workspace):
    require(debian.is_debian(), "needs Debian")

    def apts_files():
        folders = ("/etc/apt", "/var/lib/apt/lists")
        return {p: p.lstat().st_mtime_ns for folder in folders for p in Path(folder).rglob("*")}

    before = apts_files()
    debian.fetch_runsc(workspace)
    assert apts_files() == before
    assert os.listdir(workspace) == ["runsc"]
    assert b"runsc version" in subprocess.check_output([workspace / "runsc", "--version"])


def test_setup_keeps_a_runsc_that_works(sandtrail):
    done = sandtrail("setup")
    assert done.returncode == 0
    assert "downloading" not in done.stderr
    assert runsc_under_test() in done.stdout
