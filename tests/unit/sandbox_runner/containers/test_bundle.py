import json

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail_runner.containers.bundle import Bundle, Command


@pytest.mark.parametrize(
    ("path", "kind"), [("", "own"), ("/proc/7/ns/pid", None), ("/proc/8/ns/pid", "shared")]
)
def test_only_the_pods_own_pid_namespace_has_the_reported_pids(tmp_path, path, kind):
    linux = {"namespaces": [{"type": "pid", "path": path}]}
    spec = {"process": {"args": ["sh"]}, "root": {"path": "rootfs"}, "linux": linux}
    (tmp_path / "config.json").write_text(json.dumps(spec))
    assert Bundle(str(tmp_path)).pid_namespace(sandbox=7) == kind


@pytest.mark.parametrize("name", ["removed", "garbled"])
def test_a_command_that_cannot_be_read_fails_only_its_exec(tmp_path, name):
    (tmp_path / "garbled").write_text('{"args": ')
    with pytest.raises(SandtrailError, match="the command cannot be read"):
        Command.read(str(tmp_path / name))
