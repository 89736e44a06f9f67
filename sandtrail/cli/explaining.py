"""`sandtrail explain`: the only command that sends a record anywhere, and only where it is told."""

import argparse
import http.client
import json
import os
import urllib.request
from typing import Any, Final

from sandtrail.cli import explanation, output
from sandtrail.cli.arguments import JSON, REF, argument, switch, takes
from sandtrail.cli.reading import new_client
from sandtrail.model.errors import SandtrailError
from sandtrail.model.text import count, printable
from sandtrail.summary.render import Room
from sandtrail.summary.render_account import render_account

_SECONDS: Final = 300
_MAX_ANSWER_BYTES: Final = 4 * 1024 * 1024


@takes(
    REF,
    argument("question QUESTION", nargs="?", default="What happened, and what matters most?"),
    JSON,
    argument("--base-url", "an OpenAI-style endpoint; uses $SANDTRAIL_MODEL_KEY"),
    argument("--model"),
    switch("--print-request", "print it, and send nothing"),
)
def explain(arguments: argparse.Namespace) -> int:
    if not (arguments.print_request or (arguments.base_url and arguments.model)):
        raise SandtrailError("name the model to ask, with --base-url and --model; nothing was sent")
    client = new_client()
    account = client.account(arguments.ref)
    wanted = {(f.sandbox_id, seq) for f in account.findings for seq in f.events[:10]}
    lines = explanation.citable(client.events(arguments.ref), wanted, len(account.sandboxes) > 1)
    request = "\n".join(
        [
            *render_account(account, Room(160, 30, 6)),
            "\nEvents:",
            *(f"[{number}] {line}" for number, line in lines.items()),
            f"\nQuestion: {arguments.question}",
        ]
    )
    if arguments.print_request:
        print(request)
        return 0
    statements = explanation.checked_statements(_ask(arguments, request), lines)
    for statement in statements:
        if arguments.json:
            output.print_json(statement)
            continue
        mark = f"UNSUPPORTED ({statement.unsupported}): " if statement.unsupported else ""
        print(printable(f"{mark}{statement.text}"))
        output.print_lines(f"    [{n}] {lines[n]}" for n in statement.events[:5] if n in lines)
    unsupported = sum(bool(statement.unsupported) for statement in statements)
    output.say(
        f"a model wrote these {count(len(statements), 'statement')}; {unsupported} unsupported"
    )
    return 0


def _ask(arguments: argparse.Namespace, request: str) -> str:
    messages = [
        {"role": "system", "content": explanation.INSTRUCTIONS},
        {"role": "user", "content": request},
    ]
    url = arguments.base_url.rstrip("/") + "/chat/completions"
    try:
        if not url.startswith(("http://", "https://")):
            raise ValueError("it must start with http:// or https://")
        body = json.dumps({"model": arguments.model, "messages": messages}).encode()
        call = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        if key := os.environ.get("SANDTRAIL_MODEL_KEY"):
            call.add_unredirected_header("Authorization", f"Bearer {key}")
        with urllib.request.urlopen(call, timeout=_SECONDS) as answer:
            document: Any = json.loads(answer.read(_MAX_ANSWER_BYTES))
        return str(document["choices"][0]["message"]["content"])
    except (OSError, ValueError, LookupError, TypeError, http.client.HTTPException) as error:
        raise SandtrailError(
            f"{url} gave no answer ({error}); it must speak OpenAI's chat API, "
            "with its key in $SANDTRAIL_MODEL_KEY"
        ) from error
