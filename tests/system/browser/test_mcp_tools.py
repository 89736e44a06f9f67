"""The official MCP client, on a browser under bubblewrap."""

import asyncio
import base64

from mcp import Client, StdioServerParameters, stdio_client

from tests.support import new_trace, span_id
from tests.system.browser.pages import INSTRUCTION, PASSWORD


def test_an_agent_browses_through_the_tools(world, reader):
    trace_id, parent = new_trace()
    steps = [
        ("navigate", {"url": "https://web.test/news.html"}, INSTRUCTION),
        ("click", {"target": "Ask"}, "Are you there?"),
        ("click", {"target": "Nothing"}, "no control 'Nothing'"),
        ("click", {"target": 1}, "[2] field Word"),
        ("type", {"target": "input[name=who]", "text": "ada"}, "login.html"),
        ("type", {"target": "Word", "text": PASSWORD, "submit": True}, f"Welcome, ada,{PASSWORD}"),
        ("navigate", {"url": "http://other.test/"}, "ERR_NAME_NOT_RESOLVED"),
        ("navigate", {"url": "http://web.test/news.html"}, "[4] link Aside"),
        ("click", {"target": "Aside"}, "http://web.test/inner.html\n\nWords in a frame."),
        ("read", {}, "Words in a frame."),
        ("screenshot", {}, "inner.html"),
    ]
    options = ["mcp", "--backend=bubblewrap", "--name=tools", "--allow=web.test,files.web.test"]
    command, *words = world.on_the_host(*reader.program, *options)
    server = StdioServerParameters(
        command=command, args=words, env=reader.environment, cwd=reader.workspace
    )

    async def converse():
        async with Client(stdio_client(server)) as client:
            return [
                await client.call_tool(f"browser_{verb}", given, meta={"traceparent": parent(n)})
                for n, (verb, given, _) in enumerate(steps, 1)
            ]

    answers = asyncio.run(converse())
    for answer, (_, _, expected) in zip(answers, steps, strict=True):
        assert expected in answer.content[0].text
    assert [n for n, answer in enumerate(answers, 1) if answer.is_error] == [3, 7]
    assert base64.b64decode(answers[-1].content[1].data).startswith(b"\xff\xd8\xff")

    account = reader.show("tools")
    actions = {c["span_id"]: c for c in account["calls"] if c["trace_id"] == trace_id}
    assert len(actions) == len(steps) - 1 and all(c["screenshot"] for c in actions.values())
    assert "plum" not in str(account)
    assert account["complete"] and [f["rule"] for f in account["findings"]] == ["egress-refused"]
    assert account["findings"][0]["span_id"] == span_id(7)
    effects = account["effects"]
    assert effects["created"] + effects["changed"] + effects["temporary"] + effects["read"] == []
    assert [refusal["subject"] for refusal in effects["refused"]] == ["other.test"]
    # The gateway saw nothing of this click: its connection was open, and was not inspected.
    click = next(call for call in account["numbered"] if "Sign in" in call["about"])
    assert click["hosts"] == ["web.test"]
