"""An agent with no instrumentation, on the real clients. It runs inside the sandbox."""

import json
import subprocess

import anthropic
import openai

PROMPT = {"role": "user", "content": "make two files"}
gpt = openai.OpenAI(base_url="https://model.test/v1", max_retries=0)
claude = anthropic.Anthropic(base_url="https://model.test", max_retries=0)


def run(arguments):
    command = (json.loads(arguments) if isinstance(arguments, str) else arguments)["command"]
    return f"exit {subprocess.run(command, shell=True).returncode}"


def chat(streamed, history):
    if streamed:
        calls = {}
        for chunk in gpt.chat.completions.create(model="scripted", messages=history, stream=True):
            for part in (chunk.choices and chunk.choices[0].delta.tool_calls) or ():
                calls.setdefault(part.index, [part.id, ""])[1] += part.function.arguments
        calls = calls.values()
    else:
        answer = gpt.chat.completions.create(model="scripted", messages=history)
        calls = [
            (call.id, call.function.arguments) for call in answer.choices[0].message.tool_calls
        ]
    return [{"role": "tool", "tool_call_id": id, "content": run(given)} for id, given in calls]


def responses(streamed, history):
    answer = gpt.responses.create(model="scripted", input=history, stream=streamed)
    items = (e.item for e in answer if e.type.endswith("item.done")) if streamed else answer.output
    return [
        {"type": "function_call_output", "call_id": item.call_id, "output": run(item.arguments)}
        for item in items  # each as soon as it has arrived
        if item.type == "function_call"
    ]


def messages(streamed, history):
    asked = {"model": "scripted", "max_tokens": 100, "messages": history}
    if streamed:
        with claude.messages.stream(**asked) as stream:
            answer = stream.get_final_message()
    else:
        answer = claude.messages.create(**asked)
    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": run(block.input)}
        for block in answer.content
        if block.type == "tool_use"
    ]
    return [{"role": "user", "content": results}] * bool(results)


for turn in (chat, responses, messages):
    for streamed in (False, True):
        history = [PROMPT]
        while results := turn(streamed, history):
            history += results
