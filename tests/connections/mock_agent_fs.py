"""A mock agent-fs service on loopback, with one drive and the routes and behaviour of the real service."""

import json
import re
import threading
from datetime import UTC, datetime
from urllib.parse import unquote

from tests.connections.mock_http_server import MockHttpServer, MockResponse

ORG, DRIVE, KEY = "org-1", "drive-1", "af_made-up-key-0123456789"


class _CatchAllRoutes(dict):
    def get(self, _path, _default):
        return self["any"]


class MockAgentFs(MockHttpServer):
    def __init__(self):
        super().__init__()
        self.responses = _CatchAllRoutes(any=[self._handle_request])
        self.files, self._versions, self._lock = {}, {}, threading.Lock()
        self.before_put = lambda: None

    def store(self, path, content):
        self.files[path] = content, datetime.now(UTC).isoformat()
        self._versions[path] = self._versions.get(path, 0) + 1

    def _handle_request(self, request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            return MockResponse({"error": "UNAUTHORIZED", "message": "Invalid API key"}, 401)
        with self._lock:
            if raw := re.fullmatch(f"/orgs/{ORG}/drives/{DRIVE}/files(/.+)/raw", request.path):
                return self._handle_file_request(request, unquote(raw[1]))
            if request.path != f"/orgs/{ORG}/ops" or json.loads(request.body)["driveId"] != DRIVE:
                return MockResponse({"error": "NOT_FOUND", "message": "Drive not found"}, 404)
            assert request.method == "POST"
            return self._handle_operation(**json.loads(request.body))

    def _handle_file_request(self, request, path):
        if request.method == "GET":
            if path not in self.files:
                return MockResponse({"error": "NOT_FOUND", "message": path}, 404)
            return MockResponse(self.files[path][0], headers={"ETag": f'"{self._versions[path]}"'})
        if request.headers.get("content-type") == "application/json":
            return MockResponse({"error": "VALIDATION_ERROR", "message": "binary only"}, 415)
        self.before_put()
        version = self._versions[path] if path in self.files else 0
        expected = "0" if request.headers.get("if-none-match") == "*" else request.headers.get("if-match", f"{version}")
        if int(expected.strip('"')) != version:
            return MockResponse({"error": "EDIT_CONFLICT", "message": path}, 409)
        self.store(path, request.body)
        return MockResponse({"version": self._versions[path]})

    def _handle_operation(self, op, driveId, path):  # noqa: N803
        assert driveId == DRIVE
        if op == "rm":
            self.files.pop(path, None)
            return MockResponse({"path": path, "deleted": True})
        assert op == "ls"
        prefix, entries = path.rstrip("/") + "/", {}
        for file_path, (content, modified) in self.files.items():
            name, separator, _ = file_path.removeprefix(prefix).partition("/")
            if file_path.startswith(prefix):
                metadata = {"type": "file", "size": len(content), "modifiedAt": modified}
                entries[name] = {"name": name, **({"type": "directory", "size": 0} if separator else metadata)}
        return MockResponse({"entries": list(entries.values())})
