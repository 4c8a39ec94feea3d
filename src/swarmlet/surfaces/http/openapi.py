"""Builds the OpenAPI document from the operations."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema
from starlette.routing import compile_path

from swarmlet.core.features import Registry
from swarmlet.core.identity import Role
from swarmlet.core.operations import Operation
from swarmlet.core.schemas import PlainSchemaGenerator, Schema
from swarmlet.surfaces.http.mcp_tools import BridgeRequest, handle_bridge_request

_ERROR_SCHEMA = {
    "type": "object",
    "properties": {
        "error": {"type": ["string", "object"], "description": "A public endpoint returns `{type, message}`."},
        "code": {"type": "string"},
    },
    "required": ["error", "code"],
}


def build_openapi_document(registry: Registry) -> dict[str, Any]:
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(BridgeRequest, "validation")]
    for operation in registry.operations:
        models += [(operation.arguments, "validation"), (operation.result, "serialization")]
    references, definitions = models_json_schema(
        models, ref_template="#/components/schemas/{model}", schema_generator=PlainSchemaGenerator
    )
    schemas = definitions["$defs"]
    paths: dict[str, dict[str, Any]] = {}
    for operation in registry.operations:
        arguments = schemas[references[operation.arguments, "validation"]["$ref"].rpartition("/")[2]]
        result = references[operation.result, "serialization"]
        if operation.rest_body_key:
            result = schemas[result["$ref"].rpartition("/")[2]]["properties"][operation.rest_body_key]
        for index, route in enumerate(operation.routes):
            method, path = route.split(" ")
            _, template, path_names = compile_path(path)
            paths.setdefault(template, {})[method.lower()] = {
                "operationId": operation.name + (f"_{index + 1}" if index else ""),
                "description": operation.description,
                "tags": [operation.topic],
                **({"security": []} if operation.role is Role.ANYONE else {}),
                **_describe_request(operation, arguments, set(path_names), has_body=method not in ("GET", "DELETE")),
                "responses": _describe_responses(operation, result),
            }
    paths["/api/mcp-bridge"] = {
        "post": {
            "operationId": "call_tool",
            "description": handle_bridge_request.__doc__,
            "requestBody": {"required": True, **_describe_json_content(references[BridgeRequest, "validation"])},
            "responses": {
                "default": {
                    "description": "The tool's structured content.",
                    **_describe_json_content({"type": "object"}),
                }
            },
        }
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Swarmlet", "version": version("swarmlet")},
        "security": [{"bearer": []}],
        "paths": paths,
        "components": {
            "schemas": {**schemas, "Refusal": _ERROR_SCHEMA},
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _describe_request(
    operation: Operation, arguments: Schema, path_names: set[str], *, has_body: bool
) -> dict[str, Any]:
    required_names = set(arguments.get("required", ())) | path_names
    fields: dict[str, Schema] = arguments["properties"]
    parameters = [
        {
            "name": name,
            "in": "path" if name in path_names else "query",
            "required": name in required_names,
            "schema": field,
        }
        for name, field in fields.items()
        if name in path_names or not has_body
    ]
    body_fields = {name: field for name, field in fields.items() if name not in path_names}
    if not (has_body and body_fields):
        return {"parameters": parameters}
    body = {**arguments, "properties": body_fields, "required": sorted(required_names - path_names)}
    if operation.body_argument:
        body = fields[operation.body_argument]
    return {
        "parameters": parameters,
        "requestBody": {"required": bool(body.get("required")), **_describe_json_content(body)},
    }


def _describe_responses(operation: Operation, result: Schema) -> dict[str, Any]:
    content: dict[str, Any] = (
        {"content": {"text/*": {}}} if operation.returns_document else _describe_json_content(result)
    )
    success = {"description": "Success.", **(content if operation.status != 204 else {})}
    error: dict[str, Any] = {
        "description": "Error.",
        **_describe_json_content({"$ref": "#/components/schemas/Refusal"}),
    }
    if operation.returns_document:
        error["content"] |= content["content"]
    return {str(operation.status): success, "2XX": success, "default": error}


def _describe_json_content(schema: Schema) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}
