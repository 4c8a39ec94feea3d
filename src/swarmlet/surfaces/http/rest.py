"""The REST handlers. An operation's arguments are the union of the path parameters, the query and the body."""

from collections.abc import Awaitable
from functools import partial
from typing import Any
from urllib.parse import parse_qs

from swarmlet.core import json_codec
from swarmlet.core.dispatch import dispatch
from swarmlet.core.errors import ArgumentsError, InvalidError
from swarmlet.core.features import Registry
from swarmlet.core.identity import Role
from swarmlet.core.operations import Operation
from swarmlet.core.responses import OperationResponse
from swarmlet.surfaces.http.context import HttpContext
from swarmlet.surfaces.http.router import Handler


def build_rest_routes(registry: Registry) -> dict[str, Handler]:
    return {
        route: partial(
            _handle_anonymous_request if operation.role is Role.ANYONE else _handle_authenticated_request, operation
        )
        for operation in registry.operations
        for route in operation.routes
    }


async def _handle_authenticated_request(operation: Operation, http: HttpContext, path_params: dict[str, str]) -> None:
    call = await http.authenticate("rest", use_agent_header=operation.agent_header is None)
    if operation.agent_header and (agent_id := http.get_header(b"x-agent-id")):
        path_params = {**path_params, operation.agent_header: agent_id}
    body = await http.read_body()
    arguments = await json_codec.parse_request(body) if body else {}
    if body and operation.body_argument:
        arguments = {operation.body_argument: arguments}
    del body
    if ((query := http.scope["query_string"]) or path_params) and isinstance(arguments, dict):
        for name, value in (*_parse_query(query).items(), *path_params.items()):
            if arguments.get(name) not in (None, value):
                raise ArgumentsError(f"`{name}` is given twice, with different values.")
            arguments[name] = value
    await _send_response(http, await dispatch(operation, call, arguments))


async def _handle_anonymous_request(operation: Operation, http: HttpContext, path_params: dict[str, str]) -> None:
    """Ignore query parameters that `operation` does not declare, since external services add their own."""
    declared_names = {field.alias for field in operation.arguments.model_fields.values()}
    query_params = {
        name: value for name, value in _parse_query(http.scope["query_string"]).items() if name in declared_names
    }
    await _send_response(
        http, await dispatch(operation, await http.create_anonymous_call(), query_params | path_params)
    )


def _send_response(http: HttpContext, response: OperationResponse) -> Awaitable[None]:
    if response.operation.returns_document and not response.error:
        body = response.body
        return http.send_document(response.status, body["content"], body["mediaType"], body.get("headers", {}))
    if response.status == 429 and (retry_after_seconds := response.body.get("retryAfterSeconds")):
        return http.send_json(response.status, response.rest_body, [(b"retry-after", b"%d" % retry_after_seconds)])
    return http.send_json(response.status, response.rest_body, is_large=response.is_large)


def _parse_query(query_string: bytes) -> dict[str, Any]:
    """Return a list for a repeated name, and a string for any other."""
    try:
        fields = parse_qs(query_string.decode("latin-1"), keep_blank_values=True, errors="strict")
    except UnicodeDecodeError:
        raise InvalidError("The query string has a percent-escape that is not UTF-8.") from None
    return {name: values[0] if len(values) == 1 else values for name, values in fields.items()}
