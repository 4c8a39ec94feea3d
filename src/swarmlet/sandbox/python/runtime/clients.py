"""`ctx.api` and `ctx.mcp`. A client is created on first access."""

import base64
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from swarmlet.sandbox.python.runtime.calls import Call, call_unjournaled, start_call
from swarmlet.sandbox.python.runtime.errors import create_error
from swarmlet.sandbox.python.runtime.web import Response, parse_json_body

_MAX_EXACT_INTEGER = 2**53 - 1


class Connections:
    def __init__(self, *, is_mcp: bool) -> None:
        self._is_mcp = is_mcp

    @cached_property
    def _kinds(self) -> dict[str, str]:
        kinds = call_unjournaled("ctx.connections", {}).get("kinds", {})
        return {slug: kind for slug, kind in kinds.items() if (kind == "mcp") == self._is_mcp}

    def __dir__(self) -> Iterable[str]:
        return self._kinds

    def __getattr__(self, slug: str) -> Client | GraphqlClient:
        if slug.startswith("_") or slug not in self._kinds:
            raise AttributeError(f"'Connections' object has no attribute '{slug}'")
        client = GraphqlClient(slug) if self._kinds[slug] == "graphql" else Client(slug, is_mcp=self._is_mcp)
        setattr(self, slug, client)
        return client


class Client:
    def __init__(self, slug: str, *, is_mcp: bool) -> None:
        methods = call_unjournaled("ctx.connections", {"slug": slug})
        for name, reads in methods.get("reads", {}).items():
            setattr(self, name, _create_method({"slug": slug, "name": name, "reads": reads}, is_mcp=is_mcp))
        for alias, name in methods.get("aliases", {}).items():
            setattr(self, alias, getattr(self, name))


class GraphqlClient:
    def __init__(self, slug: str) -> None:
        self._slug = slug

    def graphql(self, query: str, variables: dict[str, Any] | None = None, **options: Any) -> Call:
        convert = Response if options.pop("raw", False) else lambda reply: _read_body(reply)["data"]
        request = {**options, "slug": self._slug, "query": query, "variables": _wrap_value(variables or {})}
        return start_call("ctx.api.graphql", request, convert)


def _create_method(operation: dict[str, Any], *, is_mcp: bool) -> Callable[..., Call]:
    def call_operation(arguments: Any = None, options: Any = None, /, **keywords: Any) -> Call:
        request = {**(options or {}), **operation, "arguments": _wrap_value({**(arguments or {}), **keywords})}
        is_raw = request.pop("raw", False)
        if is_mcp:
            return start_call("ctx.mcp", request, lambda reply: reply["result"])
        return start_call("ctx.api", request, Response if is_raw else _read_body)

    return call_operation


def _read_body(reply: dict[str, Any]) -> Any:
    response = Response(reply)
    if reply.get("problem"):
        code = "graphql_error" if response.ok else f"http_{response.status}"
        raise create_error(f"{code}: {reply['problem']}")
    if reply["form"] == "json":
        return parse_json_body(response)
    return response.text() if reply["form"] == "text" else response.content


def _wrap_value(value: Any) -> Any:
    """Wrap the values that JSON cannot carry, as the server's `unwrapped` expects."""
    if isinstance(value, dict):
        return {key: _wrap_value(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_wrap_value(each) for each in value]
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, int) and abs(value) > _MAX_EXACT_INTEGER:
        return {"$bigint": str(value)}
    return value
