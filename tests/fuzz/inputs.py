"""What the targets start from, and the changes that a blind byte mutator would rarely make."""

import gzip
import json
import re
import ssl
import stat
from contextlib import suppress
from pathlib import Path

from dnslib import DNSRecord
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sandtrail.protocol.frames import Frame
from sandtrail_runner.backends.firecracker.archive import header
from sandtrail_runner.backends.firecracker.protocol import MESSAGE
from sandtrail_runner.network.gateway.databases.mysql_packets import packet
from sandtrail_runner.network.gateway.databases.postgresql_answers import message
from tests.fuzz.harness import SECRET
from tests.support import otlp_json, otlp_span, tool_span
from tests.system.network import scripted_model
from tests.unit.probes import streams
from tests.unit.probes.builders import NEXT

CASES = Path(__file__).parent / "cases"
MAX_INPUT_BYTES = 128 * 1024

_GENERATORS = {"seccheck": streams.from_gvisor, "guest_records": streams.from_the_probes}
_JSON_SCALAR = re.compile(rb'(?<=[:,\[])\s?(?:"(?:[^"\\]|\\.){0,200}"(?!:)|-?\d+|null|true|false)')
_ODD_VALUES = [
    b"null", b"true", b"-1", b"1e999", b"NaN", b"9" * 30, b"9" * 5000, b'""', b'"\\ud800"',
    b"[]", b"{}", b"[[]]", b'{"\\udc80":[1]}', b'"[\\"\\\\ud800\\"]"',
]  # fmt: skip
_ODD_BYTES = [
    b"\0",
    b"\xff",
    b"\xff" * 8,
    b"--",
    b"=--\0",
    b"..",
    b"/",
    b"\r\n",
    "²٣".encode(),
    NEXT,
]


def kept_cases(name):
    """Recorded streams, and inputs that once showed a fault."""
    return {
        path.stem: gzip.decompress(path.read_bytes()) for path in sorted(CASES.glob(f"{name}/*.gz"))
    }


def starting_inputs(name):
    generate = _GENERATORS.get(name)
    generated = [generate(seed, steps=12) for seed in range(30)] if generate else []
    return [*_made_inputs().get(name, []), *generated, *kept_cases(name).values()]


def mutated(data, chance):
    start = chance.randrange(len(data) + 1)
    end = start + chance.randrange(12)
    way = chance.randrange(10)
    if way < 4 and (scalars := list(_JSON_SCALAR.finditer(data))):
        start, end = chance.choice(scalars).span()
        new = chance.choice(_ODD_VALUES) if way else nested(chance.randrange(900, 1000))
    elif way == 4:  # which shows up work that grows faster than its input
        new = data[start:end] * chance.choice([2, 50, 60_000 // max(1, end - start)])
    elif way == 5:
        pieces = data.split(NEXT)
        pieces[chance.randrange(len(pieces))] = chance.choice(pieces)
        return NEXT.join(pieces)[:MAX_INPUT_BYTES]
    elif way < 8:
        new = chance.choice(_ODD_BYTES)
        end = start + chance.choice([0, len(new)])
    else:
        new, end = chance.randbytes(1), start + 1
    return (data[:start] + new + data[end:])[:MAX_INPUT_BYTES]


def nested(depth):
    return b"[" * depth + b"]" * depth


def _json(document):
    return json.dumps(document).encode()


def _post(path, body, headers=b""):
    return b"POST %s HTTP/1.1\r\nHost: a.example\r\n%sContent-Length: %d\r\n\r\n%s" % (
        path,
        headers,
        len(body),
        body,
    )


def _client_hello():
    context, sent = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.set_alpn_protocols(["h2", "http/1.1"])
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="a.example").do_handshake()
    return sent.read()


def _model_exchanges():
    history = [
        {"role": "user", "content": [{"type": "text", "text": "go"}, {"type": "tool_result", "tool_use_id": "1", "content": "ok"}]},
        {"role": "tool", "tool_call_id": "2", "content": "ok"},
        {"type": "function_call_output", "call_id": "3", "output": "ok"},
    ]  # fmt: skip
    for api, path in [
        ("chat", "/chat/completions"),
        ("responses", "/responses"),
        ("messages", "/messages"),
    ]:
        asked = {"model": "m", "messages": history, "input": history}
        yield api, path, _json(asked), _json(scripted_model.whole(path, asked))
        yield api, path, _json(asked), b"".join(scripted_model.stream(path, asked))
    events = scripted_model.messages_events(scripted_model.whole("/messages", asked))
    yield "m", "/model/m/invoke", _json(asked), b"".join(map(scripted_model.aws_message, events))
    parts = [{"functionCall": {"name": "t", "args": {}}}, {"functionResponse": {"name": "t"}}]
    turn = {"role": "model", "parts": parts}
    answer = [{"candidates": [{"content": turn}]}]
    yield "m", "/models/m:generateContent", _json({"contents": [turn]}), _json(answer)


def _otlp_requests():
    said = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "go"}]}])
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": said,
        "gen_ai.usage.input_tokens": 7,
    }
    flat = {
        "openinference.span.kind": "LLM",
        "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "shell",
    }
    for attributes in (chat, flat):
        request = ExportTraceServiceRequest()
        spans = request.resource_spans.add().scope_spans.add().spans
        span = spans.add(trace_id=b"t" * 16, span_id=b"s" * 8, name="chat")
        for key, value in attributes.items():
            span.attributes.add(key=key).value.string_value = str(value)
        yield request.SerializeToString()
        yield gzip.compress(request.SerializeToString(), mtime=0)
        yield otlp_json(
            otlp_span("ab" * 16, 1, attributes),
            tool_span("ab" * 16, 2, '{"command": "ls"}', parent=1),
        )


