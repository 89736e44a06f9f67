"""What is Sandtrail's own in E2B's API: roles, traces, lifetimes and limits."""

import socket

import httpx
import pytest
from e2b import AuthenticationException, Sandbox, SandboxException, SandboxNotFoundException
from websockets.sync.client import connect

from sandtrail import Client
from tests.support import matching, new_trace, span_id, wait_for


@pytest.fixture(autouse=True)
def variables(service, monkeypatch):
    for name, value in (service.variables | {"no_proxy": "*", "NO_PROXY": "*"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def client(service):
    return Client(home=service.sandtrail.home)


def envd(service, sandbox, **headers):
    routing = {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": sandbox._envd_access_token}
    return httpx.Client(
        base_url=service.url, headers=routing | headers, trust_env=False, timeout=60
    )


def framed(message):
    return b"\0" + len(message).to_bytes(4, "big") + message


def test_roles_ownership_and_audit(service, client):
    with pytest.raises(AuthenticationException, match="unknown or revoked"):
        Sandbox.create(api_key="wrong")
    with pytest.raises(SandboxException, match="eve has the role viewer"):
        Sandbox.create(api_key=service.keys["eve"])
    sandbox = Sandbox.create(api_key=client.create_token("kim", "operator").secret)
    for method in (Sandbox.connect, Sandbox.get_info, Sandbox.pause, Sandbox.kill):
        with pytest.raises(SandboxException, match="ada did not create"):
            method(sandbox.sandbox_id)
    assert Sandbox.list().next_items() == []
    for token in ("", sandbox.traffic_access_token):
        for port, path in (("49983", "/files?path=x"), ("49999", "/execute")):
            headers = {
                "X-Access-Token": token,
                "E2B-Traffic-Access-Token": token,
                "E2b-Sandbox-Port": port,
            }
            assert envd(service, sandbox, **headers).post(path).status_code == 401
    signed = sandbox.download_url("x")
    for url in (signed.replace("path=x", "path=y"), sandbox.download_url("x", None, -5)):
        assert httpx.get(url).status_code == 401
    assert (httpx.get(signed).status_code, httpx.post(signed).status_code) == (404, 401)

    running = sandbox.commands.run("sleep 600", background=True, timeout=0)
    client.revoke_token("kim")
    with pytest.raises(Exception, match=r"(?i)incomplete|closed|body|stream|connection"):
        running.wait()
    with pytest.raises(AuthenticationException, match="revoked"):
        sandbox.commands.run("true")
    with Sandbox.connect(sandbox.sandbox_id, api_key=service.keys["root"]) as again:
        again.commands.run("true")
    query = f"SELECT user, action FROM actions WHERE subject = '{sandbox.sandbox_id}' ORDER BY time"
    assert [tuple(row.values()) for row in client.sql(query)] == [
        ("kim", "create"), ("kim", "run"), ("SANDTRAIL_TOKEN", "run"), ("SANDTRAIL_TOKEN", "stop"),
    ]  # fmt: skip


def test_traces_and_the_account(service, client):
    trace_id, traceparent = new_trace()
    with Sandbox.create(headers={"traceparent": traceparent(1)}) as traced:
        traced.commands.run("touch by-the-sandbox")
        traced.commands.run("touch by-a-variable", envs={"TRACEPARENT": traceparent(2)})
        start = b'{"process": {"cmd": "touch", "args": ["by-a-header"]}}'
        headers = {"traceparent": traceparent(3), "Content-Type": "application/connect+json"}
        envd(service, traced, **headers).post("/process.Process/Start", content=framed(start))
    events = service.sandtrail.json_lines("events", trace_id)
    for number, name in enumerate(["by-the-sandbox", "by-a-variable", "by-a-header"], 1):
        path, span = f"/workspace/{name}", span_id(number)
        assert matching(events, path=path, span_id=span, attribution="launched")

    with Sandbox.create(metadata={"customer": "acme"}) as plain:
        plain.commands.run("mkdir out && echo hi > out/a.txt")
        plain.commands.run("rm out/a.txt")
    account = client.account(plain.sandbox_id)
    assert account.sandboxes[0].labels["customer"] == "acme"
    assert len({call.trace_id for call in account.calls}) == 1
    assert len({call.span_id for call in account.calls}) == 2
    shown = service.sandtrail("show", plain.sandbox_id).stdout
    assert "mkdir out && echo hi > out/a.txt" in shown and " -l " not in shown, shown


def test_templates_limits_and_what_is_not_supported(service):
    templates = service.sandtrail.home / "templates"
    (service.folder / "policy.toml").write_text('[network]\nallow = ["docs.test"]')
    (templates / "small.toml").write_text('policy = "../../policy.toml"\n[limits]\npids = 77')
    with Sandbox.create("small", allow_internet_access=False, idempotency_key="once") as sandbox:
        assert sandbox.commands.run("ulimit -u").stdout == "77\n"
        assert sandbox.get_info().allow_internet_access is False
        assert Sandbox.create("small", idempotency_key="once").sandbox_id == sandbox.sandbox_id
        for attempt in (sandbox.create_snapshot, sandbox.fork, lambda: sandbox.update_network({})):
            with pytest.raises(SandboxException, match="Sandtrail does not support"):
                attempt()
        http = envd(service, sandbox, **{"Content-Type": "application/connect+json"})
        for body, words in [
            (b"\0\xff\xff\xff\xff", "up to 16 MiB"),
            (framed(b"{}")[:-1], "ends within a message"),
            (framed(b'{"process": 1}'), "malformed"),
            (framed(b'{"process": {"cmd": "\\u0000"}}'), "no NUL"),
        ]:
            assert words in http.post("/process.Process/Start", content=body).text
    for options, words in [
        ({"template": "smal"}, "no template is called 'smal'"),
        ({"network": {"allow_out": ["docs.test"]}}, "does not support network.allowOut"),
        ({"volume_mounts": {"/data": "data"}}, "does not support volumes"),
        ({"metadata": {"sandtrail.caller": "bob"}}, "Sandtrail's own"),
        ({"timeout": 10**9}, "timeout"),
    ]:
        with pytest.raises(SandboxException, match=words):
            Sandbox.create(**options)


ECHO = r"""
import base64, hashlib, http.server
class Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        key, body = self.headers["Sec-WebSocket-Key"], str(self.headers).encode()
        self.send_response(101 if key else 200)
        if key:
            digest = hashlib.sha1(f"{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode()).digest()
            for header in [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", base64.b64encode(digest).decode())]:
                self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"\x81\x02hi" if key else body)
        self.close_connection = True
server = http.server.ThreadingHTTPServer(("127.0.0.1", 3000), Echo)
print(flush=True)
server.serve_forever()
"""


def test_a_port_needs_a_token(service):
    trace_id, traceparent = new_trace()

    def visit(host, token=""):
        headers = {"Host": host, "E2B-Traffic-Access-Token": token, "traceparent": traceparent(1)}
        return httpx.get(service.url, headers=headers)

    with Sandbox.create() as sandbox:
        sandbox.files.write("echo.py", ECHO)
        next(iter(server := sandbox.commands.run("python3 echo.py", background=True)))
        host, bare = sandbox.get_host(3000), f"3000-{sandbox.sandbox_id}.localhost"
        assert host in (echoed := visit(host).text) and trace_id not in echoed
        assert visit(bare).status_code == 403
        answer = visit(bare, sandbox.traffic_access_token)
        assert answer.status_code == 200 and sandbox.traffic_access_token not in answer.text
        assert trace_id in answer.text
        assert "nothing listens" in visit(sandbox.get_host(3001)).text
        assert "Sandtrail's own" in visit(sandbox.get_host(4318)).text
        to_the_daemon = socket.create_connection(("127.0.0.1", httpx.URL(service.url).port))
        with connect(f"ws://{host}/", sock=to_the_daemon) as websocket:
            assert websocket.recv(60) == "hi"
        server.kill()
    assert "was not found" in visit(host).text
    with Sandbox.create(network={"allow_public_traffic": False}) as private:
        assert visit(private.get_host(3000)).status_code == 403


def test_lifetimes_and_a_restart_of_the_daemon(service, client):
    lasting = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    brief = Sandbox.create()
    pages = Sandbox.list(limit=1)
    assert [page.sandbox_id for _ in "12" for page in pages.next_items()] == [
        brief.sandbox_id,
        lasting.sandbox_id,
    ]
    assert not pages.has_next
    cat = lasting.commands.run("head -1", background=True, stdin=True)
    service.sandtrail("pause", brief.sandbox_id)
    with pytest.raises(SandboxException, match="a rule or a person has paused"):
        brief.connect()
    service.sandtrail("resume", brief.sandbox_id)
    brief.set_timeout(1)
    service.stop()
    wait_for(lambda: not (service.sandtrail.home / "switches" / brief.sandbox_id).exists())
    service.start()

    with pytest.raises(SandboxNotFoundException):
        brief.get_info()
    lasting.set_timeout(0)
    wait_for(lambda: lasting.get_info().state == "paused")
    with pytest.raises(Exception, match="body"):  # its stream broke off, and did not just end
        cat.wait()
    cat = lasting.commands.connect(cat.pid)
    cat.send_stdin("still here\n")
    assert cat.wait().stdout == "still here\n"
    lasting.kill()
    assert client.account(lasting.sandbox_id).complete
