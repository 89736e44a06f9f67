"""The code interpreter, as E2B's manual teaches it, through the asynchronous SDK."""

import asyncio
import base64

from e2b import FilesystemEventType, NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import AsyncSandbox
from pytest import raises

CHART = """
import matplotlib.pyplot as plt, pandas as pd
sales = pd.read_csv("/home/user/sales.csv")
plt.plot(sales.month, sales.total)
plt.show()
sales
"""


async def main():
    async with await AsyncSandbox.create(envs={"COLOUR": "green"}) as sandbox:
        print(sandbox.sandbox_id)
        run = sandbox.run_code
        await run("x = 6")
        heard = []
        cell = await run("print('working'); x * 7", on_stdout=heard.append)
        assert (cell.text, "".join(cell.logs.stdout), cell.execution_count) == (
            "42",
            "working\n",
            2,
        )
        assert "".join(message.line for message in heard) == "working\n"
        cell = await run("import os; os.getenv('COLOUR') + os.getenv('N')", envs={"N": "1"})
        assert cell.text == "green1", cell
        assert "".join((await run("print('a\\u2028b')")).logs.stdout) == "a\u2028b\n"
        error = (await run("1 / 0")).error
        assert error.name == "ZeroDivisionError" and "1 / 0" in error.traceback

        changes = asyncio.Queue()
        watcher = await sandbox.files.watch_dir("/home/user", changes.put_nowait)
        await sandbox.files.write("/home/user/sales.csv", "month,total\n1,10\n2,30\n")
        change = await changes.get()
        assert (change.name, change.type) == ("sales.csv", FilesystemEventType.CREATE)
        await watcher.stop()
        figure, table = (await run(CHART)).results
        assert base64.b64decode(figure.png).startswith(b"\x89PNG") and not figure.is_main_result
        assert "<td>30</td>" in table.html and table.is_main_result

        with raises(TimeoutException):
            await run("import time; time.sleep(1000)", timeout=1)
        assert (await run("x")).text == "6"

        await run("let y = 20", language="js")
        assert (await run("y + 1", language="javascript")).text == "21"
        assert (await run("const n: number = 2; n * 2", language="ts")).text == "4"
        assert (await run("echo $COLOUR", language="bash")).logs.stdout == ["green\n"]
        with raises(SandboxException, match="does not support a kernel for r"):
            await run("1", language="r")

        context = await sandbox.create_code_context(cwd="/tmp", language="javascript")
        assert (context.cwd, context.language) == ("/tmp", "javascript")
        assert (await run("var z = 1; process.cwd()", context=context)).text == "/tmp"
        assert context in await sandbox.list_code_contexts()
        await sandbox.restart_code_context(context)
        assert (await run("z", context=context)).error.name == "ReferenceError"
        await sandbox.remove_code_context(context)
        with raises(NotFoundException):
            await run("1", context=context)


asyncio.run(main())
