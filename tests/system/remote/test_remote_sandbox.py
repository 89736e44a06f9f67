import asyncio
import contextlib
import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from sandtrail import AsyncSandbox, Client, NotFoundError, Sandbox, SandtrailError, tool_call
from sandtrail.home.layout import Home
from sandtrail.model.errors import AccessError, TokenError, UnreachableError
from sandtrail.protocol import control
from sandtrail.protocol.client import Link
from tests.support import W, new_trace, span_id, wait_for


def test_it_is_the_same_class_and_its_effects_come_from_the_daemon(daemon, box):
    trace_id, parent = new_trace()
    result = box.run("cat >made; cat made /etc/shadow", stdin="x" * 300_000, traceparent=parent(1))
    assert (result.stdout, result.span_id) == ("x" * 300_000, span_id(1))
    assert result.effects.created == [f"{W}/made"] and result.effects.complete
    assert [finding.trace_id for finding in result.findings] == [trace_id]
    data = os.urandom(3_000_000)
    box.files.write_stream("big", [data])
    assert b"".join(box.files.read_stream("big")) == data
    with pytest.raises(FileNotFoundError):
        box.files.stat("missing")
    with tool_call(box, "shell", {"command": "cat"}) as call:
        process = box.start("cat", stdin=True)
        again = Sandbox.connect(box.name, **daemon.as_("ada")).process(process.pid)
        again.write("typed")
        again.close_stdin()
        assert process.wait(60).stdout == "typed"
    client = Client(**daemon.as_("vic"))
    assert [step.name for step in client.account(call.trace_id).steps] == ["shell"]
    audited = client.sql(f"SELECT DISTINCT user, action FROM actions WHERE subject = '{box.id}'")
    assert {("ada", "create"), ("ada", "run"), ("ada", "start")} <= {
        tuple(row.values()) for row in audited
    }


def test_async_calls_overlap_and_cancelling_one_kills_it(daemon, box):
    async def main():
        twin = AsyncSandbox.connect(box.id, **daemon.as_("ada"))
        waiting = twin.run("until [ -e go ]; do sleep 0.02; done; echo went")
        assert (await asyncio.gather(waiting, twin.run("touch go")))[0].stdout == "went\n"
        begun = asyncio.Event()
        endless = asyncio.create_task(twin.run("echo; sleep 1000", on_stdout=lambda _: begun.set()))
        await begun.wait()
        endless.cancel()

    asyncio.run(main())
    client = Client(**daemon.as_("ada"))
    wait_for(lambda: client.account(box.id).calls[-1].exit_code == 137)


@pytest.mark.parametrize("end", ["revoked", "expired"])
def test_what_is_under_way_ends_with_its_token(daemon, end):
    administrator = Client(**daemon.as_("administrator"))
    token = administrator.create_token(end, "operator").secret
    api, begun = daemon.api("ada"), threading.Semaphore(0)
    api.headers["Authorization"] = f"Bearer {token}"
    own = daemon.as_("ada") | {"token": token}
    box = Sandbox.connect(api.post("/api/v1/sandboxes", json={}).json()["id"], **own)
    run, command = f"/api/v1/sandboxes/{box.id}/run", "echo; sleep 600"

    def stream():
        with api.stream(
            "POST", run, json={"command": command}, headers={"Accept": "application/x-ndjson"}
        ) as answer:
            for _ in answer.iter_lines():
                begun.release()

    with ThreadPoolExecutor() as pool:
        whole = pool.submit(api.post, run, json={"command": command})
        streamed = pool.submit(stream)
        tunnelled = pool.submit(box.run, command, on_stdout=lambda _: begun.release())
        assert begun.acquire(timeout=60) and begun.acquire(timeout=60)
        wait_for(lambda: len(administrator.account(box.id).calls) == 3)
        if end == "revoked":
            administrator.revoke_token(end)
        else:  # with no race against the clock
            with (
                contextlib.closing(
                    sqlite3.connect(Home.open(daemon.sandtrail.home).tokens)
                ) as file,
                file,
            ):
                file.execute("UPDATE tokens SET expires_ns = 1 WHERE name = ?", [end])
    assert whole.result().status_code == 401 and end in whole.result().json()["detail"]
    assert isinstance(streamed.exception(), httpx.RemoteProtocolError)
    with pytest.raises(SandtrailError, match=end):
        tunnelled.result()
    wait_for(lambda: [call.exit_code for call in administrator.account(box.id).calls] == [137] * 3)
    daemon.sandtrail("stop", box.id)


def test_each_refusal_has_its_kind_and_says_why(daemon, box):
    ada = daemon.as_("ada")
    for options, kind, words in [
        (ada | {"token": "wrong"}, TokenError, "unknown or revoked"),
        (daemon.as_("vic"), AccessError, "needs operator"),
        (ada | {"workspace": "."}, AccessError, "mountable"),
        (ada | {"allow": ["web.test"]}, AccessError, "administrator"),
        (ada | {"template": "none"}, NotFoundError, "no template"),
        (ada | {"policy": "p.toml"}, SandtrailError, "cannot go with url="),
        (ada | {"url": None}, SandtrailError, "give url="),
        (ada | {"url": "ftp://x"}, UnreachableError, "must start with http"),
    ]:
        with pytest.raises(kind, match=words), Sandbox(**options):
            pass
    with pytest.raises(AccessError, match="bob did not create"):
        Sandbox.connect(box.name, **daemon.as_("bob"))
    handle = box._handle
    bobs = type(handle)(Client(**daemon.as_("bob"))._http, handle.start())
    for way, request, words in [
        (bobs, control.Exec(argv=[b"true"]), "bob did not create"),
        (handle, control.Claim({"sandtrail.caller": "bob"}, True, None), "cannot ask for Claim"),
    ]:
        with pytest.raises(SandtrailError, match=words), Link(way.connection(), request) as link:
            link.receive()


def test_it_ends_with_its_block_or_its_process(daemon):
    options = {name: str(value) for name, value in daemon.as_("ada").items()}
    with Sandbox(**options) as box:
        box.files.write("kept", "text")
        snapshot = box.snapshot()
    with pytest.raises(SandtrailError, match="has ended"):
        box.run("true")
    program = (
        f"import sandtrail; box = sandtrail.Sandbox.from_snapshot({snapshot!r}, **{options})\n"
        "print(box.files.read('kept'), box.id, flush=True); box.run('sleep 1000')"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as owner:
        text, copy = owner.stdout.readline().decode().split()
        owner.kill()
    client = Client(**options)
    ended = wait_for(lambda: [s for s in client.sandboxes() if s.id == copy and s.ended_ns])
    assert (text, ended[0].end_reason) == ("text", "its owner went away")
