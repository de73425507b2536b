"""A web server on loopback whose answers a test writes."""

import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tools.faults import Reply, Request
from tools.loopback import HOST


def ranged(request, data, headers=None):
    """Return the reply of a server that honours `Range`."""
    headers = headers or {}
    if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))):
        return Reply(200, headers, data)
    first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
    if first >= len(data):
        return Reply(416)
    stated = {"Content-Range": f"bytes {first}-{last}/{len(data)}"}
    return Reply(206, {**headers, **stated}, data[first : last + 1])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        request = Request(self.command, self.path, self.headers)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request)
        reply = self.server.answer(request)
        request.reply_bytes = len(reply.body)
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": len(reply.body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply.body)

    do_HEAD = do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def web_server(answer):
    """Serve `answer(request)`. The server has `url`, and the `requests` so far."""
    with ThreadingHTTPServer((HOST, 0), _Handler) as server:
        server.answer, server.requests = answer, []
        server.url = f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
