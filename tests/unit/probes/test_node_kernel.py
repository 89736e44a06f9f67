"""Node's kernel behind its relay, with no sandbox. Playwright's Node stands for a recent one."""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

import pytest

import sandtrail_probes
from tests.support import require, wait_for

BIN = Path(sandtrail_probes.__file__).parent / "bin"
NODES = {
    "system": shutil.which("node"),
    "recent": Path(importlib.util.find_spec("playwright").origin).parent / "driver/node",
}


@contextlib.contextmanager
def kernel(node, language, folder):
    require(node, "node")
    suffix = f"-{os.urandom(4).hex()}"
    command = [BIN / "relay", node, "--no-force-async-hooks-checks", BIN / "kernel.cjs", language]
    subprocess.run(command, cwd=folder, env={"SANDTRAIL_KERNEL": suffix}, check=True)
    relays = set()

    def run(source, is_interrupted=False):
        """Its text, then its value or its error's name."""
        with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as caller:
            code, text, sink = (stack.enter_context(tempfile.TemporaryFile()) for _ in range(3))
            os.pwrite(code.fileno(), source.encode(), 0)
            caller.settimeout(20)
            caller.connect(f"\0sandtrail-kernel{suffix}")
            peer = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            relays.add(struct.unpack("3i", peer)[0])
            socket.send_fds(caller, [b"t"], [file.fileno() for file in (code, text, text, sink)])
            if is_interrupted:
                wait_for(lambda: os.pread(text.fileno(), 1, 0))
                caller.shutdown(socket.SHUT_WR)
            has_failed = caller.recv(1)[0]
            *run.messages, end = map(json.loads, os.pread(sink.fileno(), 2**24, 0).splitlines())
            assert end == {"kind": "end"} and has_failed == any("ename" in m for m in run.messages)
            last = [m.get("ename") or m["data"].get("text/plain", "") for m in run.messages[-1:]]
            return os.pread(text.fileno(), 2**24, 0).decode() + "".join(last)

    try:
        run("")
        yield run
    finally:
        for pid in relays:
            os.killpg(pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, text in {
        "node_modules/modern/package.json": '{"type": "module", "exports": "./a.js"}',
        "node_modules/modern/a.js": "export default 1; export const two = await 2",
        "node_modules/old/index.js": "Object.assign(module.exports, { three: 3 })",
        "sub/data.json": '{"four": 4}',
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module", params=NODES)
def js(request, project):
    with kernel(NODES[request.param], "javascript", project) as run:
        yield run


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("const a = await Promise.resolve(6); class B {}; a * 7", "42"),
        ("console.log('a'); console.error('b'); null", ("a\nb\nnull")),
        ("(async () => 5n)()", "5n"),
        ("import one, { two as b,\n // c\n } from 'modern'; [one, b]", "[ 1, 2 ]"),
        ("import * as all from 'modern'\nimport 'old'\nall.two", "2"),
        ("import { three } from 'old'; three + require('old').three", "6"),
        ("import { absent } from 'modern'", "SyntaxError"),
        ("(await import('modern')).two", "2"),
        ("import.meta.url.startsWith('file:')", "true"),
        ("export const e = 1; export { e }; e", "1"),
        ("`\nimport a from 'b'; import(c)`.length // import d from 'e'", "29"),
        ("({ import(x) { return x } }).import(8)", "8"),
        ("const process = 1, JSON = 2, Buffer = 3; process", "1"),
        ("throw 'a text'", "Error"),
        ("let let", "SyntaxError"),
        ("display({ 'application/json': 1n }, { raw: true })", "TypeError"),
        ("require('child_process').execSync('echo hi', { stdio: 'inherit' }); 1", "hi\n1"),
        ("console.log('x'.repeat(1e6))", "x" * 10**6 + "\n"),
        (f"'{'é' * 100_000}'.length", "100000"),
        ('\0{"env": {"A": "b"}, "cwd": "sub"}\nrequire("./data.json").four + globalThis.process.env.A', "'4b'"),
        ("[globalThis.process.env.A, require('fs').existsSync('sub')]", "[ undefined, true ]"),
        ('\0{"env": {}, "cwd": "absent"}\n1', "Error"),
    ],
    ids=lambda text: ascii(text[:30]),
)  # fmt: skip
def test_a_cell(js, source, output):
    assert js(source) == output


def test_variables_last_and_may_be_declared_again(js):
    assert [js(s) for s in ("const v = 1", "v", "const v = 2", "v")] == ["", "1", "", "2"]


def test_an_error_shows_the_cells_frames_alone(js):
    assert js("function f() {\n  null.x\n}\nf()") == "TypeError"
    (traceback,) = js.messages[0]["traceback"]
    assert ":2:8)" in traceback and "kernel.cjs" not in traceback and "node:" not in traceback


def test_a_stray_error_does_not_end_the_kernel(js):
    assert "stray" in js("Promise.reject(Error('stray')); await new Promise(r => setTimeout(r, 9))")


def test_rich_results(js):
    js(
        "display({ 'text/html': '<b>' }, { raw: true });"
        "display({ [Symbol.for('Jupyter.display')]: () => ({ 'text/markdown': '# a' }) });"
        "Uint8Array.of(137, 80, 78, 71, 13, 10, 26, 10)"
    )
    html, markdown, png = (message["data"] for message in js.messages)
    assert html == {"text/html": "<b>"} and markdown["text/markdown"] == "# a"
    assert png["image/png"] == "iVBORw0KGgo="


@pytest.mark.parametrize(
    "endless",
    [
        "console.log(); await new Promise(() => {})",
        "console.log(); for (;;);",
        "await new Promise(r => setTimeout(r)); console.log(); for (;;);",
    ],
)
def test_an_interrupt_keeps_the_variables(js, endless):
    js("let kept = 7")
    assert js(endless, is_interrupted=True) == "\nInterrupted"
    assert js("await new Promise(r => setTimeout(r)); kept") == "7"


def test_a_cell_that_nothing_can_wake_outlasts_a_collection(js):
    js("require('v8').setFlagsFromString('--expose-gc'); gc = require('vm').runInNewContext('gc')")
    endless = "setImmediate(() => console.log(gc() ?? '')); await new Promise(() => {})"
    assert js(endless, is_interrupted=True) == "\nInterrupted"
    assert js("gc(); await new Promise(r => setTimeout(r, 50)); gc(); 1") == "1"


@pytest.mark.parametrize("node", NODES)
def test_typescript(node, project):
    with kernel(NODES[node], "typescript", project) as ts:
        assert ts("import { two, type T } from 'modern'; interface I { a: T }") == ""
        assert ts("enum E { A = 3 }; const n: number = await Promise.resolve(two)") == ""
        assert ts("n * E.A as number") == "6"
        assert ts("const x: = 1") == "SyntaxError"
