"""A small coding agent whose shell is a Sandtrail sandbox. It prints its answer and its trace id.

Usage: OPENAI_BASE_URL=... OPENAI_API_KEY=... python agent.py WORKSPACE MODEL
"""

import json
import os
import sys
from typing import Any

import openai
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import sandtrail

TASK = "The test in this project fails. Fix it."
MAX_TURNS = 12
SHELL: Any = {
    "type": "function",
    "function": {
        "name": "shell",
        "description": "Run a shell command in the project's folder.",
        "parameters": {
            "type": "object",
            "properties": {"command": {"type": "string"}},
            "required": ["command"],
        },
    },
}

provider = TracerProvider(resource=Resource.create({"service.name": "demo-agent"}))
provider.add_span_processor(BatchSpanProcessor(sandtrail.SpanExporter()))
if {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"} & os.environ.keys():
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))  # the tracing you have
OpenAIInstrumentor().instrument(tracer_provider=provider)
tracer = provider.get_tracer(__name__)


def use_shell(box: sandtrail.Sandbox, call: Any) -> str:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "shell",
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.call.arguments": call.function.arguments,
    }
    with tracer.start_as_current_span("execute_tool shell", attributes=attributes):
        # This is all it takes: the command's effects now belong to the span above.
        result = box.run(json.loads(call.function.arguments)["command"], timeout=60)
    return f"{result.stdout}{result.stderr}[exit {result.exit_code}]"


def work(box: sandtrail.Sandbox, model: str) -> str:
    client = openai.OpenAI()
    messages: list[Any] = [{"role": "user", "content": TASK}]
    for _ in range(MAX_TURNS):
        completion = client.chat.completions.create(model=model, messages=messages, tools=[SHELL])
        message = completion.choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls:
            output = use_shell(box, call)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": output})
    return "I ran out of turns."


if __name__ == "__main__":
    workspace, model = sys.argv[1:]
    root = {"gen_ai.operation.name": "invoke_agent"}
    try:
        with (
            tracer.start_as_current_span("invoke_agent demo", attributes=root) as span,
            sandtrail.Sandbox(workspace, name="demo") as box,
        ):
            print(work(box, model))
    except (sandtrail.SandtrailError, openai.OpenAIError) as error:
        sys.exit(str(error))
    print(f"{span.get_span_context().trace_id:032x}")
