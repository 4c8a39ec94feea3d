"""Builds the HTTP request for an operation and parses its response. Imports neither the server nor an HTTP library."""

import json
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from urllib.parse import quote, urlencode

RESPONSE_TIMEOUT_SECONDS = 600
"""Longer than the maximum duration of a script run."""
ROUTE_TABLE_PATH = Path(__file__).with_name("routes.json")

_PATH_PARAMETER = re.compile(r"\{(\w+)(?::path)?\}")


class RefusedError(Exception):
    """The server returned an error response, or a response that is not JSON."""

    def __init__(self, status: int, body: dict[str, Any]) -> None:
        self.status, self.body = status, body
        self.code: str = body.get("code", "unexpected_answer")
        self.message = str(body.get("message") or body.get("error") or body)
        super().__init__(f"{self.code}: {self.message}")


class RouteEntry(TypedDict):
    routes: list[str]
    aliases: dict[str, str]
    body_argument: str | None
    description: str


class Request(NamedTuple):
    method: str
    target: str
    """The path and the query string."""
    content: bytes | None


@cache
def load_route_table() -> dict[str, RouteEntry]:
    """Return the entries by client method name. `make docs` generates the file."""
    route_table: dict[str, RouteEntry] = json.loads(ROUTE_TABLE_PATH.read_bytes())
    return route_table


def build_headers(token: str, agent_id: str | None = None) -> dict[str, str]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    return headers | ({"X-Agent-ID": agent_id} if agent_id else {})


def build_request(method_name: str, arguments: Mapping[str, Any]) -> Request:
    """Use the first route of `method_name` whose path parameters are all in `arguments`, or raise `TypeError`."""
    entry = load_route_table()[method_name]
    fields = {entry["aliases"].get(name, name): value for name, value in arguments.items()}
    missing_names = {
        route: [name for name in _PATH_PARAMETER.findall(route) if fields.get(name) is None]
        for route in entry["routes"]
    }
    route = next((route for route, names in missing_names.items() if not names), None)
    if route is None:
        raise TypeError(f"{method_name}() requires the argument `{missing_names[entry['routes'][0]][0]}`.")
    method, template = route.split(" ")
    # An unescaped `.` or `..` would be normalized away as a relative path segment.
    path = _PATH_PARAMETER.sub(lambda match: quote(str(fields.pop(match[1])), safe="").replace(".", "%2E"), template)
    if entry["body_argument"]:
        body = fields.pop(entry["body_argument"], None)
    elif method in ("GET", "DELETE"):
        body = None
    else:
        body, fields = fields, {}
    query = urlencode({name: value for name, value in fields.items() if value is not None}, doseq=True)
    # `backslashreplace` writes an unpaired surrogate as its JSON escape.
    content = None if body is None else json.dumps(body, ensure_ascii=False).encode(errors="backslashreplace")
    return Request(method, f"{path}?{query}" if query else path, content)


def omit_none_values(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """For callers whose `None` means "not set". Some operations clear a field that is sent as null."""
    return {name: value for name, value in arguments.items() if value is not None}


def parse_response(url: str, status: int, content_type: str | None, content: bytes) -> Any:
    """Return the JSON body of a response from the server at `url`, or None for 204. Raise `RefusedError` otherwise."""
    if status == 204:
        return None
    if not (content_type or "").startswith("application/json"):
        raise RefusedError(status, {"error": f"{url} returned HTTP {status} without JSON. Is it a Swarmlet server?"})
    body = json.loads(content)
    if status >= 300:
        raise RefusedError(status, body)
    return body
