"""Choosing among containers. tests/system/containers asks the real engines."""

import json

import pytest

from sandtrail.cli.engines import find_container
from sandtrail.model.errors import SandtrailError

ONE, TWO, THREE = (start.ljust(64, "0") for start in ("cafe", "db", "beef"))


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


def listing(*containers):
    """As when one more container has gone between `ps` and `inspect`."""
    inspected = [
        {"Id": id, "Name": name, "Config": {"Labels": {"com.docker.compose.service": service}}}
        for id, name, service in containers
    ]
    return f"[ $1 = ps ] && echo ids && exit; echo '{json.dumps(inspected)}'; exit 1"


@pytest.mark.parametrize(
    ("given", "found"),
    [("cafe", TWO), ("CAFE0", ONE), ("db", ONE), ("/shop-db-1", ONE), (f"docker://{TWO}", TWO)],
)
def test_a_name_comes_before_a_service_and_that_before_an_id(client, given, found):
    for name in ("docker", "podman"):  # which may be one program
        client(name, listing((ONE, "/shop-db-1", "db"), (TWO, "/cafe", "")))
    assert find_container(given).id == found


def test_a_name_that_several_have_is_refused_with_the_choices(client):
    client("docker", listing((ONE, "/web", "db"), (TWO, "/other", "db")))
    client("podman", listing((THREE, "web", "")))
    with pytest.raises(SandtrailError, match="docker://web, podman://web"):
        find_container("web")
    with pytest.raises(SandtrailError, match="docker://other, docker://web"):
        find_container("db")
    assert find_container("podman://web").id == THREE


def test_an_engine_that_fails_is_named_and_hides_no_other(client):
    client("docker", "echo 'permission denied' >&2; exit 1")
    client("podman", listing((ONE, "web", "")))
    assert find_container("web").id == ONE
    assert find_container("absent").failures == ["docker: permission denied"]
    client("docker", "echo '[1]'")
    with pytest.raises(SandtrailError, match="cannot be read"):
        find_container("docker://web")
    with pytest.raises(SandtrailError, match="ctr: No such file"):
        find_container("k8s.io/web")


@pytest.mark.parametrize("given", ["", "--help", 'a"b', "a/b/c", "lxc://a", "docker://a/b"])
def test_what_is_no_name_reaches_no_client(client, tmp_path, given):
    client("docker", f": > {tmp_path}/asked")
    with pytest.raises(SandtrailError, match="; give "):
        find_container(given)
    assert not (tmp_path / "asked").exists()
