"""The kernel in a process of its own, on a socket of the test's."""

import base64
import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile

import pytest

from sandtrail_runner.rootfs import plain_kernel

START = "import runpy, socket, sys; runpy.run_path(sys.argv[1])['Kernel']().serve(socket.socket(fileno=int(sys.argv[2])))"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    address = f"\0test-kernel-{os.urandom(8).hex()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        command = [sys.executable, "-c", START, plain_kernel.__file__, str(listener.fileno())]
        kernel = subprocess.Popen(command, cwd=folder, env={}, pass_fds=[listener.fileno()])

    def run(source, is_interrupted=False):
        """The text, and the messages before the last."""
        with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as caller:
            code, text, sink = (
                stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(3)
            )
            os.pwrite(code.fileno(), source.encode(), 0)
            caller.settimeout(60)
            caller.connect(address)
            socket.send_fds(caller, [b"t"], [file.fileno() for file in (code, text, text, sink)])
            if is_interrupted:
                caller.shutdown(socket.SHUT_WR)
            has_failed = caller.recv(1)[0]
            *messages, end = map(json.loads, os.pread(sink.fileno(), 2**24, 0).splitlines())
            assert end == {"kind": "end"} and has_failed == any("ename" in m for m in messages)
            return os.pread(text.fileno(), 2**24, 0).decode(), messages

    with kernel:
        yield run
        kernel.kill()


@pytest.mark.parametrize(
    ("source", "text", "value"),
    [
        ("", "", None),
        ("x = 2\nx * 21", "", "42"),
        ("\ufeffx = 'é'\r\nprint(x, end='')\r\nx\r\n\r\n", "é", "'é'"),
        ("1 + 1;", "", None),
        ("    y = 3\n    y", "", "3"),
        ("import asyncio\nawait asyncio.sleep(0)\nawait asyncio.sleep(0, 5)", "", "5"),
        ("for _ in range(2):\n    !echo a\r\n!echo b", "a\na\nb\n", None),
        ("text = '''\n!kept\n'''\n!true\n(text\n!= '')\ntext", "", r"'\n!kept\n'"),
        ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A())))", "", "<class '__main__.A'>"),
        ("open('near.py', 'w').close()\nimport near\nnear.__name__", "", "'near'"),
        ("import os\nif pid := os.fork(): os.waitpid(pid, 0)\n7", "", "7"),
        ("import multiprocessing as m\ndef f(n): return -n\nwith m.Pool(1) as p: r = p.map(f, [1])\nr", "", "[-1]"),
    ],
)  # fmt: skip
def test_a_cell(run, source, text, value):
    results = [{"kind": "execute_result", "data": {"text/plain": value}}] if value else []
    assert run(source) == (text, results)


@pytest.mark.parametrize(
    ("source", "name", "words"),
    [
        ("def f():\n    1 / 0\nf()", "ZeroDivisionError", "    1 / 0"),
        ("print('ran')\n(", "SyntaxError", "never closed"),
        ("%timeit 1", "SyntaxError", "magics need ipykernel"),
        ("raise SystemExit(3)", "SystemExit", "3"),
        ("input()", "EOFError", "input()"),
        ("class E(Exception):\n    def __str__(self): 1 / 0\nraise E", "E", "raise E"),
    ],
)
def test_a_failure_keeps_the_variables(run, source, name, words):
    run("kept = 1")
    text, (error,) = run(source)
    assert (text, error["ename"]) == ("", name) and words in error["traceback"][0]
    assert "plain_kernel" not in error["traceback"][0]
    assert run("kept")[1][0]["data"] == {"text/plain": "1"}


def test_an_interrupt_ends_only_that_cell(run):
    assert (
        run("import time; time.sleep(600)", is_interrupted=True)[1][0]["ename"]
        == "KeyboardInterrupt"
    )
    assert run("1")[1][0]["kind"] == "execute_result"


def test_tables_and_figures(run):
    text, (table, figure) = run(
        "import pandas, matplotlib.pyplot as plt\n"
        "table = pandas.DataFrame({'a': [1, 2]}); display(table); table.plot(); plt.show()"
    )
    assert "non-interactive" not in text and "<table" in table["data"]["text/html"]
    assert base64.b64decode(figure["data"]["image/png"]).startswith(b"\x89PNG")
    assert run("pass") == ("", [])
    (once,) = run("plt.plot([1, 2]); plt.gcf()")[1]
    assert "image/png" in once["data"]
