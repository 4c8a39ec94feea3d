"""Operations as MCP tools: their descriptions, their results, and the bridge that calls one over REST."""

import asyncio
import secrets
from collections.abc import Iterator
from functools import partial
from typing import Any

import orjson
from starlette.datastructures import QueryParams
from starlette.types import Message, Scope, Send

from swarmlet.core import json_codec
from swarmlet.core.arguments import ArgumentParser
from swarmlet.core.context import CallContext
from swarmlet.core.dispatch import dispatch
from swarmlet.core.errors import ArgumentsError, NotFoundError, format_suggestion
from swarmlet.core.large_requests import run_in_thread
from swarmlet.core.models import Arguments, Id
from swarmlet.core.operations import Access, Operation
from swarmlet.core.responses import OperationResponse
from swarmlet.core.schemas import describe_with_limits, get_json_schema
from swarmlet.surfaces.http.context import HttpContext
from swarmlet.surfaces.http.mcp_compaction import compact_tool_fields


def parse_requested_topics(scope: Scope) -> set[str]:
    """Return the names in the URL's `tools` parameter."""
    if not (query := scope["query_string"]):
        return set()
    return set(filter(None, QueryParams(query).get("tools", "").split(",")))


def describe_tool(operation: Operation) -> dict[str, Any]:
    schema = get_json_schema(operation.arguments)
    properties = {
        name: field | ({"description": text} if (text := describe_with_limits(field)) else {})
        for name, field in schema["properties"].items()
    }
    input_schema = {keyword: value for keyword, value in schema.items() if keyword not in ("title", "description")}
    return {
        "name": operation.tool,
        "description": operation.description,
        "inputSchema": {**input_schema, "properties": properties},
        "annotations": {"readOnlyHint": operation.access is not Access.WRITE},
    }


async def call_tool(call: CallContext, name: str, arguments: Any) -> OperationResponse:
    tools = call.services.registry.tools
    if name not in tools:
        raise NotFoundError(f"There is no tool `{name[:100]}`.{format_suggestion(name, tools)}", code="unknown_tool")
    return await dispatch(tools[name], call, {} if arguments is None else arguments)


def format_tool_message(response: OperationResponse) -> str:
    return f"MCP error -32602: {response.message}" if isinstance(response.error, ArgumentsError) else response.message


class BridgeRequest(Arguments):
    tool: Id
    args: dict[str, Any] | None = None


_BRIDGE_PARSER = ArgumentParser(BridgeRequest)


async def handle_bridge_request(http: HttpContext, _: dict[str, str]) -> None:
    """Call an MCP tool without an MCP client. The response is the tool's structured content."""
    call = await http.authenticate("mcp")
    request = _BRIDGE_PARSER.parse(await json_codec.parse_request(await http.read_body(), framing=1))
    response = await call_tool(call, request.tool, request.args)
    is_error = response.error and not response.is_absent
    await http.send_json(
        response.status if is_error else 200, response.to_structured_content(call.caller), is_large=response.is_large
    )


_CHUNK_BYTES = 1 << 20
_ESCAPES = ((b"\\", rb"\\"), (b'"', rb"\""), (b"\n", rb"\n"), (b"\r", rb"\r"), (b"\t", rb"\t"))
"""Valid JSON text has no other character that a JSON string must escape."""


class ToolResultSender:
    """Builds one request's tool result, and streams it if it is large. `send` wraps the ASGI callable of that name.

    A result holds its payload twice, as text and as structured content, since clients show the model only one. To avoid
    copying a large one, the JSON-RPC message is built with placeholders, which are expanded while it is sent.
    """

    def __init__(self, send: Send, *, is_core: bool) -> None:
        self._send = send
        self._is_core = is_core
        """Whether the client uses the core tool list. Its structured content is then as compact as the text."""
        self._placeholder = ""
        self._text = self._structure = b""

    async def build_result(self, response: OperationResponse, call: CallContext) -> dict[str, Any]:
        format_text = response.operation.format_plain_text
        plain_text = format_text(response.body) if format_text and response.success else None
        if plain_text and self._is_core:  # Some clients would show the model the structured content instead.
            return {"content": [{"type": "text", "text": plain_text}], "isError": False}
        fields = (
            await run_in_thread(lambda: compact_tool_fields(response))
            if response.is_large
            else compact_tool_fields(response)
        )
        structured = response.to_structured_content(call.caller, fields if self._is_core else None)
        if response.is_large and not plain_text:
            self._placeholder = secrets.token_hex(16)
            self._text = await run_in_thread(lambda: orjson.dumps(fields))
            self._structure = await run_in_thread(partial(orjson.dumps, structured))
            structured = {self._placeholder: 0}
        text = plain_text or f"{format_tool_message(response)}\n\n{self._placeholder or orjson.dumps(fields).decode()}"
        return {
            "content": [{"type": "text", "text": text}],
            "structuredContent": structured,
            "isError": not (response.success or response.is_absent),
        }

    async def send(self, message: Message) -> None:
        if not self._placeholder:
            return await self._send(message)
        if message["type"] == "http.response.start":
            headers = [(name, value) for name, value in message["headers"] if name.lower() != b"content-length"]
            return await self._send({**message, "headers": headers})
        for chunk in self._expand_placeholders(message.get("body", b"")):
            await self._send({"type": "http.response.body", "body": chunk, "more_body": True})
            await asyncio.sleep(0)
        return await self._send({**message, "body": b""})

    def _expand_placeholders(self, body: bytes) -> Iterator[bytes]:
        placeholder = self._placeholder.encode()
        for structure_index, part in enumerate(body.split(b'{"%b":0}' % placeholder)):
            if structure_index:
                yield from _split_bytes(self._structure)
            for text_index, literal in enumerate(part.split(placeholder)):
                if text_index:
                    yield from map(_escape_json_text, _split_bytes(self._text))
                yield literal


def _split_bytes(content: bytes) -> Iterator[bytes]:
    return (content[start : start + _CHUNK_BYTES] for start in range(0, len(content), _CHUNK_BYTES))


def _escape_json_text(chunk: bytes) -> bytes:
    for character, escape in _ESCAPES:
        chunk = chunk.replace(character, escape)
    return chunk
