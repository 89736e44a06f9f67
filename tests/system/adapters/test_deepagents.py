import asyncio

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from sandtrail import SpanExporter
from sandtrail.adapters.deepagents import SandtrailBackend

NOTES = "/workspace/notes.txt"
SCRIPT = [
    [("advice", {})],
    [("write_file", {"file_path": NOTES, "content": "draft\n"})],
    [("edit_file", {"file_path": NOTES, "old_string": "draft", "new_string": "done"})],
    [("read_file", {"file_path": NOTES})],
    [("execute", {"command": f"touch {name}"}) for name in "ab"],
]


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def advice() -> str:
    """Gives advice, without the sandbox."""
    return "Write notes.txt."


@pytest.fixture
def tracing(request, options):
    if request.param:
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(SpanExporter()))
        LangChainInstrumentor().instrument(tracer_provider=provider)
        request.addfinalizer(LangChainInstrumentor().uninstrument)


@pytest.mark.parametrize(
    ("is_async", "tracing"), [(False, False), (True, False), (False, True)], indirect=["tracing"]
)
def test_a_deep_agent(box, only_run, is_async, tracing):
    replies = [
        AIMessage("", tool_calls=[{"name": n, "args": a, "id": f"{n}{a}"} for n, a in turn])
        for turn in SCRIPT
    ]
    model = Scripted(messages=iter([*replies, AIMessage("Done.")]))
    agent = create_deep_agent(model, [advice], backend=SandtrailBackend(box))
    asked = {"messages": [{"role": "user", "content": "Take notes."}]}
    answer = asyncio.run(agent.ainvoke(asked)) if is_async else agent.invoke(asked)
    assert answer["messages"][-1].text == "Done."

    (advised, write, edit, read, *touches), shown = only_run(box.id)
    assert (advised.name, advised.effects) == ("advice", None)
    assert "Write notes.txt." in advised.output
    assert write.effects.created == edit.effects.changed == [NOTES]
    assert "done" in read.output
    assert sorted(step.effects.created for step in touches) == [["/workspace/a"], ["/workspace/b"]]
    assert "Take notes." in shown
    assert f"edit {NOTES}" in shown
    assert "base64" not in shown
