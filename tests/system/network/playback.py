"""A scripted model for real coding agents. It plays the conversation whose prompt it is given.

A conversation is a list of turns, and a turn is a list of [tool, arguments] to call at once.
"""

import hashlib
import json

from scripted_model import aws_message, messages_events, responses_events

LAST_WORDS = "That is all done."
_ACCOUNT = {
    "id": "made-up",
    "workspace_backend_origin": "https://chatgpt.com",
    "account_routing_override": "NO_CONSTRAINT",
}
# What the agents must get before they ask the model, by the last part of the path.
SIDE_ANSWERS = {
    "hello": {"message": "hello"},
    "models": {"models": []},
    "inference-profiles": {"inferenceProfileSummaries": []},
    "check": {"accounts": [_ACCOUNT]},
}


def _calls(request, conversations):
    said = request.get("messages") or request["input"]
    asked = json.dumps([_words(m["content"]) for m in said if m.get("role") == "user"])
    asked += json.dumps([m["content"] for m in said if m.get("author") == "/root"])  # a sub-agent's
    prompt = max(conversations, key=asked.rfind)
    if prompt not in asked or not (request.get("tools") or "additional_tools" in json.dumps(said)):
        return []  # the agent asks for a title, or the like
    mark, history = hashlib.sha256(prompt.encode()).hexdigest()[:8], json.dumps(said)
    for number, turn in enumerate(conversations[prompt]):
        if f"_{mark}_{number}_" not in history:
            return [(f"toolu_{mark}_{number}_{n}", *call) for n, call in enumerate(turn)]
    return []


def _words(content):
    return content if isinstance(content, str) else [part.get("text") for part in content]


def _item(call_id, name, given):
    namespace, _, name = name.rpartition(".")
    item = {"id": f"item_{call_id}", "call_id": call_id, "name": name}
    item |= {"namespace": namespace} if namespace else {}
    if isinstance(given, str):
        return item | {"type": "custom_tool_call", "input": given}
    return item | {"type": "function_call", "arguments": json.dumps(given)}


def _gemini(request, conversations):
    """Its calls have no ids, so the turns are counted."""
    said = json.dumps(request["contents"])
    turns = conversations.get(max(conversations, key=said.rfind)) if request.get("tools") else []
    done = sum(turn["role"] == "model" for turn in request["contents"])
    calls = [call for turn in turns[done : done + 1] for call in turn]
    parts = [{"functionCall": {"name": name, "args": given}} for name, given in calls]
    content = {"role": "model", "parts": parts or [{"text": LAST_WORDS}]}
    usage = {"promptTokenCount": 30, "candidatesTokenCount": 7, "totalTokenCount": 37}
    return {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}


def stream(path, request, conversations):
    if "contents" in request:
        return [f"data: {json.dumps(_gemini(request, conversations))}\r\n\r\n".encode()]
    calls = _calls(request, conversations)
    digest = hashlib.sha256(json.dumps(request).encode()).hexdigest()[:16]
    answer = {"id": f"msg_{digest}", "model": request.get("model", "scripted")}
    usage = {"input_tokens": 30, "output_tokens": 7, "total_tokens": 37}
    if "/responses" in path:
        text = {"type": "output_text", "text": LAST_WORDS}
        words = {"type": "message", "id": f"msg_{digest}", "role": "assistant", "content": [text]}
        output = [_item(*call) for call in calls] or [words]
        events = responses_events(answer | {"output": output, "usage": usage})
    else:
        content = [
            {"type": "tool_use", "id": id, "name": name, "input": given}
            for id, name, given in calls
        ]
        answer |= {"type": "message", "role": "assistant", "usage": usage}
        events = messages_events(
            answer | {"content": content or [{"type": "text", "text": LAST_WORDS}]}
        )
    if path.endswith("/invoke-with-response-stream"):
        return map(aws_message, events)
    return (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)
