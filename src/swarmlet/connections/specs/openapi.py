"""Imports the operations of an OpenAPI or Swagger document."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

from swarmlet.connections.specs import swagger, validation
from swarmlet.connections.specs.document import Node, SpecDocument, get_dict, get_list, get_string
from swarmlet.connections.specs.models import (
    FORM,
    JSON,
    MULTIPART,
    PARAMETER_LOCATIONS,
    PATH_VARIABLE,
    STYLES,
    BodyPlan,
    ImportReport,
    OperationPlan,
    ParameterLocation,
    ParameterPlan,
    RequestPlan,
    SerializationStyle,
    SpecError,
    TypeDeclaration,
    get_base_media_type,
    is_json_media_type,
)
from swarmlet.connections.specs.schema_converter import (
    BINARY_INPUT,
    LONG_INTEGER_INPUT,
    SchemaConverter,
    add_description,
    is_binary,
)
from swarmlet.core.schemas import Schema
from swarmlet.core.type_model import NO_FIELDS, STRING, build_object, build_union

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
_PATH_ITEM_KEYS = (*_METHODS, "additionalOperations", "summary", "description", "servers", "parameters")
_SAFE_METHODS = ("GET", "HEAD", "QUERY")
_SERVER_SET_HEADERS = ("accept", "authorization", "content-length", "content-type", "host", "user-agent")


@dataclass
class OpenApiImporter:
    document: SpecDocument
    converter: SchemaConverter
    spec_url: str | None
    supplied_parameters: Collection[str]
    """The parameters that the connection's credential fills, as in `header x-api-key`."""

    def __post_init__(self) -> None:
        root = self.document.root
        self._is_swagger = str(root.get("swagger")).startswith("2")
        if not (self._is_swagger or str(root.get("openapi")).startswith("3")):
            raise SpecError("The spec is not OpenAPI 3 or Swagger 2: it has no `openapi: 3.x` or `swagger: 2.0`.")
        server = swagger.get_server_url(root, self.spec_url) if self._is_swagger else _get_first_server(root) or "/"
        self.report: ImportReport = {"server": self._resolve_url(server), "unmapped": [], "warnings": []}

    def import_operations(self) -> Iterator[tuple[OperationPlan, TypeDeclaration]]:
        for path, raw_item in get_dict(self.document.root.get("paths")).items():
            if path.startswith("x-"):
                continue
            item = self.document.resolve_references(raw_item)
            if raw_item and not item:
                self.report["unmapped"].append(f"{path}: its definition is not in this file")
            for key, value in item.items():
                if key not in _PATH_ITEM_KEYS and not key.startswith("x-") and isinstance(value, dict):
                    self.report["unmapped"].append(f"{path}: `{key}` is not a field of a path item")
            operations = {method.upper(): item[method] for method in _METHODS if method in item}
            for method, operation in get_dict(item.get("additionalOperations")).items():
                operations.setdefault(method, operation)
            for method, operation in operations.items():
                try:
                    yield self._import_operation(method, path, item, self.document.resolve_references(operation))
                except SpecError as error:
                    self.report["unmapped"].append(f"{method} {path}: {error}")

    def _resolve_url(self, server: str) -> str | None:
        try:
            url = urljoin(self.spec_url or "", server)
        except ValueError:
            return None
        return url.rstrip("/") if url.startswith(("http://", "https://")) and "{" not in url else None

    def _import_operation(
        self, method: str, path: str, item: Node, operation: Node
    ) -> tuple[OperationPlan, TypeDeclaration]:
        if not operation:
            raise SpecError("its definition is empty, or not in this file")
        validation.check_method(method)
        key, path = f"{method} {path}", "/" + path.partition("#")[0].removeprefix("/")
        raw_parameters = [*get_list(item.get("parameters")), *get_list(operation.get("parameters"))]
        parameters = [validation.resolve_parameter(self.document, parameter) for parameter in raw_parameters]
        if self._is_swagger:
            operation, parameters = swagger.convert_operation(self.document, operation, parameters)
        validation.check_parameters(self.document, path, parameters)
        locations = _group_by_location(path, parameters)
        (body, body_schema) = self._build_body_plan(operation.get("requestBody"))
        querystring, querystring_schema = self._build_body_plan(
            {parameter["in"]: parameter for parameter in parameters}.get("querystring")
        )
        responses = self._list_success_responses(operation)
        media_types = {media_type for media_type, _ in responses if media_type}
        request: RequestPlan = {
            "method": method,
            "path": path,
            "server": self._resolve_server(_get_first_server(operation) or _get_first_server(item)),
            "parameters": {
                location: {name: self._build_parameter_plan(location, parameter) for name, parameter in members.items()}
                for location, members in locations.items()
            },
            "body": body,
            "accept": min(filter(is_json_media_type, media_types), default=None),
            "gives_bytes": bool(media_types) and all(map(_is_binary_media_type, media_types)),
        }
        if querystring:
            request["querystring"] = querystring
        arguments = self._build_arguments_type(request, locations, body_schema, querystring_schema)
        result = build_union(self._build_response_type(media_type, schema) for media_type, schema in responses)
        name = get_string(operation.get("operationId")) or None
        plan: OperationPlan = {"key": key, "given_name": name, "reads": method in _SAFE_METHODS, "request": request}
        summary = get_string(operation.get("summary")) or get_string(operation.get("description"))
        return plan, self.converter.declare_method("ScriptApiMethod", arguments, result, f"{key}. {summary}")

    def _resolve_server(self, server: str) -> str | None:
        """Return the URL of an operation's own server. Without a main server, `baseUrl` replaces every server."""
        url = self._resolve_url(server) if server else None
        if server and not url and self.report["server"]:
            raise SpecError(f"its server `{server}` is not a full http or https URL")
        return url

    def _build_parameter_plan(self, location: ParameterLocation, parameter: Node) -> ParameterPlan:
        name = parameter["name"].lower()
        is_supplied = f"{location} {name}" in self.supplied_parameters or (
            location == "header" and name in _SERVER_SET_HEADERS
        )
        required = location == "path" or (parameter.get("required") is True and not is_supplied)
        return {**_get_style(location, parameter), "required": required}

    def _build_body_plan(self, request_body: Any) -> tuple[BodyPlan | None, Any]:
        if not request_body:
            return None, None
        if not (declaration := self.document.resolve_references(request_body)):
            raise SpecError("its request body is not defined in this file")
        media_type, content = self._select_content(declaration) or (JSON, {})
        validation.check_request_body(self.document, media_type, content)
        schema = content.get("schema")
        fields = self.document.collect_fields(schema)
        if "*" in media_type:
            media_type = (
                "application/octet-stream" if any(map(is_binary, self.document.iterate_subschemas(schema))) else JSON
            )
        shape = self.document.build_shape(schema)
        encodings = {name: get_dict(encoding) for name, encoding in get_dict(content.get("encoding")).items()}
        body: BodyPlan = {
            "fields": shape["fields"],
            "integers": shape["integers"] if is_json_media_type(media_type) else [],
            "media": media_type,
            "required": declaration.get("required") is True,
            "styles": {
                name: _get_style("query", encoding)
                for name, encoding in encodings.items()
                if {"style", "explode"} & {*encoding}
            },
            "files": [
                name
                for name, schemas in fields.items()
                if get_base_media_type(media_type) == MULTIPART and self._is_file(schemas)
            ],
        }
        if content_types := {
            name: types for name, encoding in encodings.items() if (types := _get_content_types(encoding))
        }:
            body["content_types"] = content_types
        if body["fields"] == [] and not body["required"]:
            return None, None
        return body, schema

    def _select_content(self, parent: Node) -> tuple[str, Node] | None:
        """Return the media type in `holder["content"]` that is easiest for a script, and its media type object."""
        content = get_dict(parent.get("content"))
        media_type = max(content, key=_rank_media_type, default=None)
        return None if media_type is None else (media_type, self.document.resolve_references(content[media_type]))

    def _is_file(self, schemas: list[Any]) -> bool:
        items = [part.get("items") for part in self.document.iterate_subschemas(*schemas)]
        return any(map(is_binary, self.document.iterate_subschemas(*schemas, *items)))

    def _list_success_responses(self, operation: Node) -> list[tuple[str, Any]]:
        """Return the media type and schema of each success response that has a body."""
        responses = get_dict(operation.get("responses"))
        successes = [response for status, response in responses.items() if status.startswith("2")] or [
            responses.get("default")
        ]
        contents = filter(
            None, (self._select_content(self.document.resolve_references(response)) for response in successes)
        )
        return [(media_type, content.get("schema")) for media_type, content in contents]

    def _build_response_type(self, media_type: str, schema: Any) -> Schema:
        if is_json_media_type(media_type) or "*/*" in media_type:
            return self.converter.convert_schema(self.document, schema, is_input=False)
        return {"type": "bytes"} if _is_binary_media_type(media_type) else STRING

    def _build_arguments_type(
        self,
        request: RequestPlan,
        locations: dict[ParameterLocation, dict[str, Node]],
        body_schema: Any,
        querystring_schema: Any,
    ) -> Schema:
        fields: dict[str, Schema] = {}
        required: list[str] = []
        for location, parameters in locations.items():
            required_names = [name for name, plan in request["parameters"][location].items() if plan["required"]]
            types = {name: self._build_parameter_type(parameter) for name, parameter in parameters.items()}
            fields[location] = build_object(types, required_names)
            required += [location] if required_names else []
        for name, body, schema, raw_type in (
            ("querystring", request.get("querystring"), querystring_schema, STRING),
            ("body", request["body"], body_schema, BINARY_INPUT),
        ):
            if body:
                is_structured = is_json_media_type(body["media"]) or get_base_media_type(body["media"]) in (
                    FORM,
                    MULTIPART,
                )
                fields[name] = self.converter.convert_schema(self.document, schema, True) if is_structured else raw_type
                required += [name] if body["required"] else []
        return build_object(fields, required) if fields else NO_FIELDS

    def _build_parameter_type(self, parameter: Node) -> Schema:
        _, content = self._select_content(parameter) or ("", parameter)
        schema = self.converter.convert_schema(self.document, content.get("schema"), is_input=True, depth=1)
        if schema == {"type": "number"} and parameter["in"] == "path":
            schema = LONG_INTEGER_INPUT
        return add_description(schema, parameter.get("description"))


