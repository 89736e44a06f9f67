import asyncio
import os
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider

from sandtrail import AsyncSandbox, Client, NotFoundError, Sandbox, SandtrailError
from tests.support import W, wait_for

tracer = TracerProvider().get_tracer(__name__)


@pytest.fixture
def box(sdk_options):
    with Sandbox(**sdk_options) as box:
        yield box


@pytest.fixture
def client(sdk_options):
    return Client(home=sdk_options["home"])


def ids_of(span):
    context = span.get_span_context()
    return f"{context.trace_id:032x}", f"{context.span_id:016x}"


def test_importing_it_loads_no_database_or_dashboard():
    program = "import sys; from sandtrail import *; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "sandtrail.sdk.sandbox" in loaded
    heavy = ("chdb", "clickhouse", "streamlit", "fastapi", "sandtrail_")
    assert [name for name in loaded if name.startswith(heavy)] == []


def test_a_call_takes_the_current_span_and_gives_its_own_effects(box, client):
    box.run("mkdir sub; touch sub/earlier; echo kept > /tmp/state")
    with tracer.start_as_current_span("tool") as span:
        script = "cat /tmp/state -; echo $X >&2; rm earlier; touch new; exit 3"
        result = box.run(script, stdin="é", env={"X": "y"}, cwd="sub")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "kept\né", "y\n")
    assert (result.trace_id, result.span_id) == ids_of(span)
    assert (result.effects.created, result.effects.deleted) == (
        [f"{W}/sub/new"],
        [f"{W}/sub/earlier"],
    )
    assert result.effects == client.account(result.trace_id).effects
    assert box.run(["true"]).trace_id != result.trace_id


def test_fifty_overlapping_calls_with_background_writers(sdk_options, client):
    # Each writer is orphaned, has no environment, and writes only after every call has ended.
    script = """
        (setsid env -i /bin/sh -c 'read go < /tmp/go-{0}; : > /workspace/{0}' > /dev/null 2>&1 &)
        : > /tmp/started-{0}; read release < /tmp/hold-{0}
    """

    async def call(box, number):
        with tracer.start_as_current_span("tool") as span:
            await box.run(script.format(number))
        return f"{W}/{number}", ids_of(span)

    async def scenario():
        async with AsyncSandbox(**sdk_options) as box:
            await box.run("cd /tmp; mkfifo $(seq -f go-%g 0 49) $(seq -f hold-%g 0 49)")
            calls = asyncio.gather(*(call(box, number) for number in range(50)))
            all_started = "until set -- /tmp/started-*; [ $# = 50 ]; do sleep 0.1; done"
            await box.run(f"{all_started}; for f in /tmp/hold-*; do echo > $f; done")
            expected = dict(await calls)
            await box.run("for f in /tmp/go-*; do echo > $f; done")
            await box.run("until set -- *; [ $# = 50 ]; do sleep 0.1; done")
        return box.id, expected

    sandbox_id, expected = asyncio.run(scenario())
    writes = list(client.events(sandbox_id, kinds=["file.open"], path=f"{W}/*"))
    assert len(writes) == len(set(expected.values())) == 50
    assert {event.path: (event.trace_id, event.span_id) for event in writes} == expected
    assert {event.attribution for event in writes} == {"launched"}


def test_a_timeout_ends_that_calls_processes_and_no_others(box):
    box.run("sleep 601 > /dev/null 2>&1 &")
    result = box.run("echo before; (setsid env -i sleep 602 &); sleep 603", timeout=2)
    assert (result.exit_code, result.timed_out, result.stdout) == (124, True, "before\n")
    assert (
        box.run("cat /proc/[0-9]*/cmdline | tr '\\0' ' ' | grep -o 'sleep 60[0-9]'").stdout
        == "sleep 601\n"
    )


def test_cancelling_a_call_kills_it(sdk_options, client):
    async def scenario():
        async with AsyncSandbox(**sdk_options) as box:
            started = asyncio.Event()
            task = asyncio.create_task(
                box.run("echo; sleep 600", on_stdout=lambda _: started.set())
            )
            await started.wait()
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            wait_for(lambda: client.account(box.id).calls[0].exit_code == 137)
            await box.files.write("f", "twin")
            assert await box.files.read("f") == "twin"

    asyncio.run(scenario())


