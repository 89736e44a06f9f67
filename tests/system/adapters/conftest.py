import os

import pytest

from sandtrail import Client, Sandbox
from tests.support import runsc_under_test, server_variables

# No library may call home.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_OFFLINE="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_BANNER="1",
)
_LEFT_OUT = (
    "SANDTRAIL_", "OTEL_", "SUDO_", "TRACEPARENT", "OPENAI_", "INSPECT_", "ANTHROPIC_", "CLAUDE",
)  # fmt: skip


def clean_environment(patch, home):
    own = {"SANDTRAIL_HOME": str(home), "SANDTRAIL_RUNSC": runsc_under_test()}
    for name in [*os.environ]:
        if name.startswith(_LEFT_OUT):
            patch.delenv(name)
    for name, value in (own | server_variables(home)).items():
        patch.setenv(name, value)


@pytest.fixture
def options(sandtrail, monkeypatch):
    clean_environment(monkeypatch, sandtrail.home)
    return {"workspace": sandtrail.workspace}


@pytest.fixture
def box(options):
    with Sandbox(**options) as started:
        yield started


@pytest.fixture
def client(options):
    return Client()


@pytest.fixture
def only_run(sandtrail, client):
    """Gives the tool calls of a sandbox's one trace, by their tool, and what `show` prints."""

    def look(ref):
        calls = client.account(ref).calls
        # A kernel, and Claude Code's own process, start in a trace that Sandtrail makes up.
        (trace_id,) = {c.trace_id for c in calls if c.trace_given} or {c.trace_id for c in calls}
        shown = sandtrail("show", trace_id, "--all").stdout
        print(shown)  # to be seen if the test fails, or with -s
        steps = [step for step in client.account(trace_id).steps if step.kind in ("tool", "span")]
        return steps, shown

    return look
