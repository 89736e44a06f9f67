"""Driven by the official MCP client."""

import asyncio
import base64

from mcp import Client, StdioServerParameters, stdio_client

from tests.support import W, new_name, new_trace, span_id

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def talk(sandtrail, options, calls):
    server = StdioServerParameters(
        command=sandtrail.program[0],
        args=["mcp", *options],
        env=sandtrail.environment,
        cwd=sandtrail.workspace,
    )

    async def converse():
        async with Client(stdio_client(server)) as client:
            tools = (await client.list_tools()).tools
            return tools, [
                await client.call_tool(name, given, meta=meta) for name, given, meta in calls
            ]

    return asyncio.run(converse())


def test_an_agent_works_through_it_and_an_assistant_reads_the_record(sandtrail):
    name, (trace_id, parent) = new_name(), new_trace()
    picture = f"import base64, IPython.display as d; open('b', 'w').close(); d.Image(base64.b64decode('{PIXEL}'))"
    asked = [
        ("write_file", {"path": "a", "content": "hi"}),
        ("run_command", {"command": "cat a; mv a c; exit 3"}),
        ("run_code", {"code": picture}),
        ("read_file", {"path": "a"}),
    ]
    calls = [(*call, {"traceparent": parent(number)}) for number, call in enumerate(asked, 1)]
    _, (_, command, cell, missing) = talk(sandtrail, [f"--name={name}"], calls)
    assert (command.is_error, command.content[0].text) == (True, "hi\n[exit 3]")
    assert base64.b64decode(cell.content[1].data) == base64.b64decode(PIXEL)
    assert missing.is_error and "No such file" in missing.content[0].text
    account = sandtrail.show(trace_id)
    assert account["sandboxes"][0]["state"] == "finished"
    created = {step["span_id"]: step["effects"]["created"] for step in account["steps"]}
    assert (created[span_id(1)], created[span_id(3)]) == ([f"{W}/a"], [f"{W}/b"])

    questions = {
        "list_sandboxes": ({}, name),
        "show": ({"ref": trace_id}, "a → c"),
        "events": ({"ref": name, "kind": "file.rename"}, "/workspace/c"),
        "touched": ({"ref": name, "path_or_host": "b"}, "yes"),
        "findings": ({"ref": name}, "none"),
        "search": ({"text": "mv a c"}, name),
        "diff": ({"ref": name}, "+hi"),
        "blame": ({"ref": name, "path": "c"}, "1│ hi"),
        "why": ({"ref_or_finding": name, "call": "2"}, "no prompt is on record"),
        "sql": ({"query": "DROP TABLE events"}, "only reads"),
    }
    tools, answers = talk(
        sandtrail,
        ["--investigate"],
        [(tool, given, None) for tool, (given, _) in questions.items()],
    )
    assert {tool.name for tool in tools} == set(questions) and all(
        tool.annotations.read_only_hint for tool in tools
    )
    for answer, (_, expected) in zip(answers, questions.values(), strict=True):
        assert expected in answer.content[0].text
