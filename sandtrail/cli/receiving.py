"""Commands that take in what an agent says about itself."""

import argparse
import gzip
import io
import json
import os
import re
import signal
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from sandtrail.cli import output
from sandtrail.cli.arguments import KEY, argument, takes
from sandtrail.home.config import load_config
from sandtrail.home.layout import Home
from sandtrail.model.errors import SandtrailError
from sandtrail.model.events import COMMAND_IN_SANDBOX
from sandtrail.model.text import count
from sandtrail.record.journal import JournalWriter, Kind
from sandtrail.record.redaction import Redactor
from sandtrail.spans.hooks import MAX_HOOK_BYTES, Hook, hook_settings, span_on_the_host
from sandtrail.spans.privacy import Privacy

MAX_IMPORT_BYTES: Final = 256 * 1024 * 1024
_NEXT_VALUE: Final = re.compile(r"[^\s\ufeff]")
_HOOK_SECONDS: Final = 2
_SETTINGS_FILES: Final = {"claude": ".claude/settings.json", "codex": ".codex/hooks.json"}


@takes(
    argument(
        "--settings",
        "print the settings that make an agent inside a sandbox call this",
        nargs="?",
        const="claude",
        choices=list(_SETTINGS_FILES),
    )
)
def hook(arguments: argparse.Namespace) -> int:
    """On the host. It exits 0 and keeps stdout empty whatever happens: an agent obeys both."""
    if arguments.settings:
        print(json.dumps(hook_settings(f"{COMMAND_IN_SANDBOX} hook", arguments.settings), indent=2))
        output.say(f"put this in the workspace's {_SETTINGS_FILES[arguments.settings]}")
        return 0
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.alarm(_HOOK_SECONDS)
    try:
        _journal_hook(sys.stdin.buffer.read(MAX_HOOK_BYTES))
    except Exception as error:
        output.say(f"this hook was not recorded: {error}")
    return 0


def _journal_hook(body: bytes) -> None:
    home, traceparent = Home.open(), os.environ.get("TRACEPARENT")
    if home.system:
        from sandtrail.sdk.client import Client  # an agent waits for each hook to start

        Client().send_hook(body, traceparent)
    elif span := span_on_the_host(Hook.parse(body), traceparent):
        config = load_config(home.config)
        privacy = Privacy(
            Redactor(home.fingerprint_key(), config.redact), config.store_prompts, True
        )
        with home.owner.acting():
            JournalWriter(home.new_span_journal(), Kind.SPANS, [privacy.cleaned(span, {})]).close()


@takes(KEY, argument("files FILE", "may be gzipped; - is stdin", nargs="+"))
def import_(arguments: argparse.Namespace) -> int:
    # Imported late, so that `hook` starts quickly.
    from sandtrail.cli.evidence import import_bundle
    from sandtrail.evidence.bundle import is_bundle
    from sandtrail.sdk.client import Client
    from sandtrail.spans.importing import requests_of

    bundles = [name for name in arguments.files if arguments.key or is_bundle(Path(name))]
    others = [name for name in arguments.files if name not in bundles]
    # Every file is read before any is sent, so that a bad one changes nothing.
    requests = [
        request
        for name in others
        for request in requests_of(list(_documents(_text_of(name), name)), name)
    ]
    for name in bundles:
        import_bundle(Path(name), arguments.key)
    if not others:
        return 0
    client, traces = Client(), dict[str, None]()
    total = rejected = 0
    for body, trace_ids in requests:
        answer = json.loads(client.send_spans(body, "application/json"))
        rejected += int(answer.get("partialSuccess", {}).get("rejectedSpans", 0))
        total += len(trace_ids)
        traces |= dict.fromkeys(trace_ids)
    hint = f"; try `sandtrail show {next(iter(traces))}`" if total > rejected else ""
    several = f" of {len(traces):,} traces" if len(traces) > 1 and not rejected else ""
    output.say(f"imported {count(total - rejected, 'span')}{several}{hint}")
    if rejected:
        raise SandtrailError(f"left out {count(rejected, 'span')} without valid ids in hex")
    return 0


def _text_of(name: str) -> str:
    with sys.stdin.buffer if name == "-" else open(name, "rb") as file:
        raw = file.read(MAX_IMPORT_BYTES + 1)
    try:
        if raw.startswith(b"\x1f\x8b"):
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_IMPORT_BYTES + 1)
        if len(raw) > MAX_IMPORT_BYTES:
            raise SandtrailError(f"{name} holds more than 256 MiB; split it")
        return raw.decode(json.detect_encoding(raw))
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise SandtrailError(f"{name} is not JSON in UTF-8, plain or gzipped: {error}") from error


def _documents(text: str, name: str) -> Iterator[Any]:
    """One JSON value, one a line as the OpenTelemetry Collector writes them, or a list."""
    decoder, position = json.JSONDecoder(), 0
    while start := _NEXT_VALUE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            rest = text[start.start() :]
            if position and "\n" not in rest:  # an agent may be writing that line now
                raise SandtrailError(
                    f"{name} ends within a line; let its writer finish, or remove that line"
                ) from error
            raise SandtrailError(f"{name} is not valid JSON: {error}") from error
        yield from value if isinstance(value, list) else [value]
