"""The OpenAI Agents SDK, with its shell tool in a sandbox. Prints the trace id.

pip install openai-agents openinference-instrumentation-openai-agents
OPENAI_API_KEY=... python with_openai_agents.py MODEL TASK
"""

import asyncio
import sys

from agents import Agent, Runner, function_tool, set_default_openai_api
from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import sandtrail

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(sandtrail.SpanExporter()))
OpenAIAgentsInstrumentor().instrument(tracer_provider=provider)
set_default_openai_api("chat_completions")


async def main(model: str, task: str) -> None:
    async with sandtrail.AsyncSandbox() as box:

        @function_tool
        async def shell(command: str) -> str:
            """Run a shell command in the project's folder."""
            result = await box.run(command, timeout=60)
            return result.stdout + result.stderr

        with provider.get_tracer(__name__).start_as_current_span("task") as span:
            await Runner.run(Agent(name="coder", model=model, tools=[shell]), task)
    print(f"{span.get_span_context().trace_id:032x}")


asyncio.run(main(*sys.argv[1:]))
