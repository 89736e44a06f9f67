import re
import shutil
import ssl
import subprocess
import urllib.parse

import httpx
import pytest
from playwright.sync_api import sync_playwright
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from sandtrail import Client, Sandbox
from tests.support import require, wait_for

# It tells what it was sent. /ws echoes one short WebSocket message, and closes with code 4000.
SERVER = r"""
import base64, hashlib, http.server, json, sys

class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/ws":
            return self.echo()
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = json.dumps({"path": self.path, "headers": str(self.headers), "size": len(sent)})
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.send_header("Content-Type", "text/html")
        self.send_header("Set-Cookie", f"port{sys.argv[1]}=1; Path=/; Domain=boxes.test")
        self.end_headers()
        self.wfile.write(body.encode())

    do_POST = do_GET

    def echo(self):
        key = self.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode())
        self.end_headers()
        kind, size, *mask = self.rfile.read(6)
        text = bytes(b ^ mask[i % 4] for i, b in enumerate(self.rfile.read(size & 127)))
        self.wfile.write(bytes([kind, len(text)]) + text + b"\x88\x02\x0f\xa0")
        self.close_connection = True

server = http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print(flush=True)
server.serve_forever()
"""


def serve(box, port):
    next(box.start(["/usr/bin/python3", "-S", "-c", SERVER, str(port)]).output())
    return box.expose(port)


def get(url, **options):
    return httpx.get(url, trust_env=False, timeout=60, **options)


def origin_of(url):
    return url.partition("/.sandtrail/")[0]


def is_closed(url):
    try:
        get(url)
    except httpx.TransportError:
        return True
    return False


def check_for_programs(url):
    token = url.rpartition("/")[2]
    answer = httpx.post(f"{url}/a%2Fb?c=d", content=bytes(2_000_000), trust_env=False, timeout=60)
    assert (answer.json()["path"], answer.json()["size"]) == ("/a%2Fb?c=d", 2_000_000)
    assert "domain" not in answer.headers["set-cookie"].lower()
    again = get(origin_of(url), headers={"Cookie": f"a=b; sandtrail_port={token}"})
    assert "cookie: a=b\n" in again.json()["headers"] and token not in answer.text + again.text
    assert {get(wrong).status_code for wrong in (origin_of(url), url[:-1])} == {401}
    with connect(f"ws{url[4:]}/ws", proxy=None) as socket:
        socket.send("hello")
        assert socket.recv() == "hello"
        with pytest.raises(ConnectionClosed, match="4000"):
            socket.recv()
    with pytest.raises(InvalidStatus, match="401"):
        connect(f"ws{origin_of(url)[4:]}/ws", proxy=None)


def test_a_local_sandboxs_ports_in_a_browser(sandtrail, monkeypatch):
    require(chromium := shutil.which("chromium"), "needs Chromium")
    monkeypatch.setenv("SANDTRAIL_RUNSC", sandtrail.env["SANDTRAIL_RUNSC"])
    with Sandbox(sandtrail.workspace, home=sandtrail.home) as box, sync_playwright() as playwright:
        first, second = serve(box, 8001), serve(box, 8002)
        assert box.expose(8001) == first
        check_for_programs(first)
        assert get(origin_of(second) + urllib.parse.urlsplit(first).path).status_code == 401
        refused = get(box.expose(8003))
        assert (refused.status_code, "nothing listens" in refused.text) == (502, True)

        arguments = ["--no-sandbox", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=chromium, args=arguments).new_page()
        page.goto(f"{first}/page?x=1")
        assert page.url == f"{origin_of(first)}/page?x=1"
        talk = "url => new Promise(done => { const s = new WebSocket(url); s.onopen = () => s.send('hi'); s.onmessage = m => done(m.data); s.onerror = () => done('refused') })"
        assert page.evaluate(talk, f"ws{origin_of(first)[4:]}/ws") == "hi"
        page.goto(second)
        assert page.evaluate("document.cookie") == "port8002=1"
        assert page.evaluate(talk, f"ws{origin_of(first)[4:]}/ws") == "refused"
    client = Client(home=sandtrail.home)
    assert 8001 in {
        event.port for event in client.events(box.id, kinds=["net.accept", "net.connect"])
    }
    visits = client.sql(
        f"SELECT detail FROM actions WHERE subject = '{box.id}' AND action = 'visit'"
    )
    assert {"8001 POST /a%2Fb", "8001 WebSocket /ws", "8002 GET /"} <= {v["detail"] for v in visits}
    wait_for(lambda: is_closed(first))


def test_a_remote_sandboxs_port_comes_to_this_machines_loopback(daemon):
    with Sandbox(**daemon.as_("ada")) as box:
        url, route = serve(box, 8001), f"/api/v1/sandboxes/{box.id}/expose"
        theirs = daemon.api("ada").post(route, json={"port": 8001}).json()
        assert theirs["is_on_loopback"] and origin_of(theirs["url"]) != origin_of(url)
        check_for_programs(url)
        assert "Sandtrail's own" in daemon.api("ada").post(route, json={"port": 4319}).text
        assert daemon.api("bob").post(route, json={"port": 8001}).status_code == 403
    wait_for(lambda: is_closed(url))


def test_with_tls_and_a_domain_each_port_has_a_name_that_never_leads_to_the_api(
    alone, tmp_path, monkeypatch
):
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = (
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*making.split(), "-out", certificate, "-keyout", key], check=True)
    variables = {"SANDTRAIL_TOKEN": "made-up", "SANDTRAIL_EXPOSE_URL": "https://*.boxes.test"}
    flags = ["--port=0", "--tls-cert", certificate, "--tls-key", key]
    with alone.with_env(**variables).start("serve", *flags, text=True) as daemon:
        address = re.search(r"https://\S+", daemon.stderr.readline())[0]
        options = {"url": address, "token": "made-up", "home": tmp_path / "afar"}
        with pytest.raises(Exception, match="CERTIFICATE_VERIFY_FAILED"), Sandbox(**options):
            pass
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with Sandbox(**options) as box:
            url = urllib.parse.urlsplit(serve(box, 8001))
            assert (url.scheme, url.netloc) == ("https", f"8001-{box.id}.boxes.test")

            def ask(path, host=url.netloc, **headers):
                trust = ssl.create_default_context()
                return get(address + path, verify=trust, headers={"host": host, **headers})

            first = ask(f"{url.path}/healthz")
            assert first.json()["path"] == "/healthz"
            cookie = first.headers.get_list("set-cookie")[-1].partition(";")[0]
            assert cookie.startswith("__Host-") and ask("/", cookie=cookie).status_code == 200
            for neighbour in ({"sec-fetch-site": "same-site"}, {"origin": "https://x.boxes.test"}):
                assert ask("/", cookie=cookie, **neighbour).status_code == 403
            moved = ask(f"{url.path}//elsewhere.test", **{"sec-fetch-dest": "document"})
            assert moved.headers["location"] == "/elsewhere.test"
            assert ask(url.path, f"8002-{box.id}.boxes.test").status_code == 401
            assert ask("/healthz", "other.boxes.test").status_code == 404
        daemon.terminate()
