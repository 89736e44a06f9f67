"""A LangChain agent, with its shell tool in a sandbox. Prints the trace id.

pip install langchain langchain-openai openinference-instrumentation-langchain
OPENAI_API_KEY=... python with_langchain.py MODEL TASK
"""

import sys

from langchain.agents import create_agent
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import sandtrail

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(sandtrail.SpanExporter()))
LangChainInstrumentor().instrument(tracer_provider=provider)


def main(model: str, task: str) -> None:
    with sandtrail.Sandbox() as box:

        @tool
        def shell(command: str) -> str:
            """Run a shell command in the project's folder."""
            result = box.run(command, timeout=60)
            return result.stdout + result.stderr

        agent = create_agent(ChatOpenAI(model=model, use_responses_api=False), tools=[shell])
        with provider.get_tracer(__name__).start_as_current_span("task") as span:
            agent.invoke({"messages": [{"role": "user", "content": task}]})
    print(f"{span.get_span_context().trace_id:032x}")


main(*sys.argv[1:])