def _database_exchanges():
    def postgresql(*texts):
        return b"".join(message(text[:1], text[1:]) for text in texts)

    yield (
        b"\0\0\0\x08\x04\xd2\x16\x2f\0\0\0\x10\0\3\0\0user\0a\0\0"
        + postgresql(b"Pp\0SELECT 1\0\0\0", b"B\0p\0\0\0", b"E\0\0\0\0\0", b"S", b"QDROP TABLE a\0", b"X"),
        b"N" + postgresql(b"R\0\0\0\0", b"Sa\0b\0", b"ZI", b"1", b"2", b"D\0\0", b"Cx\0", b"ZI", b"E\0C42P01\0", b"ZI"),
    )  # fmt: skip
    fine, capabilities = b"\0\0\0\2\0\0\0", b"\x08\x82\0\x08"
    yield (
        packet(1, capabilities + b"\0\0\0\1\x21" + bytes(23) + b"a\0\0db\0")
        + packet(0, b"\3\1\1\0\1\xfe\0\1k\1vDROP TABLE a") + packet(0, b"\x16DO 1") + packet(0, b"\x17\1\0\0\0"),
        packet(0, b"\x0a8.0\0" + bytes(13) + b"\xff\xff\x21\2\0\xff\xff") + packet(2, fine),
    )  # fmt: skip
    yield (
        b"*2\r\n$6\r\nSELECT\r\n$1\r\n2\r\nEVAL \"redis.call('\\x66lushdb')\" 0\r\nsubscribe a\n",
        b"+OK\r\n>1\r\n_\r\n%1\r\n$1\r\na\r\n*-1\r\n-ERR no\r\n",
    )


