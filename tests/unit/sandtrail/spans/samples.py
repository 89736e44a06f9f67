"""Made-up transcripts, in the shapes that real ones have."""

import json


def at(second):
    return f"2026-01-05T09:{second // 60:02}:{second % 60:02}Z"


def as_lines(lines):
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def claude(*lines, session="one"):
    return [{"sessionId": session, "timestamp": at(n)} | line for n, line in enumerate(lines)]


def user(content, **flags):
    return {"type": "user", "message": {"content": content}, **flags}


def reply(message_id, block, made=1, model="m", **flags):
    usage = {"input_tokens": 2, "cache_read_input_tokens": 40, "output_tokens": made}
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    message = {"id": message_id, "model": model, "content": [block], "usage": usage}
    return {"type": "assistant", "message": message, **flags}


def use(call_id):
    return {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": "make"}}


def result(call_id, content, **flags):
    return user([{"type": "tool_result", "tool_use_id": call_id, "content": content, **flags}])


def codex(*rows, **header):
    rows = (("session_meta", {"id": "thread"} | header), *rows)
    return [{"timestamp": at(n), "type": k, "payload": p} for n, (k, p) in enumerate(rows)]


def event(kind, **fields):
    return "event_msg", {"type": kind, **fields}


def item(kind, **fields):
    return "response_item", {"type": kind, **fields}


def says(text, role="assistant"):
    return item("message", role=role, content=[{"type": "output_text", "text": text}])


def calls(call_id):
    return item("function_call", call_id=call_id, name="shell", arguments='{"command": "make"}')


def gives(call_id, output):
    return item("function_call_output", call_id=call_id, output=output)


def counts(last, total):
    usage = {"last_token_usage": last, "total_token_usage": total}
    info = {name: {"input_tokens": n, "output_tokens": n // 10} for name, n in usage.items()}
    return event("token_count", info=info)


CONTEXT = "turn_context", {"model": "m"}
ASKS = event("user_message", message="Build it")
