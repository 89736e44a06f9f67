"""A scripted model in three APIs. It asks for two commands at once, and then says "done"."""

import base64
import json
import struct
import zlib

PAUSE = "wait until the first event has arrived"


def commands(api):
    return [f"echo {n} > {api}-{n}.txt" for n in (1, 2)]


def _script(path, request):
    api = {"completions": "chat"}.get(last := path.rpartition("/")[2], last)
    api += "-streamed" * bool(request.get("stream"))
    has_results = f"call-{api}" in json.dumps(request)
    calls = [(f"call-{api}-{n}", {"command": command}) for n, command in enumerate(commands(api))]
    return api.partition("-")[0], [] if has_results else calls


def whole(path, request):
    api, calls = _script(path, request)
    common = {"id": "answer", "model": request["model"]}
    if api == "chat":
        asked = [
            {
                "id": id,
                "type": "function",
                "function": {"name": "shell", "arguments": json.dumps(given)},
            }
            for id, given in calls
        ]
        message = {"role": "assistant", "content": None if calls else "done", "tool_calls": asked}
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": "tool_calls" if calls else "stop",
        }
        return common | {
            "choices": [choice],
            "usage": {"prompt_tokens": 30, "completion_tokens": 7},
        }
    if api == "responses":
        output = [
            {
                "type": "function_call",
                "call_id": id,
                "name": "shell",
                "arguments": json.dumps(given),
            }
            for id, given in calls
        ] or [{"type": "message", "content": [{"type": "output_text", "text": "done"}]}]
        return common | {"output": output, "usage": {"input_tokens": 30, "output_tokens": 7}}
    content = [
        {"type": "tool_use", "id": id, "name": "shell", "input": given} for id, given in calls
    ]
    usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 7}
    content = content or [{"type": "text", "text": "done"}]
    return common | {"type": "message", "role": "assistant", "content": content, "usage": usage}


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat_events(answer):
    (choice,) = answer["choices"]
    deltas = [{"role": "assistant", "content": choice["message"]["content"]}]
    for index, call in enumerate(choice["message"]["tool_calls"]):
        first, second = _halves(call["function"]["arguments"])
        opening = call | {"index": index, "function": {"name": "shell", "arguments": first}}
        deltas += [
            {"tool_calls": [part]}
            for part in (opening, {"index": index, "function": {"arguments": second}})
        ]
    yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    yield {"choices": [], "usage": answer["usage"]}


def responses_events(answer):
    yield {"type": "response.created", "response": answer | {"output": [], "usage": None}}
    for item in answer["output"]:
        yield {"type": "response.output_item.added", "item": item | {"arguments": ""}}
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": answer}


def messages_events(answer):
    usage = answer["usage"] | {"output_tokens": 1}
    yield {"type": "message_start", "message": answer | {"content": [], "usage": usage}}
    for index, block in enumerate(answer["content"]):
        is_tool = block["type"] == "tool_use"
        empty = block | ({"input": {}} if is_tool else {"text": ""})
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for half in _halves(json.dumps(block["input"]) if is_tool else block["text"]):
            kind, key = ("input_json_delta", "partial_json") if is_tool else ("text_delta", "text")
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": kind, key: half},
            }
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if is_tool else "end_turn"},
        "usage": {"output_tokens": 7},
    }
    yield {"type": "message_stop"}


def aws_message(payload, kind="chunk", message_type="event"):
    """One message of Bedrock's binary stream."""
    if kind == "chunk":
        payload = {"bytes": base64.b64encode(json.dumps(payload).encode()).decode()}
    named = {":message-type": message_type, f":{message_type}-type": kind}
    headers = b"".join(
        b"%c%s\7\0%c%s" % (len(name), name.encode(), len(value), value.encode())
        for name, value in named.items()
    )
    body = headers + json.dumps(payload).encode()
    prelude = struct.pack(">II", len(body) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + body
    return message + struct.pack(">I", zlib.crc32(message))


def stream(path, request, released=None):
    api = _script(path, request)[0]
    events = {"chat": _chat_events, "responses": responses_events, "messages": messages_events}
    for number, event in enumerate(events[api](whole(path, request))):
        name = f"event: {event['type']}\n" if "type" in event else ""
        yield f"{name}data: {json.dumps(event)}\n\n".encode()
        if not number and PAUSE in json.dumps(request) and not released.acquire(timeout=30):
            return
    if api == "chat":
        yield b"data: [DONE]\n\n"
