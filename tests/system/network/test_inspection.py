"""Inspected hosts: TLS, model calls and keys. The model is scripted; the clients are real."""

import base64
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
import uv

from sandtrail.record.journal import read_entries
from tests.support import W, matching, require
from tests.system.network import scripted_model
from tests.system.network.world import started

KEY = "made-up-key-0123456789-for-the-tests"
with_and_without_root = pytest.mark.parametrize(
    "networked", ["bubblewrap", "gvisor", "rootless"], indirect=True
)


@pytest.fixture(scope="module")
def libraries(whole_world):
    """The checkout's, where a plain user can read them too."""
    folder = whole_world.folder / "libraries"
    linked = subprocess.run(
        ["cp", "-al", sysconfig.get_path("purelib"), folder], capture_output=True
    )
    if linked.returncode:  # another file system
        shutil.copytree(sysconfig.get_path("purelib"), folder, dirs_exist_ok=True)
    return [f"--mount={folder}:/usr/local/lib:ro", "--env=PYTHONPATH=/usr/local/lib"]


@with_and_without_root
def test_an_uninstrumented_agent_is_traced_and_never_holds_its_key(networked, world, libraries):
    shutil.copy(Path(__file__).with_name("agent.py"), networked.workspace)
    names = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY"]
    options = [*libraries, *(f"--secret={name}@model.test" for name in names)]
    script = """python3 -B agent.py && cat /proc/self/environ /etc/sandtrail/* &&
        curl -fsS -H "X-Api-Key: $OPENAI_API_KEY" https://model.test/echo http://model.test/echo https://web.test/echo"""
    outside = networked.with_env(**dict.fromkeys(names, KEY))
    run = outside.shell(script, *options, "--inspect=web.test")

    steps, apis = run.account()["steps"], ["chat", "responses", "messages"]
    assert [step["kind"] for step in steps] == ["model", "tool", "tool", "model"] * 6
    commands = [
        c for api in apis for s in ("", "-streamed") for c in scripted_model.commands(api + s)
    ]
    for step, command in zip(matching(steps, kind="tool"), commands, strict=True):
        assert command in step["input"] and step["output"] == "exit 0"
        assert step["effects"]["created"] == [f"{W}/{command.split()[-1]}"]
        assert step["attribution"] == ["matched"]
    assert {
        (
            s["name"],
            s["input"],
            s["input_tokens"],
            s["output_tokens"],
            s["output"],
            len(s["requests"]),
        )
        for s in matching(steps, kind="model")
    } == {("scripted", "make two files", 30, 7, *said) for said in [(None, 2), ("done", 0)]}

    *to_the_model, in_the_clear, elsewhere = (str(r["headers"]) for r in world.seen("http"))
    assert len(to_the_model) == 13 and all(KEY in headers for headers in to_the_model)
    assert KEY not in in_the_clear + elsewhere
    assert run.stdout.count("X-Api-Key: sandtrail-") == 3
    journals = [e.lines for path in networked.home.glob("journals/*") for e in read_entries(path)]
    tables = [
        networked("sql", f"SELECT * FROM {t}").stdout
        for t in ("events", "spans", "calls", "sandboxes")
    ]
    assert all(tables) and KEY not in f"{run.stdout} {run.stderr} {journals} {tables}"


@with_and_without_root
def test_streams_are_not_held_back_and_websockets_work(networked, libraries):
    program = f"""
import json, urllib.request as web, websockets.sync.client as ws
asked = json.dumps(dict(model='m', stream=True, input={scripted_model.PAUSE!r})).encode()
answer = web.urlopen('https://model.test/v1/responses', asked)
assert answer.readline() == b'event: response.created\\n'
web.urlopen('https://model.test/release')
assert b'response.completed' in answer.read()
with ws.connect('wss://model.test/talk') as socket: socket.send('hi'); print(socket.recv())
"""
    run = networked.python(program, "--inspect=model.test", *libraries)
    assert run.stdout == "hi\n"
    assert sorted(e["status"] for e in run.events("--kind=net.http")) == [101, 200, 200]


HTTP2_SERVER = """
const read = name => require('fs').readFileSync(process.argv[1] + name)
require('http2').createSecureServer({key: read('/server.key'), cert: read('/server.pem'), allowHTTP1: true},
    (request, response) => response.end(request.httpVersion + ' ')).listen(8443, () => console.log())
"""
NODE_CLIENTS = """
fetch('https://web.test:8443/node').then(answer => answer.text()).then(text => {
    process.stdout.write(text)
    const session = require('http2').connect('https://web.test:8443')
    session.request().on('end', () => session.close()).pipe(process.stdout)
})
"""


def test_node_rust_and_http2_clients(networked, world):
    require(node := shutil.which("node"), "needs Node.js")
    (networked.workspace / "clients.js").write_text(NODE_CLIENTS)
    programs = [f"--mount={node}:/opt/node:ro", f"--mount={uv.find_uv_bin()}:/opt/uv:ro"]
    script = """curl -fsS --http2 https://web.test:8443/curl; /opt/node clients.js
        /opt/uv pip install -q --target lib --index-url https://web.test/rust absent"""
    with started(*world.on_the_internet(node, "-e", HTTP2_SERVER, world.folder)):
        run = networked.shell(script, "--inspect=web.test", *programs, status=None)
    assert run.stdout == "1.1 1.1 2.0 "
    urls = {event["url"] for event in run.events("--kind=net.http")}
    assert {
        "https://web.test:8443/curl",
        "https://web.test:8443/node",
        "https://web.test/rust/absent/",
    } <= urls
    (gap,) = run.events("--kind=gap")
    assert "not inspected" in gap["reason"]


def test_a_key_does_not_come_back_encoded_or_leave_in_a_name(networked, world):
    key = "Made-Up/Key+0123456789="
    script = """curl -su "me:$KEY" https://model.test/echo | sed -n 's/^Authorization: Basic //p' | base64 -d
        curl -s -H "Host: $OTHER_KEY.other.test" http://model.test/; :"""
    run = networked.with_env(KEY=key).shell(
        script, "--secret=KEY@model.test", "--env=OTHER_KEY=MixedCase123"
    )
    assert run.stdout.startswith("me:") and key not in run.stdout
    assert base64.b64encode(f"me:{key}".encode()).decode() in str(world.seen("http"))
    assert "mixedcase123" not in f"{run.events()} {run.stderr}".lower()


def test_the_server_is_still_verified_and_a_key_goes_to_no_other_host(networked, world):
    script = """curl -ks https://uncertified.test/echo
        curl -fs -H "Host: neighbour.test" -H "X-Api-Key: $KEY" https://model.test/echo"""
    options = ["--inspect=uncertified.test", "--secret=KEY@model.test", "--allow=neighbour.test"]
    run = networked.with_env(KEY=KEY).shell(script, *options, status=22)
    assert world.seen("http") == []
    assert "untrusted certificate" in run.stderr
    assert len(run.account()["effects"]["refused"]) == 2
