"""Reads an agent-swarm server. It sends only GET requests, and POST to two routes that are queries."""

import time
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx2

from swarmlet.client.requests import build_headers

_TIMEOUT_SECONDS = 120
_MAX_ATTEMPTS = 10
_PAGE_SIZE = 500
_MEMORY_PAGE_SIZE = 100


class SourceError(Exception):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class SourceClient:
    def __init__(self, url: str, key: str) -> None:
        self._url = url
        self._http = httpx2.Client(headers=build_headers(key), timeout=_TIMEOUT_SECONDS, trust_env=False)

    def close(self) -> None:
        self._http.close()

    def get_json(self, *segments: str, **query: Any) -> Any:
        """Return the body of `GET /api/<segments>`. Each segment is percent-encoded."""
        path = "/".join(quote(segment, safe="").replace(".", "%2E") for segment in segments)
        return self._send_request("GET", f"/api/{path}", params=query)

    def query_rows(self, sql: str) -> list[list[Any]]:
        """Return all rows of `sql`, which must have a total order. The server truncates each response."""
        rows: list[list[Any]] = []
        while True:
            query = {"sql": f"{sql} LIMIT {_PAGE_SIZE} OFFSET {len(rows)}"}
            if not (page := self._send_request("POST", "/api/db-query", json=query)["rows"]):
                return rows
            rows += page

    def iter_kv_entries(self, namespace: str) -> Iterator[Any]:
        offset = 0
        while entries := self.get_json("kv", "_", namespace, limit=_PAGE_SIZE, offset=offset)["entries"]:
            offset += len(entries)
            yield from entries

    def iter_memory_chunks(self) -> Iterator[Any]:
        """Unlike `GET /api/memory/{id}`, this does not count as an access."""
        page = {"limit": _MEMORY_PAGE_SIZE, "offset": 0}
        while chunks := self._send_request("POST", "/api/memory/list", json=page)["results"]:
            page["offset"] += len(chunks)
            yield from chunks

    def _send_request(self, method: str, path: str, **options: Any) -> Any:
        for _ in range(_MAX_ATTEMPTS):
            try:
                response = self._http.request(method, self._url.rstrip("/") + path, **options)
            except (httpx2.HTTPError, httpx2.InvalidURL) as error:
                raise SourceError(f"Cannot reach agent-swarm at {self._url}: {error}") from None
            if response.status_code != HTTPStatus.TOO_MANY_REQUESTS:
                break
            time.sleep(1)
        if not response.is_success:
            hint = " Check --key." if response.status_code == HTTPStatus.UNAUTHORIZED else ""
            message = f"{method} {path} on {self._url} returned status {response.status_code}.{hint}"
            raise SourceError(message, response.status_code)
        try:
            return response.json()
        except ValueError:
            raise SourceError(f"{method} {path} on {self._url} returned no JSON. Is it agent-swarm's API?") from None
