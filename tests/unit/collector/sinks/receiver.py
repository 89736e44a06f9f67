"""Destinations for senders under test."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

SECRET = "made-up-secret"


class Receiver:
    """`answer` gives a body's status. With `keeps_all`, a failure is only a lost answer."""

    def __init__(self):
        self.records, self.requests, self.keeps_all = [], [], False
        self.answer = lambda body: 200
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status = receiver.answer(body)
                receiver.requests.append((self.path, self.headers["Authorization"], status))
                if status == 200 or receiver.keeps_all:
                    receiver.records += [json.loads(line) for line in body.splitlines()]
                if status:
                    self.send_response(status, SECRET)
                    self.send_header("Location", "/elsewhere")
                    self.end_headers()

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.server = HTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server.server_bind()  # connections are refused until it starts
        self.url = f"http://127.0.0.1:{self.server.server_port}/in?token={SECRET}"
        self.thread = threading.Thread(target=self.server.serve_forever, args=[0.01])

    def close(self):
        if self.thread.is_alive():
            self.server.shutdown()
        self.server.server_close()

    def start(self):
        self.server.server_activate()
        self.thread.start()
        return self


def in_folder(folder):
    paths = sorted(folder.glob("*.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]
