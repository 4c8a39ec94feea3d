"""A loopback server that follows GitHub's documented REST API, and serves repositories to git."""

import itertools
import json
import os
import re
import subprocess
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "a-made-up-github-token"
MAX_PAGE_SIZE, MAX_BODY_LENGTH = 100, 65_536


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: dict | None
    received_at: float


@dataclass
class Fault:
    """Replaces the response to the next request that matches."""

    method: str
    path: str
    status: int
    headers: dict
    body: object
    is_applied: bool
    """Whether the request takes effect anyway."""


class MockGitHub(ThreadingHTTPServer):
    def __init__(self, git_directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.git_directory = f"http://127.0.0.1:{self.server_port}", git_directory
        self.collections, self.requests, self.faults = defaultdict(list), [], []
        self.reviews = {}
        self._ids = itertools.count(5_000_000_000)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add_fault(self, method, path, status, headers=None, *, body="A fault", is_applied=False):
        self.faults.append(Fault(method, path, status, headers or {}, body, is_applied))

    def list_requests(self, method, path):
        return [request for request in self.requests if (request.method, request.path) == (method, path)]

    def handle_api_request(self, request):
        """Returns the status, the headers and the body."""
        try:
            return self._build_response(request)
        finally:
            self.requests.append(request)

    def _build_response(self, request):
        for fault in self.faults:
            if (fault.method, fault.path) == (request.method, request.path):
                self.faults.remove(fault)
                if fault.is_applied:
                    self._apply_request(request)
                return fault.status, fault.headers, fault.body
        return self._apply_request(request)

    def _apply_request(self, request):
        path, body = request.path, request.body
        if request.method == "GET":
            return (200, {}, self.reviews[path]) if path in self.reviews else self._list_page(request)
        if len(body.get("body", "")) > MAX_BODY_LENGTH:
            return 422, {}, {"message": "Validation Failed"}
        if request.method == "PATCH":
            collection, _, number = path.rpartition("/")
            (pull_request,) = (item for item in self.collections[collection] if item["number"] == int(number))
            pull_request.update(body)
            return 200, {}, pull_request
        item = {**body, "id": next(self._ids)}
        if reply := re.fullmatch(r"(.*/comments)/(\d+)/replies", path):
            path, item["in_reply_to_id"] = reply[1], int(reply[2])
        elif path.endswith("/pulls"):
            if any(other["head"] == body["head"] and other["state"] == "open" for other in self.collections[path]):
                return 422, {}, {"message": "Validation Failed"}
            number = 100 + len(self.collections[path])
            item |= {"number": number, "state": "open", "html_url": f"{self.url}/pull/{number}"}
        self.collections[path].append(item)
        return 201, {}, item

    def _list_page(self, request):
        query, items = request.query, self.collections[request.path]
        if "head" in query:
            items = [item for item in items if f"{request.path.split('/')[2]}:{item['head']}" == query["head"]]
        size, page = min(int(query.get("per_page", 30)), MAX_PAGE_SIZE), int(query.get("page", 1))
        relations = {"prev": page - 1} if page > 1 else {}
        relations |= {"next": page + 1, "last": -(-len(items) // size)} if page * size < len(items) else {}
        link = ", ".join(
            f'<{self.url}{request.path}?{urlencode(query | {"page": number})}>; rel="{relation}"'
            for relation, number in relations.items()
        )
        body = items[(page - 1) * size : page * size]
        if request.path.endswith("/check-runs"):
            body = {"total_count": len(items), "check_runs": body}
        return 200, {"Link": link} if link else {}, body


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        url, content = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if ".git/" in url.path:
            return self._run_git_backend(url, content)
        status, headers, body = 401, {}, {"message": "Bad credentials"}
        if self.headers["Authorization"] == f"Bearer {TOKEN}" and self.headers["User-Agent"]:
            request = Request(
                self.command, url.path.lower(), dict(parse_qsl(url.query)), json.loads(content or "null"), time.time()
            )
            status, headers, body = self.server.handle_api_request(request)
        return self._send_response(status, headers, json.dumps(body).encode())

    do_GET = do_POST = do_PATCH = handle_request  # noqa: N815 - the base class's names

    def _run_git_backend(self, url, content):
        env = {"PATH": os.environ["PATH"], "GIT_PROJECT_ROOT": self.server.git_directory, "GIT_HTTP_EXPORT_ALL": "1"}
        env |= {"PATH_INFO": url.path, "QUERY_STRING": url.query, "REQUEST_METHOD": self.command, "REMOTE_USER": "a"}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
        head, _, body = subprocess.check_output(["git", "http-backend"], input=content, env=env).partition(b"\r\n\r\n")
        self._send_response(200, dict(line.split(": ", 1) for line in head.decode().splitlines()), body)

    def _send_response(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
