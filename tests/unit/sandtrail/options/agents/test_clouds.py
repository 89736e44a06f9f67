import os
from types import SimpleNamespace

import pytest

from sandtrail.model.errors import SandtrailError
from sandtrail.options.agents.preset import load_preset
from sandtrail.options.agents.setup import _add_provider

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_DEFAULT_REGION": "eu-west-1"}
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true", "CLOUD_ML_REGION": "eu"}
KEY = "made-up-key"


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    def with_variables(on_the_host, **given):
        monkeypatch.setattr(os, "environ", on_the_host | {"ANTHROPIC_API_KEY": KEY})
        env = {name.encode(): value.encode() for name, value in given.items()}
        options = SimpleNamespace(env=env, network=None)
        _add_provider(options, load_preset("claude", SimpleNamespace(presets=tmp_path))[1])
        assert KEY not in str(options.env)
        return options

    return with_variables


@pytest.mark.parametrize(
    ("variables", "name", "hosts"),
    [
        (BEDROCK | {"CLAUDE_CODE_USE_BEDROCK": "0"}, "ANTHROPIC_API_KEY", ["api.anthropic.com"]),
        (
            BEDROCK | {"AWS_BEARER_TOKEN_BEDROCK": KEY, "AWS_SECRET_ACCESS_KEY": KEY},
            "AWS_BEARER_TOKEN_BEDROCK",
            ["bedrock-runtime.eu-west-1.amazonaws.com", "bedrock.eu-west-1.amazonaws.com"],
        ),
        (
            BEDROCK | {"AWS_BEARER_TOKEN_BEDROCK": KEY, "ANTHROPIC_BEDROCK_BASE_URL": "https://a.test"},
            "AWS_BEARER_TOKEN_BEDROCK",
            ["a.test:443"],
        ),
        (
            VERTEX | {"CLOUDSDK_AUTH_ACCESS_TOKEN": KEY, "VERTEX_REGION_CLAUDE_X": "us-east5"},
            "ANTHROPIC_AUTH_TOKEN",
            ["aiplatform.eu.rep.googleapis.com", "us-east5-aiplatform.googleapis.com"],
        ),
    ],
)  # fmt: skip
def test_only_the_chosen_providers_key_goes_to_only_its_hosts(set_up, variables, name, hosts):
    network = set_up(variables).network
    assert network.inspect == hosts
    assert [(s.name, s.host) for s in network.secrets] == [(name, host) for host in hosts]


def test_an_access_key_goes_in_only_if_it_is_given(set_up):
    with pytest.raises(SandtrailError, match=r"AWS_BEARER_TOKEN_BEDROCK.*--env"):
        set_up(BEDROCK | {"AWS_SECRET_ACCESS_KEY": KEY})
    options = set_up(BEDROCK, AWS_SECRET_ACCESS_KEY="given")
    assert options.network.secrets == [] and options.env[b"AWS_DEFAULT_REGION"] == b"eu-west-1"


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"CLAUDE_CODE_USE_BEDROCK": "1"}, "export AWS_REGION"),
        (VERTEX | {"CLOUD_ML_REGION": "other.test/"}, "CLOUD_ML_REGION must be a region"),
        (VERTEX, "gcloud auth print-access-token"),
    ],
)
def test_what_is_missing_is_named(set_up, variables, words):
    with pytest.raises(SandtrailError, match=words):
        set_up(variables)
