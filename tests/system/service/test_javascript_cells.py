import shutil
import threading

import pytest

from sandtrail import Client, CodeContext, NotFoundError, Sandbox, SandtrailError
from tests.support import W, new_trace, require, wait_for

SCRIPT = """
import { greet } from "greeter"
import fs from "node:fs/promises"
const { execSync } = require("node:child_process")
const text = await fs.readFile("old.txt", "utf8")
await fs.writeFile("new.txt", text)
console.log("before"); execSync("rm old.txt; echo $TRACEPARENT", { stdio: "inherit" })
greet(text)
"""


@pytest.fixture(autouse=True)
def node():
    require(shutil.which("node"), "needs node")


def test_javascript_cells_are_recorded_like_pythons(sdk_options, workspace):
    (workspace / "node_modules/greeter").mkdir(parents=True)
    (workspace / "node_modules/greeter/index.js").write_text("exports.greet = n => 'hi ' + n")
    (workspace / "old.txt").write_text("you")
    trace_id, parent = new_trace()
    with Sandbox(**sdk_options) as box:
        cell = box.run_code(SCRIPT, language="javascript", traceparent=parent(1))
        assert cell.output == f"before\n{parent(1)}\n'hi you'\n"
        assert (cell.effects.created, cell.effects.deleted) == ([f"{W}/new.txt"], [f"{W}/old.txt"])
        assert cell.effects.complete and not cell.effects.connections
        endless = box.run_code("for (;;);", context="javascript", timeout=0.3)
        assert endless.error.name == "TimeoutError" and "variables are kept" in endless.output
        assert box.run_code("text", language="javascript").output == "'you'\n"
        assert box.run_code("process.exit(3)", language="javascript").error.name == "KernelDied"
        assert box.run_code("text", language="javascript").error.name == "ReferenceError"
    client = Client(home=sdk_options["home"])
    assert client.account(trace_id).calls[0].argv == ["javascript-cell", SCRIPT]
    (write,) = client.events(trace_id, path="new.txt")
    assert (write.attribution, write.call) == ("window", cell.call)


@pytest.mark.parametrize("each_backend", ["gvisor"], indirect=True)
def test_contexts(sdk_options, workspace):
    (workspace / "sub").mkdir()
    with Sandbox(**sdk_options) as box:
        typed = box.create_context("typed", "typescript", cwd="sub")
        assert typed == CodeContext("typed", "typescript", f"{workspace}/sub")
        box.run_code("const n: number = 7", context="typed")
        here = box.run_code("`${n} ${process.cwd()}`", context="typed")
        assert here.output == f"'7 {workspace}/sub'\n"
        where = "import os; os.environ.get('A'), os.path.basename(os.getcwd())"
        assert box.run_code(where, env={"A": "b"}, cwd="sub").output == "('b', 'sub')\n"
        assert box.run_code(where, cwd="absent").error.name == "FileNotFoundError"
        assert box.run_code(where).output == "(None, 'workspace')\n"
        for attempt, words in {
            lambda: box.run_code("1", language="python", context="typed"): "runs typescript",
            lambda: box.run_code("1", language="r"): "cells are in python, javascript",
            lambda: box.create_context("typed"): "already",
            lambda: box.create_context("a b"): "up to 64 letters",
            lambda: box.create_context("lost", "javascript", cwd="absent"): "absent",
        }.items():
            with pytest.raises(SandtrailError, match=words):
                attempt()
        assert [context.name for context in box.contexts()] == ["typed", "python"]

        waiting, ended = "require('fs').writeFileSync('begun', ''); await new Promise(() => {})", []
        other = threading.Thread(
            target=lambda: ended.append(box.run_code(waiting, context="typed"))
        )
        other.start()
        wait_for((workspace / "sub/begun").exists)
        assert box.run_code("6 * 7").output == "42\n"  # beside it
        box.restart_context("typed")
        other.join()
        assert ended[0].error.name == "KernelDied"
        assert box.run_code("n", context="typed").error.name == "ReferenceError"
        box.remove_context("typed")
        with pytest.raises(NotFoundError, match="no context 'typed'"):
            box.restart_context("typed")
        wait_for(lambda: box.run("grep -lx 'relay\\|node' /proc/*/comm").stdout == "")
