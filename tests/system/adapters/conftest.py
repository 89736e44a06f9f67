import os

import pytest

from sandtrail import Client, Sandbox
from tests.support import server_variables

# No library may call home.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
)


@pytest.fixture
def options(sandtrail, monkeypatch):
    for name in [*os.environ]:
        if name.startswith(("SANDTRAIL_", "OTEL_", "SUDO_", "TRACEPARENT", "OPENAI_", "INSPECT_")):
            monkeypatch.delenv(name)
    own = {"SANDTRAIL_HOME": str(sandtrail.home), **sandtrail.env}
    for name, value in (own | server_variables(sandtrail.home)).items():
        monkeypatch.setenv(name, value)
    return {"workspace": sandtrail.workspace}


@pytest.fixture
def box(options):
    with Sandbox(**options) as started:
        yield started


@pytest.fixture
def client(options):
    return Client()
