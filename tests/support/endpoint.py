"""An endpoint on loopback that plays a script and remembers what it was sent."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.replies import failure, json_reply
from tests.support.strictness import objections


class FakeEndpoint(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tls=None, *, checking=True):
        """Without `checking` it keeps and inspects nothing, as a benchmark needs."""
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}/v1"
        self.models = {"data": [{"id": "m"}]}
        self.checks = {"/v1/chat/completions": lambda body: objections(body["messages"])}
        """For each path that it serves, a function from a body to what is wrong with it."""
        self.objections = []
        self.released = threading.Event()
        self._checking, self._lock = checking, threading.Lock()
        self.play()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def play(self, *replies):
        """A reply may be a function of the request's body. The last one is given for ever."""
        self._replies, self.bodies, self.headers = list(replies), [], []

    def hold(self):
        """As a part of a reply, waits until the test sets `released`."""
        self.released.wait(60)

    @property
    def messages(self):
        return self.bodies[-1]["messages"]

    def contents(self, role):
        return [m["content"] for m in self.messages if m["role"] == role]

    @property
    def results(self):
        return [json.loads(content) for content in self.contents("tool")]

    @property
    def tools(self):
        return {t["function"]["name"]: t["function"] for t in self.bodies[-1].get("tools", [])}

    def reply_to(self, path, data, headers):
        if not (check := self.checks.get(path.partition("?")[0])):
            return failure(404, "Not found.")
        body = json.loads(data) if self._checking else None
        with self._lock:
            reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
            if self._checking:
                self.bodies.append(body)
                self.headers.append({name.lower(): value for name, value in headers.items()})
        if self._checking and (found := check(body)):
            self.objections += found
            return failure(400, found[0])
        return reply(body) if callable(reply) else reply


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # Many tests hang up early.
            super().handle()

    def log_message(self, *_):
        pass

    def do_GET(self):
        models = self.server.models
        self._give(json_reply(models(self.path) if callable(models) else models))

    def do_POST(self):
        data = self.rfile.read(size := int(self.headers["Content-Length"]))
        if len(data) == size:
            self._give(self.server.reply_to(self.path, data, self.headers))

    def _give(self, reply):
        self.send_response(reply.status)
        for header in (*reply.headers.items(), ("Transfer-Encoding", "chunked")):
            self.send_header(*header)
        self.end_headers()
        for part in reply.parts:
            if callable(part):
                part()
            else:
                self._chunk(part.encode() if isinstance(part, str) else part)
        self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(f"{len(data):x}\r\n".encode() + data + b"\r\n")
