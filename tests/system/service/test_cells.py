import base64

import pytest

from sandtrail import Client, Sandbox, SandtrailError
from tests.support import W, new_trace, span_id

PLOT = """
import subprocess, pandas
table = pandas.read_csv("sales.csv")
table.plot(x="day")
print("before"); subprocess.run(["echo", "from a child"]); print("after")
log = open("log", "w")
later = subprocess.Popen(["sh", "-c", "until [ -e go ]; do sleep 0.05; done; touch late"])
"""


def test_cells_keep_their_variables_and_each_has_its_own_effects(sdk_options, workspace):
    trace_id, parent = new_trace()
    client = Client(home=sdk_options["home"])
    with Sandbox(**sdk_options) as box:
        assert box.run_code("x = 6 * 7").output == ""
        (workspace / "sales.csv").write_text(
            "day,sold\n1,20\n2,22\n"
        )  # between cells, which is no gap
        first = box.run_code(PLOT, traceparent=parent(1))
        second = box.run_code(
            "open('go', 'w').close(); later.wait(); log.write('x'); log.close(); int(table.sold.sum()) == x",
            traceparent=parent(2),
        )
        failed = box.run_code("import sys; print('oh', file=sys.stderr); 1 / 0")

        endless = box.run_code("import os\nwhile True: os.system('sleep 100')", timeout=1)
        assert (endless.timed_out, endless.error.name) == (True, "TimeoutError")
        assert "kept" in endless.output and box.run_code("print(x)").stdout == "42\n"
        assert all(command.ended_ns for command in endless.effects.commands)
    assert (first.error, first.stdout) == (None, "before\nfrom a child\nafter\n")
    assert base64.b64decode(first.results[0]["image/png"]).startswith(b"\x89PNG")
    assert (second.output, second.results) == ("True\n", [{"text/plain": "True"}])
    assert (failed.exit_code, failed.stderr, failed.error.name) == (1, "oh\n", "ZeroDivisionError")
    assert (
        failed.output.startswith("oh\n")
        and "1 / 0" in failed.output
        and "\x1b" not in failed.output
    )

    account = client.account(trace_id)
    one, two = (step.effects for step in account.steps)
    assert [step.span_id for step in account.steps] == [span_id(1), span_id(2)]
    assert client.account(box.id).complete and account.calls[0].argv == [
        "cell",
        PLOT,
    ]
    assert (one.created, two.created) == ([f"{W}/late", f"{W}/log"], [f"{W}/go"])
    assert f"{W}/sales.csv" in one.read and ["echo", "from a child"] in [
        c.argv for c in one.commands
    ]
    assert (two.commands, two.connections, two.read) == ([], [], [])
    (read,) = client.events(trace_id, path="sales.csv")
    assert (read.attribution, read.call) == ("window", first.call)


@pytest.mark.parametrize("each_backend", ["gvisor"], indirect=True)
def test_a_kernel_that_dies_or_will_not_stop_is_replaced(sdk_options):
    stubborn = "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass"
    with Sandbox(**sdk_options) as box:
        for code, name in {
            "import os; os._exit(3)": "KernelDied",
            stubborn: "TimeoutError",
        }.items():
            ended = box.run_code(f"x = 1\n{code}", timeout=3)
            assert ended.error.name == name and "variables are lost" in ended.output
            assert box.run_code("x").error.name == "NameError"
        assert box.run_code("len('" + "é" * 60_000 + "')").output == "60000\n"
        with pytest.raises(SandtrailError, match="1 MiB"):
            box.run_code("#" * 2_000_000)
