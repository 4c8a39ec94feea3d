"""A mock HTTP server on loopback, whose responses a test configures."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


@dataclass
class RecordedRequest:
    method: str
    target: str
    headers: dict
    body: bytes
    client_port: int

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def query(self):
        return dict(parse_qsl(self.target.partition("?")[2]))


@dataclass
class MockResponse:
    """A body that is a dict or list is sent as JSON."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


HANG, DISCONNECT = object(), object()


def echo_request(request):
    return MockResponse(
        {"method": request.method, "target": request.target, "headers": request.headers, "body": request.body.hex()}
    )


def build_redirect(location, status=302):
    return MockResponse(status=status, headers={"Location": location})


class MockHttpServer(ThreadingHTTPServer):
    """A path without configured responses echoes the request."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http://{self.host}"
        self.requests, self.responses, self.closing = [], {}, threading.Event()

    def set_responses(self, path, *responses):
        """Serve `responses` in order, and repeat the last. A response may be a function of the request."""
        self.responses[path] = list(responses)
        return self.url + path

    def count_requests(self, path):
        return sum(request.path == path for request in self.requests)

    def server_bind(self):
        # The base class would look up the name of the address.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def handle_request(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = RecordedRequest(self.command, self.path, headers, body, self.client_address[1])
        self.server.requests.append(request)
        responses = self.server.responses.get(request.path, [echo_request])
        response = responses.pop(0) if len(responses) > 1 else responses[0]
        if response is HANG:
            self.server.closing.wait()
        if response is HANG or response is DISCONNECT:
            self.close_connection = True
        else:
            self.write_response(response(request) if callable(response) else response)

    def write_response(self, response):
        body, headers = response.body, response.headers
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"Content-Type": "application/json", **headers}
        body = body.encode() if isinstance(body, str) else body
        self.send_response(response.status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            for item in value if isinstance(value, list) else [value]:
                self.send_header(name, item)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_QUERY = do_COPY = handle_request  # noqa: N815

    def log_message(self, *_):
        pass