def test_output_is_streamed_and_capped(box):
    chunks = []
    program = "print('é' * 500_000, end='END')"
    result = box.run(["python3", "-c", program], on_stdout=chunks.append, max_output=1001)
    assert len(chunks) > 1
    assert "".join(chunks) == "é" * 500_000 + "END"
    assert result.truncated
    assert (
        result.stdout.startswith("éé")
        and result.stdout.endswith("éEND")
        and len(result.stdout) < 600
    )


def test_output_is_kept_redacted(box, client):
    script = (
        "echo first $MY_TOKEN; seq 100000; echo last $MY_TOKEN; echo 'password: hunter-two' >&2"
    )
    result = box.run(script, env={"MY_TOKEN": "made-up"})
    (call,) = client.account(result.trace_id).calls
    assert "made-up" in result.stdout
    assert call.stdout.startswith("first [REDACTED:env.MY_TOKEN:")
    assert "100000\nlast [REDACTED" in call.stdout and len(call.stdout) < 9000
    assert call.stderr.startswith("password: [REDACTED")
    whole = client.call(result.trace_id, 1).outputs[0].text
    assert whole.count("\n") == 100_002 and "made-up" not in whole


def test_files_are_transferred_inside_the_sandbox_and_on_the_record(box, client, tmp_path):
    content = os.urandom(300_000)
    box.files.write("deep/er/data", content)
    assert box.files.read_bytes(f"{W}/deep/er/data") == content
    assert [e.access for e in client.events(box.id, path=f"{W}/deep/er/data")] == ["write", "read"]
    written, read = client.account(box.id).calls
    assert (
        written.stdout == ""
        and "[… cut from 300,000 bytes …]" in client.call(box.id, read.id).outputs[0].text
    )

    (tmp_path / "outside").write_text("the host's")
    box.run(f"ln -s {tmp_path}/outside absolute; ln -s ../outside relative; mkfifo /tmp/fifo")
    for name in ("absolute", "relative", "../outside"):
        with pytest.raises(FileNotFoundError):
            box.files.read(name)
    box.files.write("relative", "the sandbox's")
    assert (tmp_path / "outside").read_text() == "the host's"
    for name in ("deep", "/tmp/fifo", "/dev/zero"):
        with pytest.raises(OSError, match=name):
            box.files.read(name)


@pytest.mark.parametrize("background", ["", "sleep 600 &"], ids=["idle", "busy"])
def test_what_the_host_does_between_calls_is_taken_into_account(box, workspace, background):
    box.run(f"ln -s elsewhere a; touch b; {background}")
    (workspace / "by-host").write_text("")
    (workspace / "a").unlink()
    (workspace / "b").unlink()
    (workspace / "b").symlink_to("by-host")
    effects = box.run("echo > a; echo > b").effects
    assert (effects.created, effects.changed) == ([f"{W}/a"], [f"{W}/by-host"])


def test_a_file_that_the_user_saves_during_a_call_is_not_the_calls_own(box, workspace):
    script = "echo; sleep 3; echo x >> notes; cat notes > /dev/null; rm notes"
    effects = box.run(script, on_stdout=lambda _: (workspace / "notes").write_text("mine")).effects
    assert effects.deleted == effects.read == [f"{W}/notes"]


def test_connecting_pausing_and_stopping(sdk_options, client):
    box = Sandbox(**sdk_options)
    with Sandbox.connect(box.name, home=sdk_options["home"]) as other:
        other.pause()
    with pytest.raises(SandtrailError, match="paused"):
        box.run("true")
    box.resume()
    assert box.run("true").exit_code == 0
    box.stop()
    box.stop()
    with pytest.raises(SandtrailError, match="has ended"):
        box.run("true")
    with pytest.raises(NotFoundError):
        Sandbox.connect(box.name, home=sdk_options["home"])
    assert client.sandboxes(1)[0].state == "finished"


def test_unrecorded_effects_do_not_pass_for_none(sdk_options):
    with Sandbox(**sdk_options, record="none") as box:
        assert box.run("touch f").effects.complete is False