def _get_first_server(parent: Node) -> str:
    server = get_dict(next(iter(get_list(parent.get("servers"))), None))
    variables = get_dict(server.get("variables"))
    url = get_string(server.get("url"))
    return PATH_VARIABLE.sub(lambda match: str(get_dict(variables.get(match[2])).get("default", match[0])), url)


def _group_by_location(path: str, parameters: list[Node]) -> dict[ParameterLocation, dict[str, Node]]:
    """The path template determines the path parameters, regardless of the declarations."""
    locations = {
        location: {parameter["name"]: parameter for parameter in parameters if parameter["in"] == location}
        for location in PARAMETER_LOCATIONS
    }
    undeclared = {"in": "path", "schema": {"type": ["string", "number"]}}
    names = [name for _, name in PATH_VARIABLE.findall(path)]
    locations["path"] = {name: locations["path"].get(name, {**undeclared, "name": name}) for name in names}
    return {location: members for location, members in locations.items() if members}


def _get_style(location: ParameterLocation, parameter: Node) -> SerializationStyle:
    if any(map(is_json_media_type, get_dict(parameter.get("content")))):
        return {"style": "json", "explode": False}
    name = parameter["style"] if parameter.get("style") in STYLES[location] else STYLES[location][0]
    style: SerializationStyle = {"style": name, "explode": parameter.get("explode", name in ("form", "cookie")) is True}
    return {**style, "reserved": True} if parameter.get("allowReserved") is True else style


def _rank_media_type(media_type: str) -> list[bool]:
    base_type = get_base_media_type(media_type)
    return [
        base_type == JSON,
        is_json_media_type(media_type),
        base_type == FORM,
        base_type == MULTIPART,
        not base_type.startswith("multipart/"),
    ]


def _get_content_types(encoding: Node) -> list[str]:
    media_types = map(str.strip, get_string(encoding.get("contentType")).split(","))
    return [media_type for media_type in media_types if media_type and media_type.isprintable()]


def _is_binary_media_type(media_type: str) -> bool:
    base_type = get_base_media_type(media_type)
    text_markers = ("text/", "*/*", "json", "/xml", "+xml", "yaml", "javascript", "urlencoded", "graphql")
    return not any(marker in base_type for marker in text_markers)