def _made_inputs():
    common = {"session_id": "s", "tool_name": "Bash", "tool_use_id": "1", "cwd": "/workspace"}
    hooks = [
        _json(common | more)
        for more in [
            {"hook_event_name": "PreToolUse", "tool_input": {"command": ["sh", "-c", "ls"], "file_path": "a"}},
            {"hook_event_name": "PreToolUse", "tool_input": {"command": "*** Begin Patch\n*** Add File: a\n"}},
            {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "a"}, "duration_ms": 5, "error": "e"},
            {"hook_event_name": "UserPromptSubmit", "prompt": "go", "agent_id": "1", "agent_type": "t"},
        ]
    ]  # fmt: skip
    child = b"run\0--mount\0/ro\0--allow\0a.example:443\0--secret\0KEY\0--memory=100M\0--\0ls\0"
    exchanges, requests = list(_model_exchanges()), list(_otlp_requests())
    fine = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s"
    return {
        "frames": [Frame(6, 1, b"data").pack() + Frame(7).pack()],
        "vsock_stream": [MESSAGE.pack(4, 0, 9, 3) + b"abc" + NEXT + MESSAGE.pack(9, 1, 10, 4) + b"bcde"],
        "archive": [header(b"w", 0, stat.S_IFDIR) + header(b"f", 1, 0o100755, 3) + b"abc" + header(b"l", 1, stat.S_IFLNK, 1) + b"f" + bytes(24)],
        "dns": [b"id" + DNSRecord.question("a.example", kind).pack()[2:] for kind in ("A", "TXT")],
        "greeting": [_client_hello(), b"GET / HTTP/1.1\r\n", b"PRI * HTTP/2.0\r\n"],
        "proxy_request": [
            b"CONNECT a.example:443 HTTP/1.1\r\n\r\n" + _client_hello(),
            b"CONNECT [::1]:80 HTTP/1.1\r\n\r\n",
            b"GET http://u@a.example:80/x HTTP/1.1\r\nHost: b.example\r\n\r\n",
        ],
        "http_relay": [
            *(_post(path.encode(), asked) + NEXT + fine % (len(answer), answer) for _, path, asked, answer in exchanges[::2]),
            b"GET http://u@a.example:80/?k=00000000000000 HTTP/1.1\r\nHost: a\r\nAuthorization: Basic dTowMDAwMDAwMDAwMDAwMA==\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\nraw"
            + NEXT + b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\nraw",
            b"PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\nA: b\r\n\r\nGET / HTTP/1.0\r\n\r\n"
            + NEXT + b"HTTP/1.1 100 Go\r\n\r\n" + fine % (len(SECRET), SECRET.encode()),
        ],
        "database_relay": [asked + NEXT + answered for asked, answered in _database_exchanges()],
        "sql": [
            b"WITH a AS (DELETE FROM t WHERE (1 = 1 OR b IN (1, 'c')) RETURNING *) SELECT $x$;$x$",
            b"DO $$ BEGIN EXECUTE format('DROP TABLE %I', n); END $$; ALTER TABLE a RENAME TO b",
            b"SET @s = 'TRUNCATE `a`'; PREPARE p FROM @s; /*!50000 EXECUTE p */; CREATE PROCEDURE p() BEGIN END",
        ],
        "model_traffic": [NEXT.join([api.encode(), asked, answer]) for api, _, asked, answer in exchanges],
        "intake": [
            _post(b"/hook?pid=2", hooks[0]),
            _post(b"/child?pid=2", child) + NEXT + Frame(6, 0, b"in").pack(),
            _post(b"/v1/traces", requests[1], b"Content-Type: application/x-protobuf\r\nContent-Encoding: gzip\r\n"),
        ],
        "hook": hooks,
        "otlp_request": requests,
        "cell_result": [
            b'{"kind":"execute_result","data":{"text/plain":"2"}}\n{"kind":"end"}\n',
            b'{"kind":"error","ename":"E","evalue":"v","traceback":["\\u001b[0;31mE"]}\n',
        ],
        "child_request": [
            child,
            b"create\0--mount=/ro:ro\0--cpus=1\0--pids=20\0--children=1\0--env=A=b\0--workspace=empty\0--allow=203.0.113.9\0",
            b"exec\0name\0--timeout=5\0--\0ls\0",
        ],
        "redaction": [
            f"curl\0-u\0me:pw\0-H\0Authorization: Bearer abcdefgh1\0https://a:b@a.example/?key={SECRET}".encode(),
            _json({"password": "pw", "argv": ["mysql", "-ppw"], "inner": '{"token": 12345}'}),
            b"export MY_TOKEN='abc'\n  secret: abc\n-----BEGIN PRIVATE KEY-----\nabc\nsk-ant-" + b"a" * 24,
        ],
        "traceparent": [b"00-" + b"ab" * 16 + b"-" + b"cd" * 8 + b"-01"],
        "command_matching": [
            b"ls -l" + NEXT + b"/bin/bash\0-c\0source s && eval 'ls -l' \\< /dev/null && pwd -P >| /tmp/cwd",
            b'{"cmd": "ls"}' + NEXT + b"/proc/self/exe\0--codex-run-as-process-setup\0/bin/bash\0-c\0. s\n\nexec '/bin/bash' -c 'ls'",
        ],
    }  # fmt: skip
