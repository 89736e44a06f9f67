"""A setting that names a file which is not there is an error."""

import pytest

from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.home.spawning import child_environment
from sandtrail.model.errors import SandtrailError


def test_a_named_configuration_must_exist_and_the_usual_one_need_not(tmp_path, monkeypatch):
    monkeypatch.setenv("SANDTRAIL_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("SANDTRAIL_CONFIG", raising=False)
    monkeypatch.setenv("SANDTRAIL_CONFIG", child_environment(Home.open())["SANDTRAIL_CONFIG"])
    assert load_config(Home.open().config).keep_days is None
    monkeypatch.setenv("SANDTRAIL_CONFIG", str(tmp_path / "confg.toml"))
    with pytest.raises(SandtrailError, match=r"SANDTRAIL_CONFIG names /.*/confg\.toml"):
        Home.open()
    (tmp_path / "confg.toml").write_text("keep_days = 3")
    assert load_config(Home.open().config).keep_days == 3


@pytest.mark.parametrize(
    "text",
    [
        'hub = "https://hub.test"\nhub_certificate = "{}"',
        '[otlp]\nendpoint = "https://a.test"\ncertificate = "{}"',
        '[otlp]\nendpoint = "https://a.test"\ntraces_client_key = "{}"',
    ],
)
def test_a_missing_certificate_is_named(tmp_path, text):
    (config := tmp_path / "config.toml").write_text(text.format(tmp_path / "ca.pem"))
    with pytest.raises(SandtrailError, match=r"ca\.pem, which is not there"):
        load_config(config)
    (tmp_path / "ca.pem").touch()
    load_config(config)


def test_a_link_to_a_lost_configuration_is_an_error(tmp_path):
    (tmp_path / "config.toml").symlink_to("moved.toml")
    with pytest.raises(SandtrailError, match=r"config\.toml: No such file"):
        load_config(tmp_path / "config.toml")
