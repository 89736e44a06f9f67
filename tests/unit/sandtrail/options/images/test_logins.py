import json
import os

import pytest

from sandtrail.home.layout import Owner
from sandtrail.model.errors import SandtrailError
from sandtrail.options.images.logins import docker_logins
from sandtrail.options.images.tools import Tools


@pytest.fixture
def tools(tmp_path, monkeypatch):
    for name in ("PATH", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path))
    return Tools(Owner(os.getuid(), os.getgid(), "ada", tmp_path), [], has_logins=True)


def test_a_helper_is_asked_for_docker_hub_as_docker_asks_and_may_give_a_token(tools, tmp_path):
    (tmp_path / "config.json").write_text('{"credsStore": "desktop"}')
    (helper := tmp_path / "docker-credential-desktop").write_text(
        '#!/bin/sh\nread server\necho "{\\"Username\\": \\"<token>\\", \\"Secret\\": \\"$server\\"}"'
    )
    helper.chmod(0o755)
    (entry,) = json.loads(docker_logins("docker.io", tools))["auths"].items()
    assert (entry[0], entry[1]["identitytoken"]) == ("docker.io", "https://index.docker.io/v1/")


def test_empty_settings_have_no_logins_and_damaged_ones_are_named(tools, tmp_path):
    for text in ("", "\ufeff\r\n", '{"auths": null}'):
        (tmp_path / "config.json").write_text(text)
        assert json.loads(docker_logins("a.test", tools))["auths"] == {}
    for text in ("{", '{"credsStore": 1}', "[]"):
        (tmp_path / "config.json").write_text(text)
        with pytest.raises(SandtrailError, match=r"config\.json is damaged"):
            docker_logins("a.test", tools)
