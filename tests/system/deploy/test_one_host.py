"""The systemd units and the Compose file, by those programs' own checks, without starting them."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from sandtrail.cli.commands import parse as parse_command
from sandtrail_collector.store.failures import OLDEST_VERSION
from tests.support import require
from tests.system.deploy.tools import DEPLOY, cluster_tool, run


@pytest.mark.parametrize("unit", ["sandtrail.service", "sandtrail-listen.service"])
def test_the_units(unit, tmp_path):
    require(shutil.which("systemd-analyze"), "needs systemd")
    text = (DEPLOY / "systemd" / unit).read_text()
    text = text.replace("/opt/sandtrail/bin", str(Path(sys.executable).parent))

    def complaints(content):
        (tmp_path / unit).write_text(content)
        done = run("systemd-analyze", "verify", "--recursive-errors=no", tmp_path / unit)
        return done.returncode, done.stdout + done.stderr

    assert complaints(text) == (0, "")
    assert "KillMood" in complaints(text.replace("KillMode", "KillMood"))[1]


def compose_config(**variables):
    files = ["--env-file=/dev/null", f"--file={DEPLOY}/compose.yaml"]
    return run(cluster_tool("docker-compose"), *files, "config", "--format=json", env=variables)


def test_the_compose_file():
    done = compose_config(CLICKHOUSE_PASSWORD="made-up", SANDTRAIL_TOKEN="also-made-up")
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    daemon = services["sandtrail"]
    url = daemon["environment"]["SANDTRAIL_CLICKHOUSE_URL"]
    assert url == "http://sandtrail:made-up@clickhouse:8123/"
    assert Path(daemon["build"]["context"], daemon["build"]["dockerfile"]).is_file()
    assert services["clickhouse"]["image"].endswith(f":{OLDEST_VERSION}")  # which the suite runs
    assert "ports" not in services["clickhouse"]
    assert "made-up" not in json.dumps(services["dashboard"])
    for service in (daemon, services["dashboard"]):
        asked, (port,) = parse_command(service["command"]), service["ports"]
        assert (port["host_ip"], port["target"]) == ("127.0.0.1", asked.port)
        assert {asked.tls_cert, asked.tls_key} == {s["target"] for s in service["secrets"]}


@pytest.mark.parametrize("missing", ["CLICKHOUSE_PASSWORD", "SANDTRAIL_TOKEN"])
def test_compose_has_no_default_secrets(missing):
    done = compose_config(**{"CLICKHOUSE_PASSWORD": "a", "SANDTRAIL_TOKEN": "b", missing: ""})
    assert done.returncode != 0 and missing in done.stderr
