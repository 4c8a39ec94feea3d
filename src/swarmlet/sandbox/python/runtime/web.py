"""`fetch` and `fetchJson`. The server sends each request, and holds every rule about it."""

import base64
import json
import re
from typing import Any

from swarmlet.sandbox.python.runtime.calls import start_call
from swarmlet.sandbox.python.runtime.errors import SwarmError, create_error
from swarmlet.sandbox.python.runtime.json_codec import to_json

_QUOTED_CHARACTERS = 1000


class Response:
    def __init__(self, fetched: dict[str, Any]) -> None:
        self.status, self.statusText = fetched["status"], fetched["statusText"]
        self.url, self.redirected = fetched["url"], fetched["redirected"]
        self.ok = 200 <= self.status < 300
        self.content = base64.b64decode(fetched["content"])
        self.headers: dict[str, str] = {}
        for name, value in fetched["headers"]:
            key = name.lower()
            self.headers[key] = f"{self.headers[key]}, {value}" if key in self.headers else value

    def __repr__(self) -> str:
        return f"<Response {self.status}>"

    def text(self) -> str:
        return self.content.decode("utf-8", "replace").removeprefix("\ufeff")

    def json(self) -> Any:
        return json.loads(self.text())


def _create_response_error(code: str, response: Response, what: str) -> SwarmError:
    text = response.text()
    quoted = f"{text[:_QUOTED_CHARACTERS]}…" if len(text) > _QUOTED_CHARACTERS else text
    return create_error(f"{code}: {response.url.split('?')[0]} answered {what}: {quoted or '(no body)'}")


def parse_json_body(response: Response) -> Any:
    try:
        return response.json() if response.content else None
    except ValueError:
        raise _create_response_error("invalid_json", response, f"{response.status} with malformed JSON") from None


def fetch(url: str, **options: Any) -> Any:
    return start_call("ctx.stdlib.fetch", _build_request(url, options), Response)


def fetch_json(url: str, **options: Any) -> Any:
    return start_call("ctx.stdlib.fetch", _build_request(url, options), _read_json)


def _build_request(url: str, options: dict[str, Any]) -> dict[str, Any]:
    headers, body = dict(options.pop("headers", None) or {}), options.pop("body", None)
    media_type = "text/plain;charset=UTF-8" if isinstance(body, str) else None
    if "json" in options:
        if body is not None:
            raise TypeError("Give one of `body` and `json`, not both.")
        body, media_type = to_json(options.pop("json")), "application/json"
    if not (body is None or isinstance(body, (str, bytes))):
        raise TypeError("`body` is text or bytes. To send a value as JSON, pass it as `json`.")
    if media_type and "content-type" not in [name.lower() for name in headers]:
        headers["content-type"] = media_type
    content = base64.b64encode(body.encode() if isinstance(body, str) else body or b"").decode()
    method = options.pop("method", "GET").upper()
    return {**options, "url": url, "method": method, "headers": list(headers.items()), "body": content}


def _read_json(fetched: dict[str, Any]) -> Any:
    response = Response(fetched)
    if not response.ok:
        raise _create_response_error(
            f"http_{response.status}", response, f"{response.status} {response.statusText}".strip()
        )
    is_json = re.search(r"[/+]json\s*(;|$)", response.headers.get("content-type", "").lower())
    return parse_json_body(response) if is_json else response.text()
