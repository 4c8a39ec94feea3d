"""Converts Swagger 2 constructs to OpenAPI 3."""

from typing import Any

from swarmlet.connections.specs.document import Node, SpecDocument, get_dict, get_list, get_string
from swarmlet.connections.specs.models import FORM, JSON, MULTIPART, get_base_media_type

_COLLECTION_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


def get_server_url(root: Node, spec_url: str | None) -> str:
    """Return the server URL, which may be relative to `spec_url`."""
    host, path = get_string(root.get("host")), "/" + get_string(root.get("basePath")).lstrip("/")
    schemes = get_list(root.get("schemes")) or [(spec_url or "https").partition(":")[0]]
    return f"{'http' if 'http' in schemes and 'https' not in schemes else 'https'}://{host}{path}" if host else path


def convert_operation(document: SpecDocument, operation: Node, parameters: list[Node]) -> tuple[Node, list[Node]]:
    def get_media_types(key: str) -> list[str]:
        return list(filter(None, map(get_string, get_list(operation.get(key, document.root.get(key))))))

    responses = {
        status: {"content": dict.fromkeys(get_media_types("produces") or [JSON], response)}
        if "schema" in response
        else {}
        for status, declaration in get_dict(operation.get("responses")).items()
        for response in [document.resolve_references(declaration)]
    }
    other_parameters = [
        {**parameter, "schema": parameter, **_convert_collection_format(parameter)}
        for parameter in parameters
        if parameter["in"] not in ("body", "formData")
    ]
    return {
        **operation,
        "responses": responses,
        "requestBody": _build_request_body(parameters, get_media_types("consumes")),
    }, other_parameters


def _build_request_body(parameters: list[Node], consumes: list[str]) -> Node | None:
    for parameter in parameters:
        if parameter["in"] == "body":
            return {"required": parameter.get("required"), "content": dict.fromkeys(consumes or [JSON], parameter)}
    if not (fields := {parameter["name"]: parameter for parameter in parameters if parameter["in"] == "formData"}):
        return None
    required = [name for name, field in fields.items() if field.get("required") is True]
    has_file = any(field.get("type") == "file" for field in fields.values())
    accepted_types = set(map(get_base_media_type, consumes))
    content = {
        "schema": {"properties": fields, "required": required},
        "encoding": {
            name: _convert_collection_format(field) for name, field in fields.items() if field.get("type") == "array"
        },
    }
    media_type = MULTIPART if has_file or (MULTIPART in accepted_types and FORM not in accepted_types) else FORM
    return {"required": bool(required), "content": {media_type: content}}


def _convert_collection_format(parameter: Node) -> dict[str, Any]:
    collection_format = get_string(parameter.get("collectionFormat"))
    return {"style": _COLLECTION_STYLES.get(collection_format), "explode": collection_format == "multi"}
