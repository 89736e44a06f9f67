import contextlib
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sandtrail_collector.sinks.http_client import DisconnectedError, HttpClient, StatusError
from sandtrail_collector.sinks.runner import DeliveryError
from tests.unit.collector.sinks.receiver import SECRET, Receiver


def post(url, **options):
    return HttpClient(url, "it", **options).post(b"{}", {"Authorization": "mine"})


@pytest.mark.parametrize("status", [301, 302, 304, 307, 404, 503])
def test_only_2xx_is_delivery_and_no_redirect_is_followed(receiver, status):
    receiver.start().answer = lambda body: status
    with pytest.raises(StatusError, match=f"^it answered {status}") as raised:
        post(receiver.url)
    assert len(receiver.requests) == 1 and SECRET not in str(raised.value)


def test_errors_name_the_cause_and_never_the_url(receiver):
    with pytest.raises(DeliveryError, match=r"^cannot reach it: Connection refused$"):
        post(receiver.url)
    receiver.start().answer = lambda body: None
    with pytest.raises(DisconnectedError, match=r"^it closed the connection$"):
        post(receiver.url)
    for url in (SECRET, f"http://[{SECRET}", f"ftp://127.0.0.1/{SECRET}"):
        with pytest.raises(DeliveryError, match=r"^cannot reach it: its URL .* is not valid$"):
            post(url)


@contextlib.contextmanager
def answering(answer):
    """A server that sends these bytes to its first client."""

    def serve():
        with server.accept()[0] as connection:
            connection.sendall(answer)
            with contextlib.suppress(OSError):
                while connection.recv(65536):
                    pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{server.getsockname()[1]}/{SECRET}"


def test_odd_answers_and_silence(caplog):
    with answering(b"nonsense\r\n") as url, pytest.raises(DeliveryError, match="valid HTTP"):
        post(url, uses_proxy=False)
    with answering(b"") as url, pytest.raises(DeliveryError, match="it: timed out"):
        post(url, uses_proxy=False, answer_seconds=0.01)
    with answering(b"HTTP/1.1 200 OK\r\nno header\r\n\r\n") as url:
        post(url, uses_proxy=False)
    assert SECRET not in caplog.text
    with answering(b"HTTP/1.1 200 OK\r\n\r\n" + b"x" * 2**16) as url:  # and never an end
        assert HttpClient(url, "it", uses_proxy=False).post(b"", {}, 2**16) == b"x" * 2**16


def test_a_connection_is_reused_only_if_the_answer_is_read():
    ports = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            ports.append(self.client_address[1])
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        client = HttpClient(f"http://127.0.0.1:{server.server_port}", "it", uses_proxy=False)
        for max_answer_bytes in (0, 0, 10, 10):
            client.post(b"", {}, max_answer_bytes)
        server.shutdown()
    assert len(set(ports)) == 3 and ports[2] == ports[3]


def test_proxies_come_from_the_environment_but_logins_do_not(receiver, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login made password up")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with contextlib.closing(Receiver().start()) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server.server_port}")
        post(receiver.start().url)  # no_proxy is *
        monkeypatch.setenv("no_proxy", "other.test")
        post(receiver.url, uses_proxy=False)
        post(receiver.url)
    assert proxy.requests == [(receiver.url, "mine", 200)]
    assert receiver.requests == [(f"/in?token={SECRET}", "mine", 200)] * 2


def test_tls_trusts_the_given_certificate_alone_or_else_the_system(receiver, monkeypatch, tmp_path):
    for name in ("own", "other"):
        make = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -out {name}.pem -keyout {name}.key"
        subprocess.run(make.split(), cwd=tmp_path, check=True, capture_output=True)
    own, other = str(tmp_path / "own.pem"), str(tmp_path / "other.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(own, tmp_path / "own.key")
    receiver.server.socket = tls.wrap_socket(receiver.server.socket, server_side=True)
    url = receiver.start().url.replace("http:", "https:")
    monkeypatch.setenv("SSL_CERT_FILE", other)
    with pytest.raises(DeliveryError, match="CERTIFICATE_VERIFY_FAILED"):
        post(url)
    post(url, certificate=own)
    monkeypatch.setenv("SSL_CERT_FILE", own)
    post(url)
    with pytest.raises(DeliveryError, match="CERTIFICATE_VERIFY_FAILED"):
        post(url, certificate=other)
    with pytest.raises(DeliveryError, match="mismatch"):
        post(url.replace("127.0.0.1", "localhost"))
    assert len(receiver.requests) == 2
