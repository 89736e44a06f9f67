import http.server
import socketserver
import threading

import pytest


class Sink(http.server.ThreadingHTTPServer):
    """A server on the host's loopback, which keeps all that it is sent."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Keeper)
        self.received = bytearray()
        self.allow = f"127.0.0.1:{self.server_port}"
        self.url = f"http://host.sandtrail.internal:{self.server_port}"

    def handle_error(self, request, client_address):
        pass  # a request that the gateway cut off


class _Keeper(socketserver.StreamRequestHandler):
    def handle(self):
        head = b""
        while (line := self.rfile.readline()).strip():
            head += line
            self.server.received += line
        if b"100-continue" in head:
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        fields = dict(line.partition(b": ")[::2] for line in head.lower().splitlines())
        self.server.received += self.rfile.read(int(fields.get(b"content-length", 0)))
        while b"transfer-encoding" in fields and (size := int(self.rfile.readline(), 16)):
            self.server.received += self.rfile.read(size + 2)[:size]
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nConnection: close\r\n\r\ntrue\n")


@pytest.fixture
def sink():
    with Sink() as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()
