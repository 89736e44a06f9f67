"""Programs written for E2B run unchanged, with E2B's own SDKs, and are recorded."""

import contextlib
import select
import socket
import socketserver
import subprocess
import threading

import pytest

from sandtrail import Client
from tests.support import matching


@pytest.mark.parametrize(
    ("program", "command", "changed"),
    [
        ("shell.py", "sleep 1000", "/workspace/notes/new.txt"),
        ("notebook.py", "x = 6", "/workspace/sales.csv"),
        ("tour.mjs", "exit 3", "/workspace/notes/é.txt"),
    ],
)
def test_a_program_runs_and_is_recorded(service, program, command, changed):
    sandbox_id = service.run(program, service.variables)
    client = Client(home=service.sandtrail.home)
    account = client.account(sandbox_id)
    assert account.complete and account.sandboxes[0].labels["sandtrail.caller"] == "ada"
    assert command in [call.argv[-1] for call in account.calls]
    assert changed in account.effects.created
    assert not [path for path in account.effects.created if path.startswith("/workspace/.cache")]
    assert client.touched(sandbox_id, changed.replace("/workspace", "~")).answer == "yes"


@contextlib.contextmanager
def tunnel_to(port):
    """A proxy that stands in for DNS: whatever name is asked for, it leads to the daemon."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", port)) as far, contextlib.suppress(OSError):
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    asked = []
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}", asked
        finally:
            server.shutdown()


ALL_NAMES_ARE_LOOPBACK = """
const dns = require('dns'), lookup = dns.lookup
dns.lookup = (name, options, done) => lookup('127.0.0.1', options, done)
"""


def test_routing_by_domain_over_tls(tls_service, tmp_path):
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for rest in (
        "-subj /CN=authority -out ca.pem -keyout ca.key",
        "-subj /CN=e2b -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:*.boxes.localhost -addext basicConstraints=CA:FALSE -out cert.pem -keyout key.pem",
    ):
        subprocess.run(f"{new} {rest}".split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "dns.cjs").write_text(ALL_NAMES_ARE_LOOPBACK)
    (tmp_path / "home/config.toml").write_text("e2b_public_ports = true")
    with tls_service.serving("--tls-cert=cert.pem", "--tls-key=key.pem") as service:
        port, authority = int(service.url.rpartition(":")[2]), str(tmp_path / "ca.pem")
        variables = {"E2B_DOMAIN": (domain := f"boxes.localhost:{port}"), "E2B_API_KEY": "made-up"}
        with tunnel_to(port) as (proxy, asked):
            for_python = {"https_proxy": proxy, "SSL_CERT_FILE": authority}
            first = service.run("preview.py", variables | for_python)
        labels = ["api", *(f"{number}-{first}" for number in (3000, 49983, 49999))]
        assert set(asked) == {f"{label}.{domain}" for label in labels}
        for_node = {
            "NODE_OPTIONS": f"--require {tmp_path}/dns.cjs",
            "NODE_EXTRA_CA_CERTS": authority,
        }
        second = service.run("preview.mjs", variables | for_node)
        events = service.sandtrail.json_lines("events", second)
        assert matching(events, kind="net.connect", port=3000)
