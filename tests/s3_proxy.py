"""A proxy in front of an S3 server that fails on demand.

with S3Proxy(server.endpoint) as proxy:  # Point AWS_ENDPOINT_URL at proxy.endpoint.
    proxy.fail(503, times=2, method="PUT", containing="manifest")
    proxy.cut_upload()
    proxy.outage = True
"""

import http.client
import math
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}


@dataclass
class Fault:
    """What happens to the next `times` requests that match. `hits` counts those that did."""

    kind: str
    times: float = 1
    method: str | None = None
    containing: str = ""  # in the path or the query
    status: int = 503
    code: str | None = None
    message: str = "Injected by the test proxy"
    when: Callable = lambda headers: True
    hits: int = 0

    def matches(self, method, target, headers):
        fits = self.method in (None, method) and self.containing in target and self.when(headers)
        return fits and self.hits < self.times


class S3Proxy:
    def __init__(self, upstream, host="127.0.0.1"):
        self.upstream, self.host = urlsplit(upstream), host
        self.outage = False  # While true, every connection is dropped without an answer.
        self.hide_missing = False  # As Amazon without list rights: 403 to lists and missing keys.
        self.requests = []  # (method, path with query) of all that arrived
        self.on_request = lambda method, target: None  # Runs first, and may block.
        self._faults = []
        self._lock = threading.Lock()

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        self.stop()

    def start(self):
        self._server = _Server((self.host, 0), _Handler)
        self._server.proxy = self
        self.port = self._server.server_port
        self.endpoint = f"http://{self.host}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        self.outage = True  # For connections that are still open.
        self._server.shutdown()
        self._server.server_close()

    def fail(self, status=503, **which):
        """Answer with an error, without troubling the server."""
        return self._add(Fault("fail", status=status, **which))

    def deny(self, **which):
        return self.fail(403, times=math.inf, **which)

    def cut_upload(self, **which):
        """Pass on half of a request's body, then drop both connections."""
        return self._add(Fault("cut upload", **{"method": "PUT"} | which))

    def cut_download(self, **which):
        """Pass on half of an answer's body, then drop the connection."""
        return self._add(Fault("cut download", **{"method": "GET"} | which))

    def corrupt_upload(self, **which):
        """Flip a bit in a request's body."""
        return self._add(Fault("corrupt upload", **{"method": "PUT"} | which))

    def lose_answer(self, **which):
        """Let the server do what was asked, then drop the connection."""
        return self._add(Fault("lose answer", **which))

    def heal(self):
        self._faults, self.outage, self.hide_missing = [], False, False

    def _add(self, fault):
        self._faults.append(fault)
        return fault

    def fault_for(self, method, target, headers):
        with self._lock:
            self.requests.append((method, target))
            matching = (f for f in self._faults if f.matches(method, target, headers))
            fault = next(matching, Fault("none"))
            fault.hits += 1
            return fault


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def server_bind(self):
        """As the base class, without its reverse DNS look-up."""
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, http.client.HTTPException):  # Tests kill clients at any moment.
            super().handle()

    def log_message(self, *arguments):
        pass

    def relay(self):
        proxy = self.server.proxy
        proxy.on_request(self.command, unquote(self.path))
        fault = proxy.fault_for(self.command, unquote(self.path), self.headers)
        if proxy.outage:
            return self.drop()
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length // 2 if fault.kind == "cut upload" else length)
        if fault.kind == "fail":
            return self.refuse(fault)
        if fault.kind == "corrupt upload":
            body = bytes([body[0] ^ 1]) + body[1:]
        with closing(http.client.HTTPConnection(proxy.upstream.netloc, timeout=120)) as server:
            # The Host header goes on as it came, because the signature covers it.
            headers = {name: value for name, value in self.headers.items() if name != "Expect"}
            server.request(self.command, self.path, body, headers)
            if fault.kind == "cut upload" or len(body) < length:
                return self.drop()
            answer = server.getresponse()
            content = answer.read()
        if fault.kind == "lose answer":
            return self.drop()
        if proxy.hide_missing and (answer.status == 404 or "list-type=" in self.path):
            return self.refuse(Fault("fail", status=403))
        self.answer(answer.status, answer.getheaders(), content, cut=fault.kind == "cut download")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def refuse(self, fault):
        code = fault.code or _CODES[fault.status]
        content = f"<Error><Code>{code}</Code><Message>{fault.message}</Message></Error>"
        if self.path == "/":  # STS, which wraps its errors.
            content = f"<ErrorResponse>{content}</ErrorResponse>"
        self.answer(fault.status, [("Content-Type", "application/xml")], content.encode())

    def answer(self, status, headers, content, cut=False):
        headers = {name.title(): value for name, value in headers}
        headers.pop("Transfer-Encoding", None)
        headers.setdefault("Content-Length", str(len(content)))
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if cut else content)
        if cut:
            self.drop()

    def drop(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
