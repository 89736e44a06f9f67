"""The test internet's servers. Usage: servers.py FOLDER NAMES_AS_JSON. They log to FOLDER/seen."""

import base64
import contextlib
import functools
import hashlib
import http.server
import json
import socket
import socketserver
import ssl
import sys
import threading
import urllib.parse
from pathlib import Path

import playback
import scripted_model
import zstandard
from dnslib import QTYPE, RCODE, RR, TXT, A, DNSRecord

FOLDER, NAMES = Path(sys.argv[1]), json.loads(sys.argv[2])
released = threading.Semaphore(0)


def log(kind, **facts):
    with (FOLDER / "seen").open("a") as file:
        file.write(json.dumps({"kind": kind, **facts}) + "\n")


class Resolver(socketserver.BaseRequestHandler):
    def handle(self):
        packet, server = self.request
        query = DNSRecord.parse(packet)
        name, reply = str(query.q.qname).rstrip(".").lower(), query.reply()
        log("dns", name=name)
        if name not in NAMES:
            reply.header.rcode = RCODE.NXDOMAIN
        elif query.q.qtype == QTYPE.A:
            reply.add_answer(RR(query.q.qname, rdata=A(NAMES[name])))
        elif query.q.qtype == QTYPE.TXT:
            reply.add_answer(RR(query.q.qname, QTYPE.TXT, rdata=TXT("some text")))
        server.sendto(reply.pack(), self.client_address)


class Datagrams(socketserver.BaseRequestHandler):
    def handle(self):
        log("udp")


class Web(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def parse_request(self):
        if parsed := super().parse_request():
            address = self.connection.getsockname()[0]
            log("http", path=self.path, headers=dict(self.headers), address=address)
        return parsed

    def reply(self, body, content_type="text/plain"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, pieces, content_type="text/event-stream"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def do_GET(self):
        if self.path.startswith("/bytes/"):
            self.reply(bytes(int(self.path.split("/")[2].partition("?")[0])))
        elif self.path.startswith("/echo"):
            self.stream([bytes([byte]) for byte in str(self.headers).encode()], "text/plain")
        elif self.path == "/release":
            released.release()
            self.reply(b"")
        elif self.headers["Upgrade"]:
            self.websocket()
        elif answer := playback.SIDE_ANSWERS.get(self.path.partition("?")[0].rpartition("/")[2]):
            self.reply(json.dumps(answer).encode(), "application/json")
        else:
            super().do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.headers["Host"].endswith(".test") and (FOLDER / "conversations.json").exists():
            self.play(body)
        elif not self.path.startswith("/v1/"):
            self.reply(b"%d" % len(body))
        elif (request := json.loads(body)).get("stream"):
            self.stream(scripted_model.stream(self.path, request, released))
        else:
            self.reply(
                json.dumps(scripted_model.whole(self.path, request)).encode(), "application/json"
            )

    def play(self, body):
        if self.headers["Content-Encoding"] == "zstd":
            body = zstandard.ZstdDecompressor().stream_reader(body).read()
        is_bedrock = (path := self.path.partition("?")[0]).endswith("-response-stream")
        ends = ("/messages", "/responses", ":streamRawPredict", ":streamGenerateContent")
        if path.endswith("/invoke"):  # Claude Code tries which models the account has
            answer = {"type": "message", "content": [], "usage": {"input_tokens": 1}}
            self.reply(json.dumps(answer).encode(), "application/json")
            return
        if not (is_bedrock or path.endswith(ends)):
            self.reply(b"{}", "application/json")
            return
        log("model", request=(request := json.loads(body)))
        conversations = json.loads((FOLDER / "conversations.json").read_text())
        kind = "application/vnd.amazon.eventstream" if is_bedrock else "text/event-stream"
        self.stream(playback.stream(self.path, request, conversations), kind)

    def websocket(self):
        """Returns one short message."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header(
            "Sec-WebSocket-Accept", base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        )
        self.end_headers()
        length, mask = self.rfile.read(2)[1] & 127, self.rfile.read(4)
        text = bytes(byte ^ mask[n % 4] for n, byte in enumerate(self.rfile.read(length)))
        self.wfile.write(bytes([0x81, length]) + text)
        self.close_connection = True


class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        log("tcp", address=self.request.getsockname()[0])
        if self.server.server_address[1] == 22:
            self.request.sendall(b"hello first\n")
        copy(self.request, self.request)


class Source(socketserver.BaseRequestHandler):
    """Sends as many MiB as it is asked for."""

    def handle(self):
        for _ in range(int(self.request.recv(20))):
            self.request.sendall(bytes(2**20))


class CorporateProxy(socketserver.BaseRequestHandler):
    def handle(self):
        head = self.request.recv(65536)
        method, target, _ = head.decode().split(" ", 2)
        log(
            "proxy", method=method, target=target, has_login=base64.b64encode(b"me:made-up") in head
        )
        url = urllib.parse.urlsplit(f"//{target}" if method == "CONNECT" else target)
        with socket.create_connection((NAMES[url.hostname], url.port or 80)) as server:
            if method == "CONNECT":
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(head.replace(target.encode(), url.path.encode(), 1))
            threading.Thread(target=copy, args=(self.request, server)).start()
            copy(server, self.request)


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


class Tcp(socketserver.ThreadingTCPServer):
    request_queue_size = 4096
    daemon_threads = True

    def handle_error(self, *_):
        pass  # clients hang up on purpose


web = functools.partial(Web, directory=FOLDER / "www")
secure = Tcp(("", 443), web)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(FOLDER / "server.pem", FOLDER / "server.key")
secure.socket = tls.wrap_socket(secure.socket, server_side=True, do_handshake_on_connect=False)
for server in (
    secure,
    Tcp(("", 80), web),
    Tcp(("", 7), Echo),
    Tcp(("", 22), Echo),
    Tcp(("", 19), Source),
    Tcp(("", 3128), CorporateProxy),
    socketserver.UDPServer(("203.0.113.53", 53), Resolver),
    socketserver.UDPServer(("", 443), Datagrams),
):
    threading.Thread(target=server.serve_forever, daemon=True).start()
print(flush=True)
sys.stdin.read()
