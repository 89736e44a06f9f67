"""ClickHouse's HTTP interface in front of real chDB, with faults to order.

Each request gets a new connection, so nothing carries over from one to the next.
"""

import base64
import contextlib
import email.policy
import http.client
import http.server
import os
import re
import ssl
import subprocess
import sys
import tempfile
import urllib.parse
from dataclasses import dataclass
from pathlib import Path

USER, PASSWORD = "recorder", "made-up/pass@word"
_TRANSPORT = {
    "database", "query", "query_id", "wait_end_of_query", "client_protocol_version",
    "send_progress_in_http_headers", "http_headers_progress_interval_ms", "enable_http_compression",
}  # fmt: skip


@dataclass
class Front:
    port: int
    certificate: Path

    def url(self, database="", password=PASSWORD):
        login = f"{USER}:{urllib.parse.quote(password, safe='')}"
        return f"https://{login}@127.0.0.1:{self.port}/{database}?ca_cert={self.certificate}"

    def order(self, fault):
        """`down`, `up`; for the next insert of events `lose-answer` or `delay`; then `land`.

        After `version/NUMBER`, it claims to be of that version.
        """
        return self._post(f"/{fault}", "")

    def sql(self, query):
        return self._post("/", query)

    def _post(self, path, body):
        context = ssl.create_default_context(cafile=self.certificate)
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=context)
        with contextlib.closing(connection):
            connection.request("POST", path, body, {"Authorization": _login()})
            answer = connection.getresponse()
            text = answer.read().decode()
        assert answer.status == 200, text
        return text.strip()


@contextlib.contextmanager
def running_front(folder, chdb=None):
    """`chdb` is a folder with another build of the engine."""
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
    command = [sys.executable, "-P", __file__]
    env = os.environ | ({"PYTHONPATH": str(chdb)} if chdb else {})
    with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE) as process:
        try:
            yield Front(int(process.stdout.readline()), folder / "cert.pem")
        finally:
            process.kill()


def _login():
    return "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def _execute(fields, query):
    import chdb

    with (
        contextlib.closing(chdb.connect("engine")) as engine,
        tempfile.NamedTemporaryFile() as rows,
    ):
        if "database" in fields:
            engine.query(f"USE `{fields['database']}`")
        settings = [name for name in fields if name not in _TRANSPORT and name[:6] != "param_"]
        if settings:
            escaped = (re.sub(r"(['\\])", r"\\\1", fields[name]) for name in settings)
            engine.query("SET " + ", ".join(map("{} = '{}'".format, settings, escaped)))
        if insert := re.match(rb"(INSERT INTO .*?) FORMAT (\w+)\n", query):
            rows.write(query[insert.end() :])
            rows.flush()
            query = b"%s FROM INFILE '%s' FORMAT %s" % (insert[1], rows.name.encode(), insert[2])
        parameters = {name[6:]: value for name, value in fields.items() if name[:6] == "param_"}
        return engine.query(query.decode(), "TabSeparated", params=parameters).bytes()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server, url = self.server, urllib.parse.urlsplit(self.path)
        fields, query = self._read(url)
        if url.path != "/":
            server.fault = url.path[1:]
            return self._answer(200, _execute(*server.delayed) if server.fault == "land" else b"")
        if self.headers["Authorization"] != _login():
            # As a careless proxy would, it repeats what it was given.
            given = base64.b64decode(self.headers["Authorization"].split()[1])
            return self._answer(403, b"Code: 516. Authentication failed for " + given)
        if server.fault.startswith("version/"):
            query = query.replace(b"version()", b"'%s'" % server.fault[8:].encode())
        is_for_events = re.match(rb"INSERT INTO \W?events", query)
        if server.fault == "down" or (is_for_events and server.fault in ("lose-answer", "delay")):
            if server.fault == "lose-answer":
                _execute(fields, query)
            elif server.fault == "delay":
                server.delayed = fields, query
            server.fault, self.close_connection = "down", True
            return None
        try:
            return self._answer(200, _execute(fields, query))
        except Exception as error:
            return self._answer(500, str(error).encode())

    def _read(self, url):
        fields = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        if (kind := self.headers["Content-Type"] or "").startswith("multipart/"):
            form = f"Content-Type: {kind}\r\n\r\n".encode() + body
            for part in email.message_from_bytes(form, policy=email.policy.HTTP).iter_parts():
                name = part.get_param("name", header="Content-Disposition")
                fields[name], body = part.get_payload(decode=True).decode(), b""
        return fields, (fields["query"].encode() + b"\n" if "query" in fields else b"") + body

    def _answer(self, status, body):
        self.send_response(status)
        if status != 200 and (code := re.search(rb"Code: (\d+)", body)):
            self.send_header("X-ClickHouse-Exception-Code", code[1].decode())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _serve():
    import chdb

    with contextlib.closing(chdb.connect("engine")):  # the engine lives as long as this does
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain("cert.pem", "key.pem")
        server.socket, server.fault = tls.wrap_socket(server.socket, server_side=True), "up"
        print(server.server_address[1], flush=True)
        server.serve_forever()


if __name__ == "__main__":
    _serve()
