import os

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from pydantic_ai import Agent, InstrumentationSettings, RunContext
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from sandtrail import Sandbox, SpanExporter
from sandtrail.adapters.pydantic_ai import SandtrailBackend, SandtrailWorkspace
from tests.support import PLAIN_USER
from tests.system.adapters.conftest import clean_environment

SCRIPT = [
    [ToolCallPart("shell", {"command": f"touch {name}"}) for name in "ab"],
    [ToolCallPart("remove", {"path": "a"})],
    [TextPart("Done.")],
]


async def shell(ctx: RunContext, command: str) -> str:
    return (await ctx.workspace.run(command, shell=True)).stdout


async def remove(ctx: RunContext, path: str) -> str:
    await ctx.workspace.remove(path)
    return "removed"


@pytest.mark.parametrize("is_traced", [False, True])
def test_an_agent(box, only_run, is_traced):
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(SpanExporter()))
    tracing = [Instrumentation(settings=InstrumentationSettings(tracer_provider=provider))]
    scripted = FunctionModel(lambda said, _: ModelResponse(SCRIPT[len(said) // 2]))
    capabilities = [SandtrailWorkspace(box), *tracing * is_traced]
    agent = Agent(scripted, tools=[shell, remove], capabilities=capabilities)
    assert agent.run_sync("Keep only b.").output == "Done."

    (*touches, removal), shown = only_run(box.id)
    assert {step.input[-3]: step.effects.created for step in touches} == {
        name: [f"/workspace/{name}"] for name in "ab"
    }
    assert (removal.name, removal.output) == ("remove", "removed")
    assert removal.effects.deleted == ["/workspace/a"]
    assert "Keep only b." in shown
    assert "pwd" not in shown


class TestConformance(WorkspaceBackendSuite):
    """Pydantic AI's own suite. Its rules share one sandbox, but for those that make their own."""

    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture(scope="class")
    @classmethod
    def shared(cls, shared_home, tmp_path_factory):
        folder = tmp_path_factory.mktemp("conformance")
        if not os.geteuid():  # the rule on permissions skips itself for root
            os.chown(folder, PLAIN_USER, PLAIN_USER)
        with pytest.MonkeyPatch.context() as patch:
            clean_environment(patch, shared_home)
            with Sandbox(folder) as box:
                yield box

    @pytest.fixture
    def backend(self, shared):
        return SandtrailBackend(shared)

    @pytest.fixture
    def boxes(self):
        yield (made := {})
        for box in made.values():
            box.stop()

    @pytest.fixture
    def fresh_backend(self, options, boxes):
        def make():
            box = Sandbox(**options)
            boxes[backend := SandtrailBackend(box)] = box
            return backend

        return make

    @pytest.fixture
    def attach_backend(self):
        return SandtrailBackend

    @pytest.fixture
    def destroy_environment(self, boxes):
        async def destroy(backend):
            boxes[backend].stop()

        return destroy
